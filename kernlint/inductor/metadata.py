"""What a kernel's decorator says, under names of our own. Anything malformed is read as absent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kernlint.model.kernel import Kernel

WORKSPACE = "ws_ptr"  # the parameter through which a kernel's blocks hand over partial results
TUNED_CONFIG = "tuned_config"  # among a kernel's options: what autotuning chose at compile time
LARGEST = 1 << 62


class Metadata(NamedTuple):
    split_size: int | None  # the rows that one block of a mix-order kernel loops over
    least_blocks: Mapping[str, int]  # what tensor descriptors and nested reductions need: {"XBLOCK": 4}
    mutated_arguments: tuple[str, ...]
    grid_arguments: tuple[str, ...]  # what a launch passes after the parameters, if it states its grid
    combo: bool  # independent kernels, merged into one launch
    cooperative: bool  # several blocks share each row
    fixed_config: bool  # its one config is written into the decorator
    native_matmul: bool
    coordinate_descent: bool  # Inductor tunes onwards from its candidates
    tiling_analysed: bool  # its tiling was chosen for coalescing


def metadata(kernel: Kernel) -> Metadata:
    meta = inductor_meta(kernel)
    return Metadata(
        split_size=positive(meta.get("RSPLIT_SIZE")),
        least_blocks=nested_least_blocks(meta) | sizes(meta.get("tma_min_block_sizes")),
        mutated_arguments=items(meta.get("mutated_arg_names")),
        grid_arguments=tuple(map(str, items(meta.get("extra_launcher_args")))),
        combo="combo_grid_meta" in meta,
        cooperative=kernel.heuristic == "cooperative_reduction",
        fixed_config=kernel.heuristic == "fixed_config",
        native_matmul=bool(triton_meta(kernel).get("native_matmul")),
        coordinate_descent=bool(meta.get("coordinate_descent_tuning")),
        tiling_analysed="tiling_scores" in meta,
    )


def nested_least_blocks(meta: Mapping[str, Any]) -> dict[str, int]:
    """The least blocks that a nested reduction can run with."""
    return sizes({"XBLOCK": meta.get("min_xblock"), "R0_BLOCK": meta.get("min_rblock")})


def with_split_size(kernel: Kernel, size: int) -> Kernel:
    return _with_entry(kernel, "RSPLIT_SIZE", size)


def with_max_autotune(kernel: Kernel) -> Kernel:
    """As `max_autotune_pointwise` would have it: the same body, and more candidates."""
    return _with_entry(kernel, "max_autotune_pointwise", True)


def as_defined(shared: Kernel, name: str | None, tuned_config: object) -> Kernel:
    """One copy of a kernel: with the name that it states, and any config that its module holds for it."""
    kernel = _with_entry(shared, "kernel_name", name) if name and inductor_meta(shared) else shared
    return replace(kernel, options={**kernel.options, TUNED_CONFIG: tuned_config}) if tuned_config else kernel


def _with_entry(kernel: Kernel, key: str, value: object) -> Kernel:
    """Under another setting, autotuning would choose afresh."""
    options = {name: given for name, given in kernel.options.items() if name != TUNED_CONFIG}
    return replace(kernel, options={**options, "inductor_meta": {**inductor_meta(kernel), key: value}})


def positive(value: object) -> int | None:
    return value if type(value) is int and 0 < value <= LARGEST else None


def inductor_meta(kernel: Kernel) -> Mapping[str, Any]:
    return table(kernel.options.get("inductor_meta"))


def triton_meta(kernel: Kernel) -> Mapping[str, Any]:
    return table(kernel.options.get("triton_meta")) or table(kernel.options.get("meta"))


def table(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}


def items(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (list, tuple)) else ()


def sizes(value: object) -> dict[str, int]:
    """The entries of a table that are names with positive whole numbers."""
    return {name: size for name, size in table(value).items() if isinstance(name, str) and positive(size)}
