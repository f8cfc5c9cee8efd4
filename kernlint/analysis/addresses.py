"""The elements that a kernel's loads and stores go through."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from kernlint.analysis.traffic import Values, distinct_points
from kernlint.model.expr import Expr, Term, evaluate, symbols
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access, IndexVariable

Point = Mapping[str, int]  # an index along each axis; 0 where it names none


class _Component(NamedTuple):
    axis: str
    divisor: int
    extent: int
    stride: int


class Grid(NamedTuple):
    """Offsets that are a start plus a stride for each index variable, no two of them equal."""

    lowest: int
    components: list[_Component]  # the longest stride first

    @property
    def size(self) -> int:
        return math.prod(part.extent for part in self.components)

    @property
    def highest(self) -> int:
        return self.lowest + sum(abs(part.stride) * (part.extent - 1) for part in self.components)

    def point_of(self, offset: int) -> Point | None:
        """The lane that goes through this offset."""
        left, point = offset - self.lowest, dict[str, int]()
        for axis, divisor, extent, stride in self.components:
            steps, left = divmod(left, abs(stride))
            if not 0 <= steps < extent:
                return None
            point[axis] = point.get(axis, 0) + (steps if stride > 0 else extent - 1 - steps) * divisor
        return None if left else point


def strides(access: Access, values: Values) -> dict[IndexVariable, int | None]:
    """Elements from one value of each variable to the next. None unless the index is linear."""
    origin = {name: values.get(name, 0) for name in symbols(access.index)}
    is_linear = _is_linear(access.index, {variable.name for variable in access.variables})
    start = evaluate(access.index, origin) if is_linear else None
    moved = {variable: evaluate(access.index, {**origin, variable.name: 1}) for variable in access.variables}
    return {variable: None if start is None or at is None else at - start for variable, at in moved.items()}


def grid_of(access: Access, values: Values) -> Grid | None:
    if (start := offset_at(access, {}, values)) is None:
        return None
    parts = []
    for variable, stride in strides(access, values).items():
        divisor, extent = evaluate(variable.divisor, values), evaluate(variable.extent, values)
        if not (divisor and extent and stride):
            return None
        parts.append(_Component(variable.axis, divisor, extent, stride))
    parts.sort(key=lambda part: (-abs(part.stride), part.extent))
    grid = Grid(start + sum(min(part.stride, 0) * (part.extent - 1) for part in parts), parts)
    nested = all(abs(a.stride) >= abs(b.stride) * b.extent for a, b in itertools.pairwise(parts))
    return grid if nested and grid.size == distinct_points(access.variables, values) else None


def last_offset(tensor: Tensor) -> int | None:
    """Of a view's furthest element, in its buffer."""
    if not tensor.elements or tensor.strides is None or None in tensor.strides or tensor.offset is None:
        return None
    steps = zip(tensor.shape or (), tensor.strides, strict=False)
    return tensor.offset + sum(((size or 1) - 1) * (stride or 0) for size, stride in steps)


def offset_at(access: Access, point: Point, values: Values, loaded: int | None = None) -> int | None:
    """The element that an access touches, if every index that it loads is `loaded`."""
    if access.indirect and loaded is None:
        return None
    known = {**dict.fromkeys(symbols(access.index) if access.indirect else (), loaded), **values}
    for variable in access.variables:
        divisor, extent = evaluate(variable.divisor, values), evaluate(variable.extent, values)
        known[variable.name] = point.get(variable.axis, 0) // divisor % extent if divisor and extent else None
    return evaluate(access.index, known)


def _is_linear(expr: Expr, names: set[str]) -> bool:
    if not isinstance(expr, Term) or names.isdisjoint(symbols(expr)):
        return True
    varying = sum(not names.isdisjoint(symbols(arg)) for arg in expr.args)
    is_sum_or_scaled = expr.op in ("+", "-", "neg") or (expr.op == "*" and varying == 1)
    return is_sum_or_scaled and all(_is_linear(arg, names) for arg in expr.args)
