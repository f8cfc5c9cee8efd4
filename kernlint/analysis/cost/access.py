"""How an access lies in memory: the sectors and lines that any box of the grid touches through it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from kernlint.analysis.cost.indices import Component, Index, Pick

SECTOR_BYTES = 32  # the least that a cache moves
BURST_BYTES = 64  # the least that memory reads
LINE_BYTES = 128  # what L1 looks up in one cycle
PAGE_BYTES = 1024  # what memory reads in a row at its full rate
VECTOR_BYTES = 16  # the most that one thread moves at once

Box = tuple[tuple[str, float], ...]  # how many indices it spans along each axis; one along any other


class AccessPattern(NamedTuple):
    """The addresses of an access, apart from where they start."""

    components: tuple[Component, ...]  # by stride, the shortest first
    picks: tuple[Pick, ...]
    width: int  # of an element, in bytes
    elements: float  # of its tensor; infinite if unknown

    @staticmethod
    def of(index: Index, width: int, elements: float) -> AccessPattern:
        upward = (part._replace(stride=abs(part.stride)) for part in index.components)
        components = sorted(upward, key=lambda part: part.stride)
        picks = tuple(Pick(behind, max(abs(stride), 1)) for behind, stride in index.picks)
        return AccessPattern(tuple(components), picks, width, elements)

    @property
    def inner(self) -> Component | None:
        """The component along which neighbouring indices are neighbours in memory."""
        inner = next((part for part in self.components if part.stride == part.divisor == 1), None)
        others = (d for d in self.all_components if inner and d is not inner and d.axis == inner.axis)
        return None if any(part.divisor < 2 for part in others) else inner

    @property
    def all_components(self) -> tuple[Component, ...]:
        return self.components + tuple(part for pick in self.picks for part in pick.components)

    def vector(self, start: float) -> int:
        """How many elements one instruction can move, given an address at which a vector would `start`."""
        if (inner := self.inner) is None:
            return 1
        steps = [inner.extent, start, *(pick.stride for pick in self.picks)]
        steps += (part.stride for part in self.components if part is not inner)
        steps += (
            part.divisor for part in self.all_components if part is not inner and part.axis == inner.axis
        )
        return math.gcd(max(VECTOR_BYTES // self.width, 1), *map(round, steps))

    def stepped(self, axis: str, step: int) -> AccessPattern:
        """The addresses of every `step`-th index along an axis."""
        components = (
            Component(axis, step, d.extent * d.divisor / step, d.stride * step / d.divisor)
            if d.axis == axis and d.divisor < step
            else d
            for d in self.components
        )
        return self._replace(components=tuple(sorted(components, key=lambda part: part.stride)))

    def choices(self, pick: Pick) -> float:
        """How many values a loaded index can take: what fits below the next longer stride."""
        strides = [part.stride for part in self.components] + [other.stride for other in self.picks]
        longer = (stride for stride in strides if stride > pick.stride)
        return max(min(self.elements, *longer, 2.0**40) / pick.stride, 1)


def points(components: Iterable[Component], box: Mapping[str, float]) -> float:
    """How many combinations of these components a box holds. Components of one axis may overlap."""
    count, axis, reached = 1.0, "", 1.0
    for part in sorted(components):
        if part.axis != axis:
            axis, reached = part.axis, 1
        low, high = max(part.divisor, reached), min(part.divisor * part.extent, box.get(axis, 1))
        if high > low:
            count, reached = count * high / low, high
    return count


@lru_cache(maxsize=1 << 14)
def touched(pattern: AccessPattern, box: Box, unit: int) -> float:
    """The distinct units of `unit` bytes that a box touches. Loaded indices are taken to fall at random."""
    spans, per_unit = dict(box), max(unit / pattern.width, 1)
    steps = [
        (stride, count)
        for axis, divisor, extent, stride in pattern.components
        if (count := min(extent, spans.get(axis, 1) / divisor)) > 1
    ]
    if pattern.picks:
        draws = points(pattern.all_components, spans) / points(pattern.components, spans)
        stride = min(pick.stride for pick in pattern.picks)
        merged = max(per_unit / stride, 1)  # values that share a unit
        places = max(math.prod(map(pattern.choices, pattern.picks)) / merged, 1)
        steps.append((stride * merged, max(places * -math.expm1(-draws / places), 1)))
        steps.sort()
    run, runs = 1.0, 1.0
    for stride, count in steps:
        if stride <= max(run, per_unit - 1) and runs == 1:
            run += (count - 1) * stride
        else:
            runs *= count
    is_aligned = all(stride % per_unit == 0 for stride, _ in steps if stride > run)
    units = math.ceil(run / per_unit - 1e-6) if is_aligned else 1 + (run - 1) / per_unit
    return min(runs * units, max(pattern.elements / per_unit, 1))
