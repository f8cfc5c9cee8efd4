"""Arithmetic over sizes and indices: a number, a symbol, or a term built from them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias


class Term(NamedTuple):
    op: str  # a key of OPERATIONS, or "unknown"
    args: tuple[Expr, ...]


Expr: TypeAlias = int | float | str | Term
UNKNOWN = Term("unknown", ())

# Nothing real is larger, and the bound keeps input from making arithmetic run away.
_LARGEST = 1 << 128
_MAX_PARTS = 400
_INFIX = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2}

OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "pow": lambda base, power: base**power if abs(power) <= 128 else None,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "cdiv": lambda a, b: -(-a // b),
    "next_power_of_2": lambda n: 1 << (n - 1).bit_length(),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def term(op: str, *args: Expr) -> Expr:
    """Build a term, folded to a number where its arguments are numbers."""
    for arg in args:
        if not isinstance(arg, (int, float)):
            return Term(op, args) if _is_small(args) else UNKNOWN
    value = _apply(op, args)
    return UNKNOWN if value is None else value


def _is_small(args: tuple[Expr, ...]) -> bool:
    """Terms share their parts, so a chain of assignments could otherwise build an exponential tree."""
    pending = list(args)
    for _ in range(_MAX_PARTS):
        if not pending:
            return True
        part = pending.pop()
        if isinstance(part, Term):
            pending += part.args
    return False


def _apply(op: str, args: Any) -> int | float | None:
    try:
        value = OPERATIONS[op](*args)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
        return None
    return value if isinstance(value, (int, float)) and abs(value) < _LARGEST else None


def _value(expr: Expr, values: Mapping[str, int | float | None]) -> int | float | None:
    if isinstance(expr, str):
        return values.get(expr)
    if isinstance(expr, Term):
        args = [_value(arg, values) for arg in expr.args]
        return None if None in args else _apply(expr.op, args)
    return expr


def evaluate(expr: Expr, values: Mapping[str, int | float | None]) -> int | None:
    """The whole number that `expr` comes to, or None if that is not known."""
    value = _value(expr, values)
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return None if value is None else int(value)


def symbols(expr: Expr) -> frozenset[str]:
    if isinstance(expr, Term):
        return frozenset().union(*map(symbols, expr.args))
    return frozenset((expr,) if isinstance(expr, str) else ())


def render(expr: Expr, binding: int = 0) -> str:
    if not isinstance(expr, Term):
        return str(expr)
    if strength := _INFIX.get(expr.op):
        text = f"{render(expr.args[0], strength)} {expr.op} {render(expr.args[1], strength + 1)}"
        return f"({text})" if strength < binding else text
    return f"{expr.op}({', '.join(map(render, expr.args))})" if expr.args else "?"
