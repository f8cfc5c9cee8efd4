"""A weight that is converted in full, only to be multiplied by a few rows."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .. import nodes, rates
from ..layouts import is_pointwise
from ..nodes import example, op, surely
from ..replacement import Call, Replacement, graph_function
from .equations import Equation
from .few_rows import MOST_ROWS, few_rows_product
from .methods import finished
from .products import MatrixProduct, swaps_last_dimensions

_CODES = torch.int8, torch.uint8  # float16 and bfloat16 hold each of their values
_NARROW = torch.float16, torch.bfloat16


def match(product: MatrixProduct) -> Replacement | None:
    """Codes of one byte with a scale for each column. Inductor fuses any other scheme into a sum."""
    batch, rows, _, _ = product.extents
    equation = Equation(product.equation)
    if (
        example(product.node).requires_grad
        or product.dtype not in _NARROW
        or example(product.right).ndim != 2
    ):
        return None
    if not (
        surely(batch == 1) and surely(rows <= MOST_ROWS) and len(equation.columns) == len(equation.inner) == 1
    ):
        return None
    at, column_dim, scale, chain = product.right, equation.right.index(equation.columns[0]), None, []
    while example(at).dtype not in _CODES:
        chain.append(at)
        if op(at) == "mul" and scale is None and (parts := _scaled(at, column_dim)):
            at, scale = parts
        elif swaps_last_dimensions(at):
            at, column_dim = nodes.source(at), 1 - column_dim
        elif (
            op(at) == "to"
            and example(at).itemsize >= 2
            and example(at).device == example(nodes.source(at)).device
        ):
            if not example(at).is_floating_point():
                return None
            at = nodes.source(at)
        else:
            return None
    if any(len(nodes.readers(each)) > 1 for each in chain) or not surely(
        example(at).stride(1 - column_dim) == 1
    ):
        return None
    operands = product.equation, product.left, at, column_dim, scale, product.bias
    call = Call(dequantized_product, (*operands, product.alpha, product.beta, product.dtype))
    gain_us = rates.moving_us(2 * nodes.elements(example(at)) * product.dtype.itemsize)
    return Replacement(product.node, call, "a quantized weight is converted as it is read", gain_us, chain)


def _scaled(node: Node, column_dim: int) -> tuple[Node, Any] | None:
    if len(node.args) != 2 or not example(node).is_floating_point():
        return None
    for weight, scale in node.args, node.args[::-1]:
        if not (nodes.is_tensor(weight) and nodes.surely_equal(example(weight).shape, example(node).shape)):
            continue
        shape = [1, 1, *example(scale).shape][-2:] if nodes.is_tensor(scale) else [1, 1]
        if surely(shape[1 - column_dim] == 1):
            return weight, scale
    return None


def conversion_us(operand: Node, dtype: Any) -> float:
    """Of writing out an operand that is computed from a narrower one or cast by autocast, and reading it back."""
    value = example(operand)
    if value.dtype == dtype and not _is_widened(operand, dtype):
        return 0.0
    return rates.moving_us(2 * nodes.elements(value) * dtype.itemsize)


def _is_widened(node: Node, dtype: Any, depth: int = 12) -> bool:
    if not nodes.is_tensor(node):
        return False
    if example(node).itemsize < dtype.itemsize or not example(node).is_floating_point():
        return True
    is_fused = (
        is_pointwise(node) or nodes.is_view(node) or nodes.is_reshape(node) or op(node) in ("cat", "stack")
    )
    if not (depth and is_fused) or len(nodes.readers(node)) > 1:
        return False
    largest = max(
        filter(nodes.is_tensor, node.all_input_nodes), key=lambda each: nodes.elements(example(each))
    )
    return _is_widened(largest, dtype, depth - 1)


@graph_function
def dequantized_product(
    text: str,
    left: Any,
    codes: Any,
    column_dim: int,
    scale: Any,
    bias: Any,
    alpha: float,
    beta: float,
    dtype: Any,
) -> Any:
    equation = Equation(text)
    right = codes if equation.right.index(equation.columns[0]) == column_dim else codes.T
    rows, weight = equation.matrices(left.to(dtype), right)
    product = few_rows_product(rows[0], weight[0].T)
    if scale is not None:
        product = product * (scale.flatten() if isinstance(scale, torch.Tensor) and scale.ndim else scale)
    return finished(equation.shaped(product, left, right), bias, alpha, beta, dtype)
