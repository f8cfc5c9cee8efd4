"""Candidates for pointwise kernels."""

from __future__ import annotations

import math
from dataclasses import replace

from kernlint.inductor.heuristics.filters import allowed_by_tma, with_blocks
from kernlint.inductor.heuristics.request import ConfigRequest, block_name
from kernlint.inductor.heuristics.tiles import clamp, pointwise_tile
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE


def pointwise(request: ConfigRequest) -> list[LaunchConfig]:
    rank = len(request.tile_axes)
    if rank > 3:
        return _with_several_z(request)
    block = clamp(math.prod(request.hints.values()) // 128, 256, 1024)

    def tile(wanted: tuple[int, ...], per_warp: int = 256) -> LaunchConfig:
        return pointwise_tile(request, wanted, per_warp, request.min_elements_per_thread)

    if rank == 1:
        configs = [tile((block,)), tile((block // 2,), per_warp=64)]
    elif rank == 2:
        configs = [*map(tile, ((32, 32), (64, 64), (256, 16), (16, 256), *_strips(block, 2)))]
    else:
        configs = [*map(tile, ((16, 16, 16), (64, 8, 8), (8, 64, 8), (8, 8, 64), *_strips(block, 3)))]
    if request.hinted("ONE_ELEMENT_PER_THREAD") or request.hinted("ELEMENTS_PER_WARP_32"):
        configs += [pointwise_tile(request, strip, WARP_SIZE) for strip in _strips(block // 4, rank)]
    return allowed_by_tma(request, configs if _searches(request, rank) else configs[:1])


def _with_several_z(request: ConfigRequest) -> list[LaunchConfig]:
    """The axes beyond x and y are tiled as one, and share its block, the innermost first."""
    inner, outer = request.tile_axes[:2], request.tile_axes[2:]
    hints = {axis: request.hints[axis] for axis in inner}
    hints[outer[0]] = math.prod(request.hints[axis] for axis in outer)
    configs = []
    for config in pointwise(replace(request, hints=hints)):
        left, blocks = config.blocks[block_name(outer[0])], {}
        for axis in outer:
            blocks[block_name(axis)] = min(left, request.hints[axis])
            left //= blocks[block_name(axis)]
        configs.append(with_blocks(config, **blocks))
    return configs


def _strips(length: int, rank: int) -> list[tuple[int, ...]]:
    return [tuple(length if axis == long else 1 for axis in range(rank)) for long in range(rank)]


def _searches(request: ConfigRequest, rank: int) -> bool:
    if rank == 1:
        return request.version >= (2, 1) and (request.autotunes or request.max_autotune)
    if rank == 2:
        return (request.autotunes and not request.square) or request.max_autotune
    if request.version == (2, 11):
        return bool(request.meta.get("max_autotune_pointwise"))
    return request.max_autotune if request.version > (2, 11) else request.autotunes
