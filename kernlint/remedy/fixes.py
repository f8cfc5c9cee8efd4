"""Changes as fix files, and the changes that pin a kernel's launch config."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kernlint.errors import KernlintError
from kernlint.inductor import settings
from kernlint.inductor.metadata import metadata
from kernlint.inductor.mix_order import stays_within_its_rows
from kernlint.model.change import Change
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Release
from kernlint.model.kernel import Kernel
from kernlint.probe.apply.fix_file import (
    FORMAT,
    VERSION,
    FixError,
    checked,
    config_problem,
    kernel_key,
    place_read_limit,
)
from kernlint.probe.apply.pinning import HEURISTICS, fit_config

_OF_VERSION_1 = ("options", "max_reads", "launch_configs", "kernels")


def to_document(change: Change) -> dict[str, Any]:
    """In the oldest version that can hold it, so that an older kernlint reads it or refuses it whole."""
    parts = {name: value for name, value in asdict(change).items() if name in _OF_VERSION_1}
    if change.aten or change.store:
        return {
            "format": FORMAT,
            "version": VERSION,
            **parts,
            "aten": [*change.aten],
            "store": [*change.store],
        }
    return {"format": FORMAT, "version": 1, **parts}


def from_document(document: Any) -> Change:
    """Checked by the probe's own code, as a training environment need not have msgspec."""
    try:
        parts = checked(document)
    except FixError as error:
        raise KernlintError(str(error)) from error
    for name, value in parts["options"].items():
        if problem := settings.value_problem(name, value):
            raise KernlintError(problem)
    names = document.get("kernels") or {}
    if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names.values()):
        raise KernlintError("kernels must be a table of kernels' names")
    return Change(
        **parts, kernels={key: name for key, name in names.items() if key in parts["launch_configs"]}
    )


def for_release(change: Change, release: Release) -> Change:
    """`change` with its read limit in the form that the release takes."""
    has_setting = settings.available(settings.MAX_READS, release)
    options, max_reads = place_read_limit(change.options, change.max_reads, has_setting)
    return replace(change, options=options, max_reads=max_reads)


def read_document(path: str | Path) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise KernlintError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, RecursionError) as error:
        raise KernlintError(f"{path} is not valid JSON: {error}") from error


def read_fix(path: str | Path) -> Change:
    document = read_document(path)
    try:
        return from_document(document)
    except KernlintError as error:
        raise KernlintError(f"{path}: {error}") from error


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
    return Change(launch_configs={key: table}, kernels={key: kernel.name})
