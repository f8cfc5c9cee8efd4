"""Candidates for reductions that loop over their rows, and for split scans."""

from __future__ import annotations

from kernlint.inductor.heuristics.filters import with_blocks
from kernlint.inductor.heuristics.matmul import native_matmul
from kernlint.inductor.heuristics.request import ConfigRequest, is_reduction_block
from kernlint.inductor.heuristics.tiles import (
    clamp,
    next_power_of_2,
    reduction_tile,
    share_by_score,
    tiled_reduction_tile,
)
from kernlint.model.config import LaunchConfig

LEAST_SCAN_BLOCK = 256


def looped(request: ConfigRequest) -> list[LaunchConfig]:
    configs = native_matmul(request, persistent=False) if request.native_matmul else _by_hint(request)
    if fixed := request.count("strict_reduction_rblock") or request.count("strict_sum_rblock"):
        return [with_blocks(config, R0_BLOCK=fixed) for config in configs]
    return configs


def split_scan(request: ConfigRequest) -> list[LaunchConfig]:
    least = request.count("min_split_scan_rblock") or LEAST_SCAN_BLOCK
    return [
        with_blocks(
            c, **{name: max(size, least) for name, size in c.blocks.items() if is_reduction_block(name)}
        )
        for c in looped(request)
    ]


def _by_hint(request: ConfigRequest) -> list[LaunchConfig]:
    version, rnumel, tiled = request.version, request.rnumel, "y" in request.hints
    traffic = request.count("num_load") + request.count("num_reduction")
    heavy = version >= (2, 4) and request.hints["x"] >= 1024 and traffic >= 10
    longest = 1024 if heavy or (version >= (2, 12) and (request.cc or 0) >= 100) else 2048
    scalar = version >= (2, 15) and request.hinted("SCALAR_ACCUMULATORS")

    if version < (2, 8):
        row = rnumel if 256 <= rnumel < longest else longest
    else:
        row = min(rnumel, 4096 if scalar and tiled else longest)
    contiguous = _tile(request, 2 if rnumel <= 2048 and version >= (2, 10) else 1, row, heavy=heavy, stages=1)
    outer = _tile(request, *_outer(request), heavy=heavy)
    tiny = _tile(request, 2 * (256 // rnumel) or 1, min(rnumel, longest), heavy=heavy)
    whole_row = []
    if version >= (2, 9) and request.meta.get("add_persistent_rblock") and traffic <= 8:
        length = min(rnumel, 32768) if version >= (2, 10) else rnumel
        whole_row.append(_tile(request, max(4096 // rnumel, 1), length, heavy=heavy))
    long_rows = []
    if scalar and not tiled:
        long_rows = [_tile(request, 1, min(rnumel, r), w) for r, w in ((4096, None), (8192, 4), (16384, 8))]

    if not tiled and not request.max_autotune_reduction:
        if request.reduction_hint == "INNER":
            configs = whole_row + (long_rows or [contiguous])
            if version >= (2, 15) and request.cc == 103 and rnumel >= 2048 and not heavy:
                configs.append(_tile(request, 1, min(rnumel, 4096), min(rnumel, 4096) // 512))
            return configs
        if request.reduction_hint in ("OUTER", "OUTER_TINY"):
            return [*whole_row, outer if request.reduction_hint == "OUTER" else tiny]
    if version < (2, 10) and not request.autotunes:
        return [*whole_row, _tile(request, 32, 128)]
    others = [_tile(request, 64, 64), _tile(request, 8, 512)]
    if version >= (2, 1):
        others.append(_tile(request, 64, 4, 8))
    return [*whole_row, contiguous, outer, tiny, *others, *long_rows]


def _tile(
    request: ConfigRequest, x: int, r: int, warps: int | None = None, heavy: bool = False, stages: int = 2
) -> LaunchConfig:
    if "y" in request.hints:
        shares = share_by_score(request, list(request.hints), x * r)
        return tiled_reduction_tile(request, shares, shares.get("r0_", 1))
    inner = request.reduction_hint == "INNER"
    return reduction_tile(request, x, r, warps, register_intensive=heavy, inner=inner, first_stages=stages)


def _outer(request: ConfigRequest) -> tuple[int, int, int | None]:
    """XBLOCK, R0_BLOCK and warps for a reduction across rows."""
    if request.version < (2, 9):
        return (64 if request.version >= (2, 2) else 128), 8, None
    x, rnumel, loads = request.hints["x"], request.rnumel, request.count("num_load")
    if x <= 1024:
        return clamp(x // 128, 2, 8), min(rnumel, 64), None
    if x // 4096 <= 8:
        return 16, 32, None
    if request.dynamic_sizes > 1:
        return 64, clamp(rnumel // 64, 8, 64), None
    if request.dynamic_sizes == 1:
        if loads < 3:
            return 64, min(next_power_of_2(rnumel // 128), 8), None
        return (64, 8, 2) if request.meta.get("sm100_outer_reduction_r0_block_8") else (64, 1, None)
    if loads < 4 or rnumel <= 128:
        block = clamp(next_power_of_2(x // 4096), 64, 256)
        return block, 512 // block, None
    return 32, (64 if rnumel >= 2048 else 32), 4


def shares_rows(rows: int, length: int) -> bool:
    """As `should_use_cooperative_reduction` decides, once the setting is on."""
    return length >= 32768 * rows if rows <= 8 else rows <= 16 and length >= 1 << 21
