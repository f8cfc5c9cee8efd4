"""Fit a wished-for block to a kernel's sizes, and give it warps."""

from __future__ import annotations

import math
from collections.abc import Mapping

from kernlint.inductor.heuristics.request import ConfigRequest, block_name
from kernlint.inductor.metadata import positive, table
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE

_MAX_GRID_X = 2**31 - 1
MAX_GRID_YZ = 65535


def next_power_of_2(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def last_power_of_2(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0)


def clamp(number: int, low: int, high: int) -> int:
    return min(max(number, low), high)


def _warps(wanted: int, least: int, most: int) -> int:
    return next_power_of_2(clamp(wanted, least, most))


def _config(tile: Mapping[str, int], warps: int, stages: int = 1) -> LaunchConfig:
    return LaunchConfig({block_name(axis): size for axis, size in tile.items()}, warps, stages)


def _within_grid(request: ConfigRequest, x: int, warps: int) -> int:
    """XBLOCK, doubled until the grid is one that CUDA can launch."""
    limit = min(request.hints["x"], request.max_block("x"))
    counted = WARP_SIZE * warps if request.version < (2, 11) else 1  # threads, and later only blocks
    while request.version >= (2, 5) and -(-request.hints["x"] // x) * counted > _MAX_GRID_X and x < limit:
        x *= 2
    return x


def _target(request: ConfigRequest, elements: int) -> int:
    return elements // 8 if math.prod(request.hints.values()) < elements else elements


def pointwise_tile(
    request: ConfigRequest, wanted: tuple[int, ...], per_warp: int = 256, per_thread: int = 0
) -> LaunchConfig:
    hints = request.hints
    target = _target(request, math.prod(wanted))
    tile = {axis: min(size, hints[axis]) for axis, size in zip(request.tile_axes, wanted, strict=False)}
    for axis in tile:
        grid = _MAX_GRID_X if axis == "x" else MAX_GRID_YZ
        while tile[axis] < min(hints[axis], request.max_block(axis)) and (
            tile[axis] * grid < hints[axis] or math.prod(tile.values()) < target
        ):
            tile[axis] *= 2
    elements = math.prod(tile.values())
    warps = _warps(elements // per_warp, 1, 8)
    if elements >= 128 and request.version >= (2, 1):
        warps = max(warps, 4)
    tile["x"] *= max(-(-per_thread * WARP_SIZE * warps // elements), 1)
    tile["x"] = _within_grid(request, tile["x"], warps)
    if request.version >= (2, 6):
        tile["x"] = min(tile["x"], hints["x"])
    return _config(tile, warps)


def _spread_over_reduction(request: ConfigRequest, r: int) -> dict[str, int]:
    """`r` elements over the reduction axes, filling the innermost first."""
    left = min(r, request.rnumel)
    tile = {}
    for axis in reversed(request.reduction_axes):
        tile[axis] = max(min(request.hints[axis], request.max_block(axis), left), 1)
        left //= tile[axis]
    return dict(sorted(tile.items()))


def reduction_tile(
    request: ConfigRequest,
    x: int,
    r: int,
    warps: int | None = None,
    *,
    register_intensive: bool = False,
    inner: bool = False,
    least_warps: int = 2,
    first_stages: int = 2,
) -> LaunchConfig:
    """`first_stages` is the config's `num_stages` in torch 2.0; it has been 1 since."""
    version, hints = request.version, request.hints
    tile = {"x": min(x, hints["x"]), **_spread_over_reduction(request, r)}
    # From 2.7 a block that had to shrink along one axis no longer grows along the other.
    target = math.prod(tile.values()) if version >= (2, 7) else _target(request, x * r)
    for axis in tile:
        while tile[axis] < hints[axis] and math.prod(tile.values()) < target:
            tile[axis] *= 2
    if warps is None:
        warps = (r if inner and version >= (2, 10) else math.prod(tile.values())) // 128
    most = 8
    if version >= (2, 5):
        most = (32 if r > 8192 and version >= (2, 10) else 16) // (2 if register_intensive else 1)
    warps = _warps(warps, least_warps, most)
    tile["x"] = _within_grid(request, tile["x"], warps)
    for axis in request.reduction_axes:
        while version >= (2, 5) and math.prod(tile.values()) > target and tile[axis] > 1:
            tile[axis] //= 2
    return _config(tile, warps, first_stages if version < (2, 1) else 1)


def tiled_reduction_tile(request: ConfigRequest, kept: Mapping[str, int], r: int) -> LaunchConfig:
    """A reduction that keeps more than one axis."""
    tile = {axis: min(kept.get(axis, 1), request.hints[axis]) for axis in request.tile_axes}
    tile |= _spread_over_reduction(request, r)
    return _config(tile, _warps(math.prod(tile.values()) // 256, 2, 8))


def share_by_score(request: ConfigRequest, axes: list[str], elements: int) -> dict[str, int]:
    """Deal `elements` out to `axes`, doubling whichever gains most from coalescing."""
    given = table(request.meta.get("tiling_scores"))
    if any(axis.startswith("r") for axis in axes):
        axes = [axis for axis in given or request.hints if axis in axes]  # the dump's order breaks ties
    scores = {axis: float(positive(given.get(axis)) or 0) for axis in axes}
    if not any(scores.values()):
        scores = dict.fromkeys(axes, 1.0)
    recent = request.version >= (2, 11)
    tile = {axis: 4 if recent and axis.startswith("r") else 1 for axis in axes}
    growing = {axis: score for axis, score in scores.items() if score or recent}
    while growing and math.prod(tile.values()) < elements:
        axis = max(growing, key=growing.__getitem__)
        if tile[axis] >= min(request.max_block(axis), request.hints[axis]):
            del growing[axis]
        else:
            tile[axis] *= 2
            growing[axis] /= 2
    return tile
