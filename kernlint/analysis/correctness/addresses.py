"""The elements that a kernel's loads and stores go through."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernlint.analysis.correctness.lanes import Point
from kernlint.analysis.traffic import Values, distinct_points
from kernlint.model.expr import Expr, Term, evaluate, symbols
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access, IndexVariable


class Digit(NamedTuple):
    stride: int
    extent: int
    variable: IndexVariable


class Grid(NamedTuple):
    """Offsets that are a start plus a stride for each index variable, no two of them equal."""

    start: int
    digits: tuple[Digit, ...]  # the longest stride first

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(digit.extent for digit in self.digits)

    @property
    def lowest(self) -> int:
        return self.start + sum(min(digit.stride, 0) * (digit.extent - 1) for digit in self.digits)

    @property
    def highest(self) -> int:
        return self.start + sum(max(digit.stride, 0) * (digit.extent - 1) for digit in self.digits)

    def point_of(self, offset: int, values: Values) -> Point | None:
        """The lane that goes through this offset."""
        left, point = offset - self.lowest, dict[str, int]()
        for stride, extent, variable in self.digits:
            steps, left = divmod(left, abs(stride))
            if not 0 <= steps < extent:
                return None
            index = (steps if stride > 0 else extent - 1 - steps) * (evaluate(variable.divisor, values) or 0)
            point[variable.axis] = point.get(variable.axis, 0) + index
        return None if left else point


def grid_of(access: Access, values: Values) -> Grid | None:
    origin = {**values, **{variable.name: 0 for variable in access.variables}}
    names = {variable.name for variable in access.variables}
    start = None if access.indirect or not _is_linear(access.index, names) else evaluate(access.index, origin)
    if start is None:
        return None
    digits = []
    for variable in access.variables:
        after, extent = (
            evaluate(access.index, {**origin, variable.name: 1}),
            evaluate(variable.extent, values),
        )
        if after is None or not extent or after == start:
            return None
        digits.append(Digit(after - start, extent, variable))
    grid = Grid(start, tuple(sorted(digits, key=lambda digit: (-abs(digit.stride), digit.extent))))
    nested = all(abs(a.stride) >= abs(b.stride) * b.extent for a, b in itertools.pairwise(grid.digits))
    return grid if nested and grid.count == distinct_points(access.variables, values) else None


def last_offset(tensor: Tensor) -> int | None:
    """Of a view's furthest element, in its buffer."""
    if not tensor.elements or tensor.strides is None or None in tensor.strides or tensor.offset is None:
        return None
    steps = zip(tensor.shape or (), tensor.strides, strict=False)
    return tensor.offset + sum(((size or 1) - 1) * (stride or 0) for size, stride in steps)


def offset_at(access: Access, point: Point, values: Values) -> int | None:
    return (
        None
        if access.indirect
        else evaluate(access.index, {**values, **dict(_digits(access, point, values))})
    )


def _digits(access: Access, point: Mapping[str, int], values: Values) -> Iterator[tuple[str, int | None]]:
    for variable in access.variables:
        divisor, extent = evaluate(variable.divisor, values), evaluate(variable.extent, values)
        yield variable.name, point.get(variable.axis, 0) // divisor % extent if divisor and extent else None


def _is_linear(expr: Expr, names: set[str]) -> bool:
    if not isinstance(expr, Term) or names.isdisjoint(symbols(expr)):
        return True
    varying = sum(not names.isdisjoint(symbols(arg)) for arg in expr.args)
    is_sum_or_scaled = expr.op in ("+", "-", "neg") or (expr.op == "*" and varying == 1)
    return is_sum_or_scaled and all(_is_linear(arg, names) for arg in expr.args)
