"""Arithmetic that the Triton kernels share."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def tanh(x: tl.tensor, EXACT: tl.constexpr) -> Any:
    """Near zero the closed form is off by 1e-7. For float32's sake a continued fraction takes over there."""
    if EXACT:
        square, growth = x * x, tl.exp2(tl.minimum(x, 20.0, tl.PropagateNan.ALL) * (2 * LOG2_E))
        above = tl.where(square < 0.8, x * (945 + square * (105 + square)), growth - 1)
        result = above / tl.where(square < 0.8, 945 + square * (420 + 15 * square), growth + 1)
    else:
        result = 1 - 2 / (tl.exp2(x * (2 * LOG2_E)) + 1)
    return result
