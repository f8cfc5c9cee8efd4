"""The launch configs under which a kernel gives the same result, besides Inductor's own candidates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from kernlint.inductor.heuristics.filters import with_blocks
from kernlint.inductor.heuristics.looped import LEAST_SCAN_BLOCK
from kernlint.inductor.heuristics.request import axis_name, is_reduction_block
from kernlint.inductor.launch_configs import tile_shape
from kernlint.inductor.metadata import inductor_meta, metadata, positive
from kernlint.inductor.mix_order import stays_within_its_rows
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE
from kernlint.model.kernel import Kernel

_FARTHEST = 5  # moves, each of which halves or doubles one thing
_FACTORS = (1, 0.5, 2, 0.25, 4)
_MOST_ELEMENTS_A_THREAD = 128  # beyond this a kernel spills whatever it does, and takes long to compile


def neighbours(kernel: Kernel, config: LaunchConfig) -> Iterator[LaunchConfig]:
    """Configs that ask less of each thread and give the same result, by distance from `config`."""
    seen = {config}
    ring = [config]
    for _ in range(_FARTHEST):
        moved = (near for start in ring for near in _moves(kernel, start))
        ring = [near for near in dict.fromkeys(moved) if near not in seen]
        seen.update(ring)
        yield from (near for near in ring if stays_within_its_rows(kernel, near))


def scaled(kernel: Kernel, start: LaunchConfig) -> Iterator[LaunchConfig]:
    """`start` with its blocks and warps up to four times smaller or larger."""
    if metadata(kernel).native_matmul:
        return  # tl.dot has limits of its own, which only `neighbours` knows
    names = [name for name in start.blocks if name.endswith("BLOCK")]
    most = {name: max(kernel.size_hints.get(axis_name(name), 1), start.blocks[name]) for name in names}
    for *factors, warp_factor in itertools.product(_FACTORS, repeat=len(names) + 1):
        sizes = {name: int(start.blocks[name] * factor) for name, factor in zip(names, factors, strict=True)}
        config = replace(with_blocks(start, **sizes), num_warps=int(start.num_warps * warp_factor))
        threads, elements = config.num_warps * WARP_SIZE, math.prod(tile_shape(kernel, config).values())
        too_large = any(size > most[name] for name, size in sizes.items())
        is_sensible = 0 < threads <= elements <= threads * _MOST_ELEMENTS_A_THREAD and not too_large
        if is_sensible and stays_within_its_rows(kernel, config):
            yield config


def distance(start: LaunchConfig, config: LaunchConfig) -> float:
    """In halvings and doublings. Changing two things together counts for a little less than one twice."""
    moves = [math.log2(size / start.blocks[name]) for name, size in config.blocks.items()]
    return math.hypot(*moves, math.log2(config.num_warps / start.num_warps))


def _moves(kernel: Kernel, config: LaunchConfig) -> Iterator[LaunchConfig]:
    """Smaller blocks come first: more warps also lower the register budget."""
    if kernel.kind == "template":
        return  # its tile sizes are written into its body, to go with its warps
    for name, least in _least_sizes(kernel, config).items():
        if config.blocks[name] // 2 >= least:
            yield with_blocks(config, **{name: config.blocks[name] // 2})
    threads = 2 * config.num_warps * WARP_SIZE
    elements = math.prod(tile_shape(kernel, config).values())
    if threads <= 1024 and (kernel.kind in ("user", "foreach") or threads <= elements):
        yield replace(config, num_warps=2 * config.num_warps)
    if config.blocks.get("NUM_STAGES", 1) > 1:
        yield with_blocks(config, NUM_STAGES=config.blocks["NUM_STAGES"] - 1)
    if config.num_stages > 1:
        yield replace(config, num_stages=config.num_stages - 1)


def _least_sizes(kernel: Kernel, config: LaunchConfig) -> dict[str, int]:
    """The blocks that may shrink, with the least size of each."""
    meta, raw = metadata(kernel), inductor_meta(kernel)
    if kernel.kind in ("user", "foreach") or meta.combo:
        return {}  # the grid, or the user's own code, may count on the sizes
    names = [name for name in config.blocks if name.endswith("BLOCK") and name not in kernel.constants]
    if "RSPLIT" in config.blocks:  # all the blocks of a cooperative reduction must be resident at once
        names = [name for name in names if is_reduction_block(name)]
    if not kernel.loops or raw.get("strict_reduction_rblock"):
        names = [name for name in names if not is_reduction_block(name)]
    least = dict(meta.least_blocks)
    if kernel.kind == "split_scan":  # its workspace was sized for this
        scan = positive(raw.get("min_split_scan_rblock")) or LEAST_SCAN_BLOCK
        least |= dict.fromkeys(filter(is_reduction_block, names), scan)
    return {name: max(16 if meta.native_matmul else 1, least.get(name, 1)) for name in names}
