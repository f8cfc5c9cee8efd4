"""How Triton deals a block's elements out to threads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernlint.analysis.registers.values import Axes
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr, evaluate, symbols
from kernlint.model.kernel import Access, Kernel

_VECTOR_BYTES = 16
# Stand-ins for sizes and indices that the text does not give: only their alignment matters.
_ALIGNED, _UNALIGNED = 1024, 1001


class AccessShape(NamedTuple):
    """How one load or store moves through memory."""

    axes: Axes
    along: Expr | None  # the block axis on which its elements are adjacent
    width: int  # how many of them one instruction can move


class ThreadLayout(NamedTuple):
    elements: Mapping[Expr, float]  # that one thread holds, along each axis
    threads: Mapping[Expr, int]  # side by side, along each axis

    def held(self, axes: Axes) -> float:
        return math.prod([self.elements[axis] for axis in axes])


def access_shape(kernel: Kernel, access: Access, axes: Axes) -> AccessShape:
    widest = _VECTOR_BYTES // (item_bytes(access.dtype) or _VECTOR_BYTES)
    if not access.variables:  # a hand-written kernel names no index variables: assume the usual case
        return AccessShape(axes, access.shape[-1] if access.shape else None, widest)
    at = _stand_ins(kernel, access.index) | {variable.name: 0 for variable in access.variables}
    start = evaluate(access.index, at)
    steps = [evaluate(access.index, at | {variable.name: 1}) for variable in access.variables]
    if start is None or None in steps:
        return AccessShape(axes, None, 1)
    strides = [(step or 0) - start for step in steps]
    for position, variable in enumerate(access.variables):
        if strides[position] == 1 and variable.divisor == 1:
            extent = evaluate(variable.extent, _stand_ins(kernel, variable.extent)) or 1
            width = math.gcd(widest, extent, start, *strides[:position], *strides[position + 1 :])
            return AccessShape(axes, f"{variable.axis.upper()}BLOCK", width)
    return AccessShape(axes, None, 1)


def _stand_ins(kernel: Kernel, expr: Expr) -> dict[str, int]:
    names = symbols(expr)
    aligned = {p.name: _ALIGNED for p in kernel.parameters if p.divisible_by_16 and p.name in names}
    return {name: kernel.constants.get(name) or aligned.get(name, _UNALIGNED) for name in names}


def lay_out(
    streams: Sequence[AccessShape], lengths: Mapping[Expr, int], used: Mapping[Expr, int], threads: int
) -> ThreadLayout:
    """Threads fill the axis that memory is contiguous on, a vector each, and then the other axes.

    `used` is how much of an axis lies within the tensor, where the text fixes that.
    """
    sizes = [math.prod([lengths[axis] for axis in stream.axes]) for stream in streams]
    largest = max(sizes, default=1)
    leading = [
        stream
        for stream, size in zip(streams, sizes, strict=True)
        if size == largest and lengths.get(stream.along or "", 1) > 1
    ]
    votes = Counter(stream.along for stream in leading)
    fastest = votes.most_common(1)[0][0] if votes else "XBLOCK"
    widest = max((stream.width for stream in leading if stream.along == fastest), default=1)
    elements: dict[Expr, float] = {}
    side_by_side, left = {}, threads
    for axis in sorted(lengths, key=lambda axis: (axis != fastest, str(axis))):
        length = lengths[axis]
        width = max(1, min(widest, largest // threads, length)) if axis == fastest else 1
        side_by_side[axis] = max(1, min(left, length // width))
        left //= side_by_side[axis]
        # Rounds that lie wholly past the end of the tensor are compiled away.
        rounds = -(-min(length, used.get(axis, length)) // (side_by_side[axis] * width))
        elements[axis] = rounds * width
    return ThreadLayout(elements, side_by_side)
