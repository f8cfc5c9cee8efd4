"""How many blocks a launch has. `values` are the numbers behind a kernel's symbols, such as `xnumel`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from kernlint.inductor.heuristics.request import axis_name, block_name
from kernlint.inductor.heuristics.tiles import MAX_GRID_YZ
from kernlint.inductor.launch_configs import tile_shape
from kernlint.inductor.metadata import inductor_meta, metadata, positive
from kernlint.model.config import LaunchConfig
from kernlint.model.kernel import Kernel

_PLAIN_GRIDS = (None, "Grid1D", "Grid2D", "Grid3D", "GridND", "Grid2DWithYZOverflow")


def launch_grid(
    kernel: Kernel, values: Mapping[str, Any], config: LaunchConfig
) -> tuple[int, int, int] | None:
    """None for a kind of grid that is not known, or an axis of unknown length."""
    known = {**values, **config.blocks}
    kind = inductor_meta(kernel).get("grid_type")
    if kind == "FixedGrid":
        x, y, z, *_ = *(positive(known.get(name)) or 0 for name in metadata(kernel).grid_arguments), 0, 0, 0
        return (x, y, z) if x and y and z else None
    lengths = {name.removesuffix("numel"): known[name] for name in known if name.endswith("numel")}
    if "x" not in lengths or any(lengths[axis] is None for axis in lengths if not axis.startswith("r")):
        return None
    blocks = {
        axis: -(-(length or 0) // (known.get(block_name(axis)) or 1)) for axis, length in lengths.items()
    }
    x, y = blocks["x"], blocks.get("y", 1)
    z = math.prod(count for axis, count in blocks.items() if axis.startswith("z"))
    if split := known.get("RSPLIT_SIZE"):
        return -(-lengths["x"] // split), 1, 1
    if kind == "CooperativeReductionGrid" and "RSPLIT" in known:
        return known["RSPLIT"], x, 1
    if kind == "SplitScanGrid" and blocks.get("r0_"):
        return blocks["r0_"], lengths["x"], 1
    if kind == "BatchMatmulGrid3D":
        return z, y, x
    if y > MAX_GRID_YZ and z == 1:
        z = -(-y // MAX_GRID_YZ)
        y = -(-y // z)
    return (x, y, z) if kind in _PLAIN_GRIDS else None


def tile_count(kernel: Kernel, values: Mapping[str, Any], config: LaunchConfig, reduced: bool = True) -> int:
    """How many tiles a launch goes through; without `reduced`, along the axes that it keeps only."""
    blocks = {axis_name(name): size for name, size in tile_shape(kernel, config).items()}
    return math.prod(
        math.ceil((values.get(f"{axis}numel") or kernel.size_hints.get(axis, 1)) / max(block, 1))
        for axis, block in blocks.items()
        if reduced or not axis.startswith("r")
    )
