"""The findings and the steps that a project has accepted, kept in a file beside its code."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from kernlint.analysis.diff.findings import FindingRecord
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.inputs.streams import read_text
from kernlint.model.step_summary import StepSummary

FORMAT = "kernlint-baseline"
VERSION = 1
# Raised when times are estimated or graded in another way, so that an earlier baseline's cannot be compared.
COST_MODEL = 3


class _Header(msgspec.Struct):
    format: str
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Baseline(_Header):
    findings: list[FindingRecord]
    cost_model: int = 1
    steps: list[StepSummary] = []


_Shape = TypeVar("_Shape", bound=_Header)


class Baseline(NamedTuple):
    findings: list[FindingRecord]
    steps: Sequence[StepSummary] = ()  # of the programs that were captured
    caveat: str | None = None  # what it cannot tell

    def step_of(
        self, program: str | None, programs: Collection[str | None], logs: Collection[str] = ()
    ) -> StepSummary | None:
        """`programs` are all that are checked now, and one may have been renamed. `logs` have no step."""
        named = {step.program: step for step in self.steps}
        gone = [step for step in self.steps if step.program not in programs]
        is_renamed = len(gone) == 1 and set(programs).difference(named, logs) == {program}
        return gone[0] if is_renamed else named.get(program)


def read_baseline(path: str) -> Baseline:
    if not os.path.exists(path):
        raise KernlintError(f"there is no baseline at {path}: make it with --write-baseline")
    baseline = _decode(path, _Baseline)
    for position, record in enumerate(baseline.findings, 1):
        for name in ("occurrences", "time_us", "memory_bytes"):
            if not 0 <= (getattr(record, name) or 0) < 2**128:
                raise KernlintError(f"{path} is damaged: finding {position} has no valid {name!r}")
    if baseline.cost_model == COST_MODEL:
        return Baseline(baseline.findings, baseline.steps)
    caveat = (
        f"{path} is from an earlier cost model, so it accepts its findings even if their time has grown or a "
        "note has become a warning; --write-baseline renews it"
    )
    steps = [replace(step, time_us=None, gpu_us=None) for step in baseline.steps]
    return Baseline([_as_any_model_would(record) for record in baseline.findings], steps, caveat)


def _as_any_model_would(record: FindingRecord) -> FindingRecord:
    """Another cost model gives the same fault another time. It may warn of a note, or fold several notes."""
    if record.severity == "note":
        record = replace(record, severity="warning", occurrences=sys.maxsize)
    return replace(record, time_us=None)


def refuse_to_replace(path: str) -> None:
    """Raise unless `path` is new, empty, or a baseline that this release can write."""
    if os.path.isfile(path) and os.path.getsize(path):
        try:
            _decode(path, _Header)
        except _Unreadable as error:
            if f'"{FORMAT}"' not in read_text(path):  # one that a merge has damaged may be written afresh
                raise KernlintError(f"{path} is not a baseline, and is not overwritten") from error


def write_baseline(path: str, accepted: Baseline) -> None:
    """The order is fixed, so that a change to the file shows only what changed."""
    ordered = sorted(accepted.findings, key=lambda record: (record.rule, record.fingerprint, repr(record)))
    steps = sorted(accepted.steps, key=lambda step: step.program or "")
    document = msgspec.to_builtins(_Baseline(FORMAT, VERSION, ordered, COST_MODEL, steps))
    write_atomically(path, json.dumps(document, indent=2) + "\n")


class _Unreadable(KernlintError):
    pass


def _decode(path: str, shape: type[_Shape]) -> _Shape:
    try:
        document = json.loads(read_text(path))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise _Unreadable(f"{path} is not a baseline: make one with --write-baseline")
        if (version := msgspec.convert(document, _Header).version) > VERSION:
            raise KernlintError(f"{path} is a baseline of version {version}, which needs a newer kernlint")
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise _Unreadable(f"{path} is damaged: {error}") from error
    except (ValueError, RecursionError) as error:
        raise _Unreadable(f"{path} is not a baseline: it is not valid JSON ({error})") from error
