"""What Triton can prove about the alignment of an access whose sizes are symbolic."""

from __future__ import annotations

import math

from kernlint.analysis.cost.access import VECTOR_BYTES
from kernlint.model.expr import Expr, Term, symbols
from kernlint.model.graph import Launch
from kernlint.model.kernel import Access, Kernel


def blocking_sizes(kernel: Kernel, launch: Launch | None, access: Access) -> dict[str, int]:
    """The unproven sizes in an access's row length and strides, each with the alignment that it leaves."""
    if launch is None or not launch.symbolic:
        return {}
    parts = _summands(access.index)
    steps = [
        variable.extent for variable in access.variables if variable.name in parts and variable.divisor == 1
    ]
    aligned = {p.name for p in kernel.parameters if p.divisible_by_16}
    unproven = launch.symbolic.keys() - aligned  # Triton is not told that these are multiples of 16
    found: dict[str, int] = {}
    for step in (*steps, *parts):
        multiple = math.gcd(_known_multiple(step, aligned), VECTOR_BYTES)
        for name in symbols(step) & unproven:
            found[name] = min(multiple, found.get(name, multiple))
    return found


def _summands(expr: Expr) -> list[Expr]:
    if isinstance(expr, Term) and expr.op in ("+", "-"):
        return [part for arg in expr.args for part in _summands(arg)]
    return [expr]


def _known_multiple(expr: Expr, aligned: set[str]) -> int:
    if isinstance(expr, str):
        return 16 if expr in aligned else 1
    if not isinstance(expr, Term):
        return abs(int(expr))
    parts = [_known_multiple(arg, aligned) for arg in expr.args]
    return math.prod(parts) if expr.op == "*" else math.gcd(*parts) if expr.op in ("+", "-", "neg") else 1
