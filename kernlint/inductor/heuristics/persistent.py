"""Candidates for reductions that hold a whole row at once, mix-order ones among them."""

from __future__ import annotations

from dataclasses import replace

from kernlint.inductor.heuristics.filters import with_blocks
from kernlint.inductor.heuristics.matmul import native_matmul
from kernlint.inductor.heuristics.request import ConfigRequest, is_reduction_block
from kernlint.inductor.heuristics.tiles import (
    clamp,
    last_power_of_2,
    reduction_tile,
    share_by_score,
    tiled_reduction_tile,
)
from kernlint.inductor.metadata import sizes
from kernlint.model.config import LaunchConfig

_LARGEST_TILE = 4096
_HEIGHTS = (1, 8, 32, 128)


def persistent(request: ConfigRequest) -> list[LaunchConfig]:
    if request.version >= (2, 13) and request.meta.get("batch_invariant"):
        request = replace(request, hints={**request.hints, "x": max(request.hints["x"], 4096)})
    if request.native_matmul:
        return native_matmul(request, persistent=True)
    configs = _tiled(request) if "y" in request.hints else _by_hint(request)
    if request.version < (2, 1):  # the one release in which the row's length is an argument
        return configs
    if request.version < (2, 10) and not request.autotunes:
        configs = configs[:1]
    return [*map(_without_reduction_blocks, configs)]


def _without_reduction_blocks(config: LaunchConfig) -> LaunchConfig:
    blocks = {name: size for name, size in config.blocks.items() if not is_reduction_block(name)}
    return replace(config, blocks=blocks)


def _tiled(request: ConfigRequest) -> list[LaunchConfig]:
    heights = _HEIGHTS if request.version >= (2, 10) else (1, 8, 32, 64, 128)
    return [
        tiled_reduction_tile(request, share_by_score(request, request.tile_axes, height), request.rnumel)
        for height in heights
        if height * request.rnumel <= _LARGEST_TILE
    ]


def _by_hint(request: ConfigRequest) -> list[LaunchConfig]:
    version, rows, rnumel, hint = request.version, request.hints["x"], request.rnumel, request.reduction_hint
    inner = hint == "INNER"
    every = [
        reduction_tile(request, height, rnumel, register_intensive=True, inner=inner)
        for height in _HEIGHTS
        if height == 1 or (height * rnumel <= _LARGEST_TILE and height <= rows)
    ]
    if inner and rnumel >= 256:
        favoured = every[:1]
        if version >= (2, 10) and rnumel <= 1024 and rows >= 1024 and not request.count("RSPLIT_SIZE"):
            favoured = [reduction_tile(request, 1024 // rnumel, rnumel, 1, least_warps=1)]
    elif hint == "OUTER":
        favoured = every[-1:]
    elif hint == "OUTER_TINY":
        favoured = [reduction_tile(request, 2 * (256 // rnumel) or 1, rnumel)]
    else:
        favoured = every
    if version < (2, 10) or not request.max_autotune_reduction:
        return favoured
    return favoured + every if version >= (2, 16) else every


def mix_order(request: ConfigRequest, configs: list[LaunchConfig]) -> list[LaunchConfig]:
    """Turn persistent candidates into mix-order ones. The warps stay those of the tile they replace."""
    version, split, width = request.version, request.count("RSPLIT_SIZE"), request.rnumel
    least = 4 if width <= 512 else 1
    if version >= (2, 11):
        least = max(least, sizes(request.meta.get("tma_min_block_sizes")).get("XBLOCK", 1))
    height = clamp(split // 32, least, 16)
    if version >= (2, 15):
        height = min(last_power_of_2(height), split & -split)
    stages = clamp(split // height // 4, 1, _most_stages(request))
    tries_more = version < (2, 11) or request.max_autotune_reduction
    result = []
    for config in configs:
        warps = max(config.num_warps // 2, 1) if width <= 1024 else config.num_warps
        base = with_blocks(config, XBLOCK=height, RSPLIT_SIZE=split, NUM_STAGES=stages)
        result.append(replace(base, num_warps=warps))
        if tries_more and warps < 32:
            result.append(replace(base, num_warps=2 if width <= 1024 else 2 * warps))
    return result


def _most_stages(request: ConfigRequest) -> int:
    if request.version < (2, 11):
        return 3
    if not request.meta.get("mix_order_reduction_allow_multi_stages", True):
        return 1
    if request.version >= (2, 15) and request.meta.get("uses_device_tma"):
        return 1
    return 2 if request.rnumel > 8192 else 3
