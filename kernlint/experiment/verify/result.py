"""The result file."""

from __future__ import annotations

from pathlib import Path

import msgspec

from kernlint.errors import KernlintError
from kernlint.inductor.settings import FREEZING, MEMORY_BUDGET, MIX_ORDER, SPLIT_SIZE
from kernlint.model.verification import SCHEMA_VERSION, VariantRow, Verification
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import as_user_error

_MAY_CHANGE_RESULTS = (FREEZING, MEMORY_BUDGET, SPLIT_SIZE, MIX_ORDER)


class _Versioned(msgspec.Struct):
    schema_version: int


def to_json(result: Verification) -> str:
    return msgspec.json.format(msgspec.json.encode(result), indent=1).decode() + "\n"


def read_result(path: str | Path) -> Verification:
    """Read what `kernlint verify` wrote."""
    try:
        content = Path(path).read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).schema_version) > SCHEMA_VERSION:
            raise KernlintError(
                f"{path} has format version {version} and this kernlint reads {SCHEMA_VERSION}: "
                "upgrade kernlint"
            )
        return msgspec.json.decode(content, type=Verification)
    except OSError as error:
        raise KernlintError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise KernlintError(f"{path} is not a result of `kernlint verify`: {error}") from error


def why_unchecked(result: Verification) -> str | None:
    """Why the best variant is not known to keep the program's results."""
    if (best := result.best_variant) is None:
        return None
    verdict = best.numerics.verdict if best.numerics else "not checked"
    if result.evidence == "measured" and verdict in ("not checked", "different"):
        detail = f" ({best.numerics.detail})" if best.numerics else ""
        return f"the results of {best.id} were {verdict}{detail}"
    asked = {name for row in result.variants if row.kind == "setting" for name in row.change.options}
    risky = [name for name in best.change.options if name in _MAY_CHANGE_RESULTS and name not in asked]
    if risky and not result.safety_checked and (result.evidence == "estimated" or FREEZING in risky):
        return f"{best.id} sets {risky[0]}, and was chosen with no check that this is safe for the program"
    return None


def change_of(variant: VariantRow | None) -> Change:
    """Checked as a fix file is, since it will be written into a program."""
    if variant is None:
        return Change()
    with as_user_error():
        stored = variant.change
        return (Change.from_document(stored.fix) if stored.fix else Change()) | Change(stored.options)
