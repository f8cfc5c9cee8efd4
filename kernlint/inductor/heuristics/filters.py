"""What Inductor does to a list of candidates once it has one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from kernlint.inductor.heuristics.request import ConfigRequest
from kernlint.inductor.metadata import nested_least_blocks, sizes
from kernlint.model.config import LaunchConfig


def with_blocks(config: LaunchConfig, **blocks: int) -> LaunchConfig:
    return replace(config, blocks={**config.blocks, **blocks})


def allowed_by_tma(request: ConfigRequest, configs: list[LaunchConfig]) -> list[LaunchConfig]:
    """Tensor descriptors need blocks of some least size."""
    given = sizes(request.meta.get("tma_min_block_sizes"))
    if not configs or not given or request.version < (2, 9):
        return configs
    first = configs[0].blocks
    least = {name: size for name, size in given.items() if name in first}
    raised = {name: max(size, first[name]) for name, size in least.items()}
    made_to_fit = with_blocks(configs[0], **(raised if request.version >= (2, 13) else least))
    return [made_to_fit, *(c for c in configs if all(c.blocks[name] >= least[name] for name in least))]


def one_if_deterministic(request: ConfigRequest, configs: list[LaunchConfig]) -> list[LaunchConfig]:
    """Reductions that must give the same bits on every run are not benchmarked."""
    modes = ("deterministic", "force_filter_reduction_configs", "are_deterministic_algorithms_enabled")
    if not configs or request.version < (2, 10) or not any(map(request.meta.get, modes)):
        return configs
    configs = [c for c in configs if c.blocks.get("R0_BLOCK", 5) > 4] or configs
    if not request.meta.get("has_loadstore_with_contiguous_rdim", True):
        configs = [c for c in configs if c.blocks["XBLOCK"] != 1] or configs
    measures: tuple[Callable[[LaunchConfig], int], ...] = (
        lambda c: c.blocks.get("R0_BLOCK", 0),
        lambda c: c.num_warps,
        lambda c: c.blocks["XBLOCK"],
    )
    for measure in measures:
        second_largest = sorted(set(map(measure, configs)))[-2:][0]
        configs = [c for c in configs if measure(c) == second_largest]
    return configs[:1]


def with_least_blocks(request: ConfigRequest, config: LaunchConfig) -> LaunchConfig:
    """Raise blocks to their least sizes, and shrink the others to keep the tile's size."""
    least = nested_least_blocks(request.meta)
    names = [name for name in ("R0_BLOCK", "XBLOCK") if name in config.blocks]
    if not least or request.version < (2, 13):
        return config
    blocks = {name: max(config.blocks[name], least.get(name, 1)) for name in names}
    elements = config.blocks.get("XBLOCK", 1) * config.blocks.get("R0_BLOCK", 1)
    for name in names:
        while math.prod(blocks.values()) > elements and blocks[name] > least.get(name, 1):
            blocks[name] //= 2
    return with_blocks(config, **blocks)
