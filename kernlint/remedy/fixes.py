"""Reading fix files, and the changes that pin a kernel's launch config."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernlint.errors import KernlintError
from kernlint.inductor import settings
from kernlint.inductor.metadata import metadata
from kernlint.inductor.mix_order import stays_within_its_rows
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Release
from kernlint.model.kernel import Kernel
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.edit import FixError
from kernlint.probe.changes.launch_config import (
    HEURISTICS,
    PinnedConfig,
    config_problem,
    fit_config,
    kernel_key,
)

PIN_CAVEAT = "It changes only the kernels named, and stops applying when their code or shapes change."


@contextlib.contextmanager
def as_user_error(prefix: str = "") -> Iterator[None]:
    """The probe has an exception of its own, as it imports nothing from the rest of kernlint."""
    try:
        yield
    except FixError as error:
        raise KernlintError(f"{prefix}{error}") from error


def for_release(change: Change, release: Release | None) -> Change:
    """`change` in the form that the release takes."""
    return change.for_torch(lambda name: settings.available(name, release)) if release else change


def joined(changes: Iterable[Change]) -> Change:
    """As one. Where they differ the first wins, as for copies of one kernel."""
    return functools.reduce(lambda earlier, change: change | earlier, changes, Change())


def read_document(path: str | Path) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise KernlintError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, RecursionError) as error:
        raise KernlintError(f"{path} is not valid JSON: {error}") from error


def read_fix(path: str | Path) -> Change:
    with as_user_error(f"{path}: "):
        return Change.from_document(read_document(path))


def config_table(config: LaunchConfig) -> dict[str, int]:
    """The part of a config that a fix may choose. Stage counts of 1 go without saying."""
    table = {**config.blocks, "num_warps": config.num_warps, "num_stages": config.num_stages}
    table.pop("RSPLIT_SIZE", None)
    return {name: value for name, value in table.items() if name.lower() != "num_stages" or value != 1}


def why_not_pinnable(kernel: Kernel) -> str | None:
    """Why `apply` cannot choose this kernel's launch config, or None if it can."""
    if kernel.heuristic == "fixed_config":
        return "its launch config is fixed already"
    if kernel.heuristic not in HEURISTICS or kernel.kind == "foreach" or kernel_key(kernel.source) is None:
        return "only Inductor's own pointwise and reduction kernels take a launch config"
    return None


def pin(kernel: Kernel, config: LaunchConfig) -> Change:
    """The change that launches `kernel` with `config`. It is empty where that is impossible or unsafe."""
    key, table = kernel_key(kernel.source), config_table(config)
    if key is None or why_not_pinnable(kernel) or config_problem(table):
        return Change()
    if not stays_within_its_rows(kernel, config):
        return Change()
    blocks = [parameter.name for parameter in kernel.parameters if parameter.name.isupper()]
    meta = metadata(kernel)
    try:
        fit_config(table, blocks, meta.split_size, meta.least_blocks)
    except FixError:
        return Change()
    return Change(edits=[PinnedConfig(key, table, kernel.name)])
