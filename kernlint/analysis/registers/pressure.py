"""The words that one thread holds at chosen points of a kernel, term by term, before any weight."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from kernlint.analysis.cards import WARP_SIZE
from kernlint.analysis.registers.layout import Layout, Stream, lay_out, stream_of
from kernlint.analysis.registers.spans import Liveness, Span
from kernlint.analysis.registers.values import Axes, Value, kernel_values
from kernlint.model.config import LaunchConfig
from kernlint.model.expr import Expr, evaluate
from kernlint.model.kernel import Kernel

_LARGEST_BLOCK = 1 << 20  # Triton refuses more


class Part(NamedTuple):
    """A kernel, or one sub-kernel of a foreach kernel: each has a block of its own."""

    axes: Axes
    streams: tuple[Stream, ...]
    spans: tuple[Span, ...]  # from and to positions in `Pressure.points`


class Pressure:
    """Built once for a kernel, and then cheap for each config. `points` are operations, in order."""

    def __init__(self, kernel: Kernel, points: Sequence[int]) -> None:
        self.points = points
        self._constants = kernel.constants
        self._is_mix_order = kernel.kind == "mix_order"
        groups: dict[int | None, list[Value]] = defaultdict(list)
        for value in kernel_values(kernel):
            groups[value.op.branch if kernel.kind == "foreach" else None].append(value)
        self._parts = [self._part(kernel, values) for values in groups.values()]

    def _part(self, kernel: Kernel, values: Sequence[Value]) -> Part:
        accesses = {access.op: access for access in kernel.accesses}
        streams = {
            v.op.id: stream_of(kernel, accesses[v.op.id], v.axes) for v in values if v.op.id in accesses
        }
        merged: dict[tuple[str, Axes, int, int], float] = defaultdict(float)
        for term, axes, start, stop, words in Liveness(kernel, values, streams).spans():
            first, last = bisect_left(self.points, start), bisect_left(self.points, stop)
            if first < last:
                merged[term, axes, first, last] += words
        spans = tuple(Span(*key, words) for key, words in merged.items())
        return Part(frozenset().union(*{value.axes for value in values}), tuple(streams.values()), spans)

    def weighted(self, config: LaunchConfig, weights: Mapping[str, float]) -> list[float] | None:
        """The sum of the terms at each point. None if a block's size is not known."""
        changes = [0.0] * (len(self.points) + 1)
        for part in self._parts:
            if (layout := self._layout(part, config)) is None:
                return None
            held: dict[Axes, float] = {}
            for term, axes, first, last, words in (*part.spans, *self._spans_of_layout(part, layout, config)):
                if axes not in held:
                    held[axes] = layout.held(axes)
                amount = weights.get(term, 0.0) * words * held[axes]
                changes[first] += amount
                changes[last] -= amount
        return list(accumulate(changes[:-1]))

    def _layout(self, part: Part, config: LaunchConfig) -> Layout | None:
        sizes = {**self._constants, **config.blocks}
        lengths: dict[Expr, int] = {}
        elements = 1
        for axis in part.axes:
            lengths[axis] = evaluate(axis, sizes) or 0
            elements *= lengths[axis]
            if not 0 < elements <= _LARGEST_BLOCK:
                return None
        columns = self._constants.get("r0_numel", self._constants.get("rnumel", 0))
        used: dict[Expr, int] = {"R0_BLOCK": columns, "RBLOCK": columns} if columns > 0 else {}
        return lay_out(part.streams, lengths, used, WARP_SIZE * max(1, config.num_warps))

    def _spans_of_layout(self, part: Part, layout: Layout, config: LaunchConfig) -> list[Span]:
        everywhere = 0, len(self.points)
        spans = [Span("base", frozenset(), *everywhere, 1)] if part is self._parts[0] else []
        spans.append(Span("e", part.axes, *everywhere, 1))
        if len(part.axes) > 1 and "XBLOCK" in part.axes:
            spans.append(Span("rows", frozenset({"XBLOCK"}), *everywhere, 1))
        if self._is_mix_order and layout.threads.get("XBLOCK", 1) > 1:
            spans.append(Span("row_exchange", part.axes, *everywhere, 1))
            spans += [s._replace(term="crossacc") for s in part.spans if s.term == "accumulator"]
        if config.blocks.get("NUM_STAGES", 1) > 1:
            spans += [s._replace(term="pipelining") for s in part.spans if s.term == "address"]
        if layout.threads.get("R0_BLOCK", 0) > WARP_SIZE or layout.elements.get("XBLOCK", 1) == 1:
            spans += [s._replace(term="synced") for s in part.spans if s.term in ("computed", "loaded")]
        return spans
