"""The values of a kernel body while it is being lowered, and the list of operations that they build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from kernlint.model.dtypes import ITEM_BYTES
from kernlint.model.expr import UNKNOWN, Expr
from kernlint.model.kernel import Access, BlockShape, IndexVariable, Op, Reduction
from kernlint.parse.kernel.triton_types import broadcast, literal_dtype, promote, promote_with_literal

NO_VARIABLES: frozenset[str] = frozenset()
_Part = TypeVar("_Part")


class SsaValue(NamedTuple):
    op: int
    dtype: str | None
    shape: BlockShape | None
    variables: frozenset[str] = NO_VARIABLES
    expr: Expr = UNKNOWN  # the number that it is; for an address, its offset
    pointer: str | None = None  # the parameter that an address comes from
    from_data: bool = False
    is_bounds_mask: bool = False
    is_literal: bool = False
    pointee: str | None = None  # where an address was cast to another type than its parameter's


class UnknownUseError(Exception):
    """A known function has arguments that kernlint cannot follow."""


class Emitter:
    """Collects a body's operations. Lowering keeps `line`, `loop` and `branch` current."""

    def __init__(self, pointee: dict[str, str | None]) -> None:
        self.pointee = pointee
        self.ops: list[Op] = []
        self.accesses: list[Access] = []
        self.reductions: list[Reduction] = []
        self.variables: dict[str, IndexVariable] = {}
        self.opaque: str | None = None
        self.line = 0
        self.loop: int | None = None
        self.branch: int | None = None

    def emit(
        self,
        opcode: str,
        inputs: Sequence[SsaValue],
        dtype: str | None,
        shape: BlockShape | None,
        value: Any = None,
    ) -> SsaValue:
        variables, from_data = NO_VARIABLES, False
        for operand in inputs:
            if not operand.variables <= variables:
                variables = variables | operand.variables if variables else operand.variables
            from_data = from_data or operand.from_data
        op = len(self.ops)
        ids = tuple([operand.op for operand in inputs])
        self.ops.append(
            Op(op, opcode, ids, dtype, shape, variables, self.loop, self.branch, self.line, value)
        )
        return SsaValue(op, dtype, shape, variables, UNKNOWN, None, from_data)

    def constant(self, number: float) -> SsaValue:
        dtype = literal_dtype(number)
        op = self.emit("const", (), dtype, (), number).op
        return SsaValue(op, dtype, (), expr=number, is_bounds_mask=number is True, is_literal=True)

    def unknown(self, reason: str, inputs: Sequence[SsaValue] = ()) -> SsaValue:
        self.opaque = self.opaque or reason
        return self.emit("unknown", inputs, None, None)

    def operands(self, args: Sequence[Any]) -> list[SsaValue]:
        """The numbers and values among `args`, as values."""
        return [
            arg if isinstance(arg, SsaValue) else self.constant(arg)
            for arg in args
            if isinstance(arg, (SsaValue, int, float))
        ]

    def results(self, whole: SsaValue, dtypes: Sequence[str | None]) -> tuple[SsaValue, ...]:
        """The items of the tuple that a call returns."""
        return tuple(self.emit("result", (whole,), dtype, whole.shape, at) for at, dtype in enumerate(dtypes))


class TritonCall(NamedTuple):
    """One call in a kernel's body. A method's receiver is its first argument."""

    body: Emitter
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def argument(self, position: int, *names: str) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), None)

    def operands(self, count: int) -> list[SsaValue]:
        """The first arguments, each of which must be a number or a value."""
        found = self.body.operands(self.args[:count])
        return known(found if len(found) == count else None)

    def emit(self, inputs: Sequence[SsaValue], dtype: str | None, shape: BlockShape | None) -> SsaValue:
        return self.body.emit(self.name, inputs, dtype, shape)


def known(part: _Part | None) -> _Part:
    if part is None:
        raise UnknownUseError
    return part


def common_shape(values: Sequence[SsaValue]) -> BlockShape | None:
    shape: BlockShape | None = ()
    for value in values:
        shape = broadcast(shape, value.shape)
    return shape


def common_dtype(values: Sequence[SsaValue]) -> str | None:
    ordered = sorted(values, key=lambda value: value.is_literal)
    dtype = ordered[0].dtype if ordered else None
    for value in ordered[1:]:
        weak = value.is_literal and not ordered[0].is_literal
        dtype = (promote_with_literal if weak else promote)(dtype, value.dtype)
    return dtype


def expr_of(operand: Any) -> Expr:
    if isinstance(operand, SsaValue):
        return operand.expr
    return operand if isinstance(operand, (int, float)) else UNKNOWN


def items_of(operand: Any) -> tuple[Any, ...] | None:
    """The items of a Python tuple or list in the kernel's source."""
    return operand if type(operand) is tuple else None


def block_shape(operand: Any) -> BlockShape | None:
    items = items_of(operand)
    shape = None if items is None else tuple(map(expr_of, items))
    return None if shape is None or UNKNOWN in shape else shape


def stated_dtype(operand: Any) -> str | None:
    return operand if isinstance(operand, str) and operand in ITEM_BYTES else None
