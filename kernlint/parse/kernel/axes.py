"""Recognises the index variables and bounds masks of a generated kernel, by Inductor's names for them."""

from __future__ import annotations

import re
from typing import Any

from kernlint.model.expr import UNKNOWN, Expr, Term, symbols, term
from kernlint.model.kernel import IndexVariable
from kernlint.parse.kernel.values import NO_VARIABLES, SsaValue, expr_of

# `xindex` runs over an axis, `x1` is a component of it, and `xmask` keeps it in bounds.
AXIS_NAME = re.compile(r"([xyz]|z\d_|r\d_|r)(index|mask|\d+)")
# A nested reduction also goes through an axis in coarser steps. The mask of such an index gives its length.
_COARSE_MASK = re.compile(r"([a-z]+\d*_([xyz]|r\d_)index)_mask")


def as_axis_value(
    name: str, value: SsaValue, names: dict[str, Any], variables: dict[str, IndexVariable]
) -> SsaValue | None:
    """`value` as what its name says that it is, noted in `variables`. None for any other name."""
    if coarse := _COARSE_MASK.fullmatch(name):
        index, axis = coarse.groups()
        if isinstance(value.expr, Term) and value.expr.op == "<" and isinstance(names.get(index), SsaValue):
            length = value.expr.args[1]
            step = term("//", expr_of(names.get(f"{axis}numel")), length)
            names[index] = _declare(IndexVariable(index, axis, step, length), names[index], variables)
        return value._replace(variables=NO_VARIABLES, is_bounds_mask=True)
    if (match := AXIS_NAME.fullmatch(name)) is None:
        return None
    axis, role = match.groups()
    if role == "mask":
        return value._replace(variables=NO_VARIABLES, is_bounds_mask=True)
    if role == "index" and value.expr in variables:
        return value
    whole = IndexVariable(f"{axis}index", axis, 1, expr_of(names.get(f"{axis}numel")))
    if role == "index":
        return _declare(whole, value, variables)
    coarser = (variables[each] for each in value.variables if each.endswith(f"_{axis}index"))
    component = _component(value.expr, next(coarser, whole))
    return _declare(IndexVariable(name, axis, *component), value, variables)


def _declare(variable: IndexVariable, value: SsaValue, variables: dict[str, IndexVariable]) -> SsaValue:
    variables[variable.name] = variable
    return value._replace(expr=variable.name, variables=frozenset((variable.name,)))


def _component(expr: Expr, index: IndexVariable) -> tuple[Expr, Expr]:
    """The divisor and extent of `index // divisor % extent`, where either operation may be missing."""
    extent = None
    if isinstance(expr, Term) and expr.op == "%":
        expr, extent = expr.args
    divisor: Expr = 1
    if isinstance(expr, Term) and expr.op == "//":
        expr, divisor = expr.args
    if expr != index.name or index.name in symbols(divisor):
        return UNKNOWN, UNKNOWN
    if extent is None:
        extent = index.extent if divisor == 1 else term("cdiv", index.extent, divisor)
    return divisor if index.divisor == 1 else term("*", divisor, index.divisor), extent
