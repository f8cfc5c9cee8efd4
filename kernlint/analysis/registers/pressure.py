"""The words that one thread holds at chosen points of a kernel, term by term, before any weight."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from kernlint.analysis.grouping import grouped
from kernlint.analysis.registers.layout import AccessShape, ThreadLayout, access_shape, lay_out
from kernlint.analysis.registers.spans import Liveness, LiveRange
from kernlint.analysis.registers.values import Axes, RegisterValue, kernel_values
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE
from kernlint.model.expr import Expr, evaluate
from kernlint.model.kernel import Kernel

_LARGEST_BLOCK = 1 << 20  # Triton refuses more
_REDUCTION_AXES = ("R0_BLOCK", "RBLOCK")  # the second up to torch 2.6


class SubKernel(NamedTuple):
    """A kernel, or one sub-kernel of a foreach kernel: each has blocks of its own."""

    blocks: Mapping[Axes, Axes]  # for the axes of each value: those of the block that it is laid out with
    streams: tuple[AccessShape, ...]
    spans: tuple[LiveRange, ...]  # from and to positions in `Pressure.points`


class Pressure:
    """Built once for a kernel, and then cheap for each config. `points` are operations, in order."""

    def __init__(self, kernel: Kernel, points: Sequence[int]) -> None:
        self.points = points
        self._constants = kernel.constants
        self._columns = kernel.constants.get("r0_numel", kernel.constants.get("rnumel", 0))
        self._is_mix_order = kernel.kind == "mix_order"
        groups = grouped(kernel_values(kernel), lambda v: v.op.branch if kernel.kind == "foreach" else None)
        self._parts = [self._part(kernel, values) for values in groups.values()]
        self.most_accesses = max((len(part.streams) for part in self._parts), default=0)

    def _part(self, kernel: Kernel, values: Sequence[RegisterValue]) -> SubKernel:
        accesses = {access.op: access for access in kernel.accesses}
        streams = {
            v.op.id: access_shape(kernel, accesses[v.op.id], v.axes) for v in values if v.op.id in accesses
        }
        merged: dict[tuple[str, Axes, int, int], float] = defaultdict(float)
        for term, axes, start, stop, words in Liveness(kernel, values, streams).spans():
            first, last = bisect_left(self.points, start), bisect_left(self.points, stop)
            if first < last:
                merged[term, axes, first, last] += words
        spans = tuple(LiveRange(*key, words) for key, words in merged.items())
        return SubKernel(_blocks(values), tuple(streams.values()), spans)

    def weighted(self, config: LaunchConfig, weights: Mapping[str, float]) -> list[float] | None:
        """The sum of the terms at each point. None if a block's size is not known."""
        changes = [weights.get("base", 0.0)] + [0.0] * len(self.points)
        for part in self._parts:
            layouts = {}
            for block in dict.fromkeys(part.blocks.values()):
                if (layout := self._layout(block, part.streams, config)) is None:
                    return None
                layouts[block] = layout
            held = {axes: layouts[block].held(axes) for axes, block in part.blocks.items()}
            for term, axes, first, last, words in self._spans(
                part, layouts[part.blocks[frozenset()]], config
            ):
                amount = weights.get(term, 0.0) * words * held[axes]
                changes[first] += amount
                changes[last] -= amount
        return list(accumulate(changes[:-1]))

    def _layout(
        self, block: Axes, streams: Sequence[AccessShape], config: LaunchConfig
    ) -> ThreadLayout | None:
        sizes = {**self._constants, **config.blocks}
        lengths: dict[Expr, int] = {}
        elements = 1
        for axis in block:
            lengths[axis] = evaluate(axis, sizes) or 0
            elements *= lengths[axis]
            if not 0 < elements <= _LARGEST_BLOCK:
                return None
        used: dict[Expr, int] = dict.fromkeys(_REDUCTION_AXES if self._columns > 0 else (), self._columns)
        within = [stream for stream in streams if stream.axes <= block]
        return lay_out(within, lengths, used, WARP_SIZE * max(1, config.num_warps))

    def _spans(self, part: SubKernel, layout: ThreadLayout, config: LaunchConfig) -> Sequence[LiveRange]:
        if self._is_mix_order and layout.threads.get("XBLOCK", 1) > 1:
            # Each sum over rows now waits for other threads, so the compiler keeps the order as written.
            return [
                span._replace(term="in_order") if span.term in ("waiting", "working") else span
                for span in part.spans
                if span.term != "unavoidable"
            ]
        if 0 < self._columns <= max(config.blocks.get(axis, 0) for axis in _REDUCTION_AXES):
            # The compiler removes a loop of one pass, and with it what the loop carries.
            return [span for span in part.spans if span.term != "accumulator"]
        return part.spans


def _blocks(values: Sequence[RegisterValue]) -> dict[Axes, Axes]:
    """Most kernels have one block. A cooperative or nested reduction has more, each over all threads."""
    shapes = list(dict.fromkeys([*(value.axes for value in values), frozenset()]))
    widest = [shape for shape in shapes if not any(shape < other for other in shapes)]
    return {shape: next(block for block in widest if shape <= block) for shape in shapes}
