"""Rough instruction counts, for kernels that arithmetic limits and not memory."""

from __future__ import annotations

from kernlint.model.kernel import Op
from kernlint.rule import GraphAnalysis

# Of one evaluation in fp32, range reduction and special cases included. Anything else counts as one.
COSTLY = {
    **dict.fromkeys(("sin", "cos", "tan", "atan", "atan2", "asin", "acos"), 35),
    **dict.fromkeys(("pow", "lgamma", "erfinv"), 40),
    **dict.fromkeys(("erf", "erfc", "log", "log1p", "log2", "log10", "expm1", "sinh", "cosh"), 20),
    **dict.fromkeys(("tanh", "sigmoid"), 15),
    **dict.fromkeys(("exp", "sqrt", "sqrt_rn", "div_rn"), 8),
}
FREE = frozenset(
    ("arg", "const", "phi", "result", "expand", "broadcast_to", "reshape", "arange", "load", "store")
)


def instructions(op: Op) -> int:
    return 0 if op.opcode in FREE else COSTLY.get(op.opcode, 1)


def time_for_instructions(analysis: GraphAnalysis, count: float, double: bool = False) -> float:
    """A card's peak counts a fused multiply-add as two operations."""
    card = analysis.rates.card
    return count * 2e6 / ((card.fp64_flops if double else card.fp32_flops) or 1)
