"""What a launch asks of each part of the GPU under one config. These are counts: nothing here is fitted."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernlint.analysis.cost.access import SECTOR_BYTES
from kernlint.analysis.cost.instructions import Mix, total
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.moves import Moves, stream_moves
from kernlint.analysis.cost.tiling import Tiling
from kernlint.analysis.cost.work import KernelWork, OpGroup
from kernlint.model.config import ConfigResources, Instructions
from kernlint.model.device import WARP_SIZE

_START_INSTRUCTIONS = 12  # a thread reads its ids and parameters
_LOOP_INSTRUCTIONS = 4
_USES_OF_A_SPILLED_WORD = 3  # a pass
_MOST_MISCOUNTED = 2.5
_STREAMING_BLOCKS, _STREAMING_WARPS = 8, 8


class Demand(NamedTuple):
    blocks: int
    warps: int  # of one block
    resident: int  # blocks on one SM at once
    moves: Moves
    instructions: Mix  # of one thread
    needed_bytes: float  # the least that the launch must move
    round_trips: float  # to memory, that one block waits for one after another
    cache_trips: float = 0  # the same, for what L2 holds
    shuffles: float = 0  # of one thread
    barriers: float = 0  # that one block passes
    spilled: float = 0  # loads and stores of local memory, of one thread
    spill_words: int = 0
    passes: int = 0  # of one block, through all its loops


def demands_of(
    work: KernelWork | None, needed_bytes: float, configs: Sequence[ConfigResources], machine: Machine
) -> list[tuple[ConfigResources | None, Demand]]:
    """One for each config, or a single one where the text does not show the kernel's tiling."""
    if work and work.streams and configs:
        return [(resources, _tiled(work, resources, machine, needed_bytes)) for resources in configs]
    return [(None, _streaming(work, needed_bytes, machine))]


def _tiled(work: KernelWork, resources: ConfigResources, machine: Machine, needed_bytes: float) -> Demand:
    tiling = Tiling(work, resources, machine)
    streams = list(stream_moves(work, tiling, machine))
    moves = Moves(*map(sum, zip(*(moves for _, moves in streams), strict=True)))
    passes, most_passes = sum(tiling.passes.values()) - 1, max(tiling.passes.values())
    mixes, shuffles, barriers = [Mix(integer=_START_INSTRUCTIONS + _LOOP_INSTRUCTIONS * passes)], 0.0, 0.0
    for group, each in work.groups.items():
        mixes.append(total(each.values()).times(evaluations(group, tiling)))
        if group.across:
            shuffles += len(each) * _exchanges(group, tiling)
            barriers += (
                len(each) * tiling.passes[group.loop] * (tiling.side_by_side[group.across] > WARP_SIZE)
            )
    # A tile that is turned to another layout passes through shared memory, between two barriers.
    barriers += 2 * sum(tiling.passes[stream.access.loop] for stream, own in streams if own.exchanged)
    # Loads that wait for the same others travel together, and return with the slowest of them.
    from_memory: dict[tuple[int | None, int], bool] = defaultdict(bool)
    for stream, own in streams:
        if stream.access.kind == "load":
            from_memory[stream.access.loop, stream.depth] |= 4 * own.memory_bytes > SECTOR_BYTES * own.sectors
    trips = sum(tiling.passes[loop] for loop, _ in from_memory)
    round_trips = sum(tiling.passes[loop] for (loop, _), is_far in from_memory.items() if is_far)
    instructions, words = total(mixes), resources.spill_words or 0
    spilled: float = _USES_OF_A_SPILLED_WORD * words * most_passes
    if resources.instructions:
        instructions, spilled = _compiled(resources.instructions, most_passes, instructions, spilled)
    return Demand(
        tiling.blocks,
        tiling.warps,
        tiling.resident,
        moves._replace(crowd=max(own.crowd for _, own in streams)),
        instructions,
        needed_bytes,
        round_trips,
        cache_trips=trips - round_trips,
        shuffles=shuffles,
        barriers=barriers,
        spilled=spilled,
        spill_words=words,
        passes=passes,
    )


def _compiled(real: Instructions, passes: int, estimated: Mix, spilled: float) -> tuple[Mix, float]:
    """The compiler's counts, unless they are so far from the estimate that its loops are not the source's."""

    def count(*units: str) -> float:
        return sum(real.straight.get(unit, 0) + passes * real.looped.get(unit, 0) for unit in units)

    mix = Mix(count("fp32", "half"), count("integer", "convert", "branch"), count("special"), count("fp64"))
    if not (spilled or 1 / _MOST_MISCOUNTED < sum(mix) / sum(estimated) < _MOST_MISCOUNTED):
        return estimated, spilled
    return mix, count("local_load", "local_store")


def _streaming(work: KernelWork | None, needed_bytes: float, machine: Machine) -> Demand:
    """Taken to fill the card and move each byte once."""
    elements = math.prod(work.lengths.values()) if work else 0
    mixes = [mix for mixes in work.groups.values() for mix in mixes.values()] if work else []
    threads = machine.sms * _STREAMING_BLOCKS * _STREAMING_WARPS * WARP_SIZE
    instructions = total(mixes).times(elements / threads)
    shape = machine.sms * _STREAMING_BLOCKS, _STREAMING_WARPS, _STREAMING_BLOCKS
    return Demand(*shape, Moves(memory_bytes=needed_bytes), instructions, needed_bytes, round_trips=1)


def evaluations(group: OpGroup, tiling: Tiling) -> float:
    """How often one thread evaluates each operation of a group."""
    shared = dict(group.shared)
    held = math.prod(
        max(tiling.held(axis) / (shared.get(axis, 1) if axis == tiling.main_axis else 1), 1)
        for axis in group.axes
    )
    return tiling.passes[group.loop] * held + (_exchanges(group, tiling) if group.across else 0)


def _exchanges(group: OpGroup, tiling: Tiling) -> float:
    """A reduction halves the threads that share a row, step by step, for each row that a thread holds."""
    rows = math.prod(tiling.held(axis) for axis in group.axes if axis != group.across)
    return tiling.passes[group.loop] * rows * math.log2(tiling.side_by_side[group.across or ""])
