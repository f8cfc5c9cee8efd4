"""The values of a kernel that take registers: which block axes each spans, and who reads it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr
from kernlint.model.kernel import Kernel, Op

# The sizes of the block axes that a value really varies along: a broadcast copies nothing.
Axes = frozenset[Expr]
_SCALAR: Axes = frozenset()
_VIEWS = frozenset(("expand", "broadcast_to", "reshape", "view", "trans", "bitcast"))
_LONGEST_VECTOR = 8
WORD_BYTES = 4


@dataclass(slots=True)
class RegisterValue:
    op: Op
    axes: Axes
    item_bytes: int
    from_data: bool  # as opposed to indices and bounds masks, which the compiler recomputes at will
    inputs: list[RegisterValue]
    readers: list[RegisterValue] = field(default_factory=list)
    carried: bool = False  # an accumulator, or the value that replaces it
    repeats: int = 1  # how many neighbouring elements are equal, and so share a register


def kernel_values(kernel: Kernel) -> list[RegisterValue]:
    """One for each operation that makes something new, in order. Views and idle casts make nothing."""
    reductions = {reduction.op for reduction in kernel.reductions}
    accumulators = {accumulator.op for accumulator in kernel.accumulators}
    runs = _runs(kernel)
    by_op: list[RegisterValue] = []
    values = []
    for op in kernel.ops:
        inputs = [by_op[source] for source in op.inputs if source < op.id]
        size = item_bytes(op.dtype) or WORD_BYTES
        if inputs and (op.opcode in _VIEWS or (op.opcode == "cast" and _is_idle(op, size, inputs[0]))):
            by_op.append(inputs[0])
            continue
        value = RegisterValue(op, _SCALAR, size, op.opcode == "load" or op.id in accumulators, inputs)
        for source in inputs:
            source.readers.append(value)
            value.from_data = value.from_data or source.from_data
            if not source.axes <= value.axes:
                value.axes |= source.axes
        own = frozenset(length for length in op.shape or () if length != 1)
        if op.opcode in ("arange", "phi") or op.id in reductions or not value.axes <= own:
            value.axes = own  # the last case follows a reshape
        elif runs and (kernel.kind != "pointwise" or len(value.axes) == 1):
            value.repeats = math.gcd(*[runs.get(name, 1) for name in op.variables]) or 1
        by_op.append(value)
        values.append(value)
    for phi in (by_op[op] for op in accumulators):
        phi.carried = by_op[phi.op.inputs[-1]].carried = True
    return values


def _runs(kernel: Kernel) -> dict[str, int]:
    """For each index variable: how many neighbours, along the axis that a thread holds, one value serves."""
    held = {"pointwise": "xyz", "persistent_reduction": "r"}.get(kernel.kind, "")
    in_addresses = {variable.name for access in kernel.accesses for variable in access.variables}
    runs = {}
    for name, variable in kernel.variables.items() if held else ():
        if variable.axis[0] not in held:
            runs[name] = 0  # it limits nothing
        elif variable.divisor == 1 and variable.extent == 2 and name not in in_addresses:
            # It picks one of two stacked values. The compiler knows which, and drops the other.
            runs[name] = 2
        elif isinstance(variable.divisor, int):
            runs[name] = math.gcd(variable.divisor, _LONGEST_VECTOR)
    return runs


def _is_idle(cast: Op, size: int, source: RegisterValue) -> bool:
    """Widening a load is put off until it is used, so the load stands for both."""
    widens_load = source.op.opcode == "load" and source.item_bytes <= size <= WORD_BYTES
    return widens_load or cast.dtype == source.op.dtype
