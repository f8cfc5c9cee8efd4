"""All that a process takes of its card: its tensors at their peak, and what must be free beside them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.cost.collectives import group_size
from kernlint.analysis.memory.allocator import joined, needed_bytes
from kernlint.analysis.memory.replay import MemoryReplay
from kernlint.analysis.step.collectives import communicates
from kernlint.analysis.step.phases import Round
from kernlint.analysis.step.whole import WholeStep
from kernlint.model.device import Card

_KIB, _MIB = 1 << 10, 1 << 20
# With cuBLAS and cuDNN loaded, an H100's context took 765 MiB. Each resident thread has a stack in it.
_CONTEXT, _STACK = 512 * _MIB, _KIB
# Free blocks in segments that a tensor pins. Two training scripts failed on an H100 with 3.2% of that.
_LEAST_FRAGMENTATION = 0.04
_MARGIN = 1.02  # neighbouring batches differ by that much in a replay, and so may a real run
_FAR_FROM_FULL = 0.25  # of the room: no waste would matter, and a replay takes seconds
_EXPAND = "set PYTORCH_ALLOC_CONF=expandable_segments:True, which reduces fragmentation"
# 32 channels, each with a ring and two trees, and the buffers that NCCL's init.cc gives three protocols.
_COMMUNICATOR = 32 * 3 * (4 * _MIB + 512 * _KIB + 4800 * _KIB)


class Footprint(NamedTuple):
    """All but the tensors is estimated."""

    tensors: int
    context: int = 0
    fragmentation: int = 0
    nccl: int = 0
    graph_pools: int = 0

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def remedies(self) -> list[str]:
        """For what comes on top of the tensors."""
        return [_EXPAND] if self.fragmentation > 2 * _LEAST_FRAGMENTATION * self.tensors else []

    @property
    def overhead(self) -> dict[str, int]:
        """What comes on top of the tensors, by its name in reports."""
        parts = {
            "CUDA's context": self.context,
            "fragmentation": self.fragmentation,
            "NCCL's buffers": self.nccl,
            "CUDA graphs' pools": self.graph_pools,
        }
        return {name: size for name, size in parts.items() if size}


def footprint(step: WholeStep) -> Footprint:
    peak = step.peak_bytes
    pools = max(_with_pools(step) - peak, 0)
    context, nccl = _context(step.rates.card), _COMMUNICATOR * len(group_sizes(step))
    room = (step.memory.card_bytes or 0) - context - nccl - pools
    return Footprint(peak, context, _for_the_allocator(step, room) - peak, nccl, pools)


def _for_the_allocator(step: WholeStep, room: int) -> int:
    """The watched steps in order, and the steady ones again, since each inherits the segments of the last."""
    least = round((1 + _LEAST_FRAGMENTATION) * step.peak_bytes)
    if step.observed.expandable_segments or least < _FAR_FROM_FULL * room:
        return least
    rounds = sorted(step.all_rounds, key=lambda each: (each.observed.number is None, each.observed.number))
    asked = {each: MemoryReplay(each.observed, each.work).requests() for each in rounds}
    again = (each for each in rounds if each.frequency)
    requests = list(joined(asked[each] for each in (*rounds, *again)))
    return math.ceil(_MARGIN * needed_bytes(requests, int(least / _MARGIN), int(room / _MARGIN)))


def _context(card: Card) -> int:
    return _CONTEXT + _STACK * (card.sms or 0) * card.threads_per_sm


def group_sizes(step: WholeStep) -> set[int | None]:
    """Of the process groups in which it communicates. None stands for those that a capture does not give."""
    found = set()
    every = (work for each in step.all_rounds for work in each.work.values())
    for work in {work.analysis or work: work for work in every}.values():
        graph = work.analysis.graph if work.analysis else None
        named = graph.run.group_sizes if graph and graph.run else {}
        calls = graph.calls if graph else filter(None, [work.call])
        found |= {group_size(call, named) for call in calls if communicates(call)}
    return (found - {None} or found) - {1}


def _with_pools(step: WholeStep) -> int:
    """A pool stays at its largest and lends eager code nothing, so the two peaks add up."""
    if not any(analysis.replayed for analysis in step.analyses):
        return 0
    moments = [moment for each in step.all_rounds for moment in _inside_and_outside(each)]
    return sum(map(max, zip(*moments, strict=True)))


def _inside_and_outside(watched: Round) -> Iterator[tuple[int, int]]:
    replay = MemoryReplay(watched.observed, watched.work)
    for _ in replay.moments():
        live = replay.holdings.live.values()
        inside = sum(h.bytes for h in live if h.maker and h.maker.analysis and h.maker.analysis.replayed)
        yield inside, sum(replay.holdings.totals.values()) - inside
