"""The floating-point operations of the library calls whose time arithmetic decides."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from kernlint.model.graph import Call, Tensor

# The position of each matmul's first operand.
_MATMULS = {
    "mm": 0,
    "bmm": 0,
    "_int_mm": 0,
    "_scaled_mm": 0,
    "mm_dtype": 0,
    "bmm_dtype": 0,
    "addmm": 1,
    "baddbmm": 1,
    "bias_addmm": 1,
}
# The position of `is_causal` in each attention op.
_CAUSAL_AT = {
    "_scaled_dot_product_flash_attention": 4,
    "_scaled_dot_product_efficient_attention": 6,
    "_scaled_dot_product_cudnn_attention": 6,
}


class Arithmetic(NamedTuple):
    operations: int
    dtype: str | None


def matmul_operands(call: Call) -> tuple[Tensor, Tensor] | None:
    first = _MATMULS.get(call.target.removeprefix("aten."))
    operands = () if first is None else call.args[first : first + 2]
    if len(operands) == 2 and all(isinstance(operand, Tensor) for operand in operands):
        return operands[0], operands[1]
    return None


def call_arithmetic(call: Call) -> Arithmetic | None:
    """None for any other call, or where a size is unknown."""
    name = call.target.removeprefix("aten.")
    if operands := matmul_operands(call):
        left, right = map(_shape, operands)
        return Arithmetic(2 * math.prod(left) * right[-1], operands[0].dtype) if left and right else None
    if name.removesuffix("_backward") in _CAUSAL_AT:
        return _attention(call, name)
    if name in ("convolution", "convolution_backward"):
        return _convolution(call, name)
    return None


def _shape(operand: Any) -> tuple[int, ...] | None:
    if not isinstance(operand, Tensor) or operand.shape is None or None in operand.shape:
        return None
    return tuple(size or 0 for size in operand.shape)


def _attention(call: Call, name: str) -> Arithmetic | None:
    backward = name.endswith("_backward")
    shapes = [_shape(arg) for arg in call.args[backward : backward + 2]]
    if len(shapes) < 2 or not shapes[0] or not shapes[1] or len(shapes[1]) < 2:
        return None
    flags = call.args[3:] if backward else call.args[_CAUSAL_AT[name] :][:1]
    causal = call.kwargs.get("is_causal") is True or any(flag is True for flag in flags)
    # Two matmuls forward and five backward, of which a causal mask skips half.
    operations = 2 * (5 if backward else 2) * math.prod(shapes[0]) * shapes[1][-2]
    return Arithmetic(operations // (2 if causal else 1), call.args[0].dtype)


def _convolution(call: Call, name: str) -> Arithmetic | None:
    if name == "convolution":
        tensors, passes, transposed = (*call.writes[:1], *call.args[:2]), 1, call.kwargs.get("transposed")
    else:
        wanted = call.args[-1] if call.args and isinstance(call.args[-1], tuple) else ()
        tensors, passes, transposed = (
            call.args[:3],
            sum(flag is True for flag in wanted[:2]),
            call.args[7:8] == (True,),
        )
    shapes = [shape for shape in map(_shape, tensors) if shape]
    if len(shapes) < 3:
        return None
    result, source, weight = shapes
    return Arithmetic(
        2 * passes * math.prod(source if transposed else result) * math.prod(weight[1:]), tensors[2].dtype
    )
