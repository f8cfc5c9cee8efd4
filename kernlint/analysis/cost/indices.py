"""How a kernel's integers, and so its addresses, vary over its grid.

Each is worked out at one typical point, together with its slope along every component of every axis. That
follows indices through divisions, clamps and float scales, as in pooling and upsampling.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kernlint.analysis.traffic import Values
from kernlint.inductor.heuristics.request import axis_name
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Kernel, Op

_TYPICAL_POINT = 0.4142  # of each axis: a share that leaves few components at their ends
_UNCHANGED = ("expand", "broadcast_to", "reshape", "view", "trans", "permute", "bitcast", "phi", "result")
_TESTS: Mapping[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "and": lambda one, other: one and other,
    "or": lambda one, other: one or other,
}

Slopes = Mapping[int, float]  # by operation: loads whose value is their index times this, rounded down


class Component(NamedTuple):
    """`stride * (index // divisor % extent)` along one axis."""

    axis: str
    divisor: float
    extent: float
    stride: float


class Pick(NamedTuple):
    """`stride` times a loaded value, which changes whenever one of `components` does."""

    components: tuple[Component, ...]
    stride: float


class Index(NamedTuple):
    value: float = 0  # at the typical point, with every loaded value taken as 0
    components: tuple[Component, ...] = ()
    picks: tuple[Pick, ...] = ()

    @property
    def varies(self) -> bool:
        return bool(self.components or self.picks)

    def plus(self, other: Index) -> Index:
        components = self.components or other.components
        if self.components and other.components:
            strides: dict[tuple[str, float, float], float] = {}
            for part in self.components + other.components:
                strides[part[:3]] = strides.get(part[:3], 0) + part.stride
            components = tuple(Component(*key, stride) for key, stride in strides.items() if stride)
        return Index(self.value + other.value, components, self.picks + other.picks)

    def times(self, factor: float) -> Index:
        if not factor:
            return Index()
        components = tuple(part._replace(stride=part.stride * factor) for part in self.components)
        picks = tuple(Pick(behind, stride * factor) for behind, stride in self.picks)
        return Index(self.value * factor, components, picks)

    def floor(self) -> Index:
        """Steps of less than one merge into longer steps of one."""
        components = []
        for axis, divisor, extent, stride in self.components:
            step = min(abs(stride), 1)
            if extent * step > 1.001:
                divisor, extent = round(divisor / step, 6), round(extent * step, 6)
                components.append(Component(axis, divisor, extent, stride / step))
        return Index(math.floor(self.value + 1e-9), tuple(components), self.picks)

    def modulo(self, modulus: float) -> Index:
        components = tuple(
            Component(axis, divisor, min(extent, modulus / abs(stride)), stride)
            for axis, divisor, extent, stride in self.components
            if abs(stride) < modulus
        )
        return Index(self.value % modulus, components, self.picks)


def follow(
    kernel: Kernel, wanted: set[int], lengths: Mapping[str, int], values: Values, slopes: Slopes | None = None
) -> dict[int, Index]:
    """The `wanted` operations and all behind them, by id. `lengths` is by axis."""
    needed = set(wanted)
    for op in reversed(kernel.ops):
        if op.id in needed:
            needed.update(op.inputs[:1] if op.opcode in ("load", "phi") else op.inputs)
    tiled = {_axis_of(op) for op in kernel.ops if op.opcode == "arange"}
    found: dict[int, Index] = {}
    for op in (kernel.ops[number] for number in sorted(needed)):
        if op.opcode in ("arange", "program_id"):
            # A kernel that takes one row a block has no `arange` for its rows.
            axis = _axis_of(op) if op.opcode == "arange" else "" if "x" in tiled else "x"
            length = lengths.get(axis, 0)
            start = int(length * _TYPICAL_POINT) // 16 * 16
            found[op.id] = Index(start, (Component(axis, 1, length, 1),)) if length > 1 else Index()
        elif op.opcode in ("const", "arg"):
            number = op.value if op.opcode == "const" else values.get(op.value, op.dtype != "pointer")
            found[op.id] = Index(number if isinstance(number, (int, float)) and math.isfinite(number) else 0)
        elif slopes and op.id in slopes:
            found[op.id] = found[op.inputs[0]].times(slopes[op.id]).floor()
        else:
            try:
                found[op.id] = _computed(kernel, op, [found[i] for i in op.inputs if i in found])
            except (ArithmeticError, ValueError):
                found[op.id] = Index()
    return found


def _axis_of(arange: Op) -> str:
    return axis_name(str(arange.shape[0])) if arange.shape else ""


def _computed(kernel: Kernel, op: Op, inputs: list[Index]) -> Index:
    if not inputs:
        return Index()
    code, first, last = op.opcode, inputs[0], inputs[-1]
    if code in _UNCHANGED:
        return first
    if code == "cast":
        return first.floor() if is_float(kernel.ops[op.inputs[0]].dtype) and not is_float(op.dtype) else first
    if code in ("add", "sub"):
        return first.plus(last if code == "add" else last.times(-1))
    if code == "mul" and not (first.varies and last.varies):
        return last.times(first.value) if last.varies else first.times(last.value)
    if code in ("div", "floordiv", "div_floor_integer") and not last.varies:
        return first.times(1 / last.value) if code == "div" else first.times(1 / last.value).floor()
    if code in ("mod", "remainder_integer") and not last.varies:
        return first.modulo(last.value)
    if code in ("floor", "ceil", "trunc", "nearbyint"):
        return first.floor()
    if code in ("neg", "abs"):
        return first.times(-1) if code == "neg" or first.value < 0 else first
    if code in _TESTS and op.dtype == "bool":
        return Index(_TESTS[code](first.value, last.value))
    if code in ("minimum", "maximum", "min", "max", "where") and len(inputs) > 1:
        one, other = inputs[-2:]
        if one.varies != other.varies:  # a clamp or a default, which most points escape
            return one if one.varies else other
        takes_one = first.value if code == "where" else (one.value < other.value) == ("min" in code)
        return one if takes_one else other
    # A load, or arithmetic that hides its slope, can be anything.
    behind = {part for index in inputs for part in index.components}
    behind |= {part for index in inputs for pick in index.picks for part in pick.components}
    return Index(0, (), (Pick(tuple(sorted(behind)), 1),) if behind else ())
