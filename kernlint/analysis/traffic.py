"""The bytes that a launch must move. A broadcast or a repeated load counts once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernlint.analysis.dataflow import pointer_roles
from kernlint.analysis.grouping import grouped
from kernlint.inductor.metadata import WORKSPACE
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import UNKNOWN, evaluate, symbols
from kernlint.model.graph import Launch, Tensor
from kernlint.model.kernel import Access, IndexVariable, Kernel

Values = Mapping[str, int | float | None]


class Traffic(NamedTuple):
    """Bytes by pointer parameter."""

    read: Mapping[str, int]
    written: Mapping[str, int]

    @property
    def total(self) -> int:
        return sum(self.read.values()) + sum(self.written.values())


def launch_values(kernel: Kernel, launch: Launch | None) -> Values:
    """The numbers behind a kernel's symbols: `xnumel`, `ks0`, `R0_BLOCK`."""
    return {**(launch.scalars if launch else {}), **kernel.constants}


def launch_key(kernel: Kernel, launch: Launch | None) -> object:
    """The same for the launches of a kernel that have the same sizes."""
    sizes = launch and (*launch.scalars.values(), *(tensor.bytes for tensor in launch.tensors.values()))
    return kernel.name, sizes


def distinct_points(variables: Iterable[IndexVariable], values: Values) -> int | None:
    """How many combinations of these index variables a launch goes through."""
    spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for variable in variables:
        divisor, extent = evaluate(variable.divisor, values), evaluate(variable.extent, values)
        if divisor is None or extent is None or divisor < 1 or extent < 0:
            return None
        spans[variable.axis].append((divisor, divisor * extent))
    return math.prod(map(_covered, spans.values()))


def _covered(spans: list[tuple[int, int]]) -> int:
    """Components of one axis may overlap, as `xindex % 64` does with `xindex`."""
    points, reached = 1, 1
    for low, high in sorted(spans):
        if high == 0:
            return 0
        if high > reached:
            points, reached = points * high // max(low, reached), high
    return points


def launch_traffic(kernel: Kernel, launch: Launch | None) -> Traffic | None:
    """None if any part is unknown. Without a launch, it goes by the sizes fixed in the body."""
    if kernel.opaque and kernel.kind not in ("template", "cpp"):
        return None
    roles, values = pointer_roles(kernel), launch_values(kernel, launch)
    accesses = grouped(kernel.accesses, lambda access: (access.pointer, access.kind == "load"))
    first_access = {access.pointer: access.kind for access in reversed(kernel.accesses)}
    sides: list[dict[str, int]] = [{}, {}]
    for side, pointers, is_read in ((sides[0], roles.read, True), (sides[1], roles.written, False)):
        for pointer in sorted(pointers):
            if is_read and first_access.get(pointer, "load") != "load":
                continue  # what a kernel has just stored may still be in the cache
            tensor = launch.tensors.get(pointer) if launch else None
            moved = _bytes_through(accesses.get((pointer, is_read), []), tensor, kernel, values)
            if moved is None:
                return None
            side[pointer] = moved
    return Traffic(*sides)


def _bytes_through(
    accesses: list[Access], tensor: Tensor | None, kernel: Kernel, values: Values
) -> int | None:
    whole = tensor.bytes if tensor else None
    if kernel.kind in ("template", "user", "cpp") or not accesses or accesses[0].pointer == WORKSPACE:
        # These indices are not Inductor's index variables, so take each tensor to be gone through once.
        return whole
    elements = 0
    for access in {(access.index, access.variables): access for access in accesses}.values():
        points = distinct_points(access.variables, values)
        if points is None or (access.index == UNKNOWN and not access.variables and not access.indirect):
            return whole
        elements += min(points, _reach(access, values) or points)
    width = item_bytes(accesses[0].dtype)
    if width is None:
        return None
    return elements * width if whole is None else min(elements * width, whole)


def _reach(access: Access, values: Values) -> int | None:
    """A bound on distinct addresses for an index that merges points, as `x0 // 4` does."""
    names = {variable.name for variable in access.variables}
    if (
        access.indirect
        or access.guarded
        or not _only_grows(access.index)
        or symbols(access.index) - names - set(values)
    ):
        return None
    last = {variable.name: (evaluate(variable.extent, values) or 1) - 1 for variable in access.variables}
    high, low = (evaluate(access.index, {**values, **point}) for point in (last, dict.fromkeys(names, 0)))
    return None if high is None or low is None else high - low + 1


def _only_grows(expr: object) -> bool:
    if isinstance(expr, tuple):
        op, args = expr
        return op in ("+", "*", "//") and all(map(_only_grows, args))
    return isinstance(expr, str) or (isinstance(expr, int) and expr >= 0)
