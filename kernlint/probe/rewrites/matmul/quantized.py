"""A weight that is converted in full, only to be multiplied by a few rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .. import nodes, rates
from ..layouts import is_pointwise, swaps_last_dimensions
from ..nodes import example, hint, op, surely
from ..replacement import GraphCall, Replacement, graph_function
from . import nibbles
from .equations import Equation
from .few_rows import MOST_ROWS, few_rows_product
from .methods import finished
from .products import MatrixProduct

_CODES = torch.int8, torch.uint8  # float16 and bfloat16 hold each of their values
_NARROW = torch.float16, torch.bfloat16
_LEAST_GROUP = 16


@dataclass
class _Weight:
    """`(codes - zeros) * scales`, read from the product back to the codes."""

    codes: Node
    is_transposed: bool  # its columns are its last dimension
    # Each is a number or a tensor, with the shape that it has for every group.
    zeros: tuple[Any, list[int]] | None = None
    scales: tuple[Any, list[int]] | None = None


def match(product: MatrixProduct) -> Replacement | None:
    """For codes of eight or four bits. Inductor fuses any other scheme into a sum."""
    (batch, rows, inner, columns), equation = product.extents, Equation(product.equation)
    is_few_rows = surely(batch == 1) and surely(rows <= MOST_ROWS) and product.dtype in _NARROW
    is_matrix = example(product.right).ndim == 2 and len(equation.columns) == len(equation.inner) == 1
    if not (is_few_rows and is_matrix) or example(product.node).requires_grad:
        return None
    if not all(surely(size == hint(size)) for size in (inner, columns)) or hint(inner * columns) >= 2**31:
        return None
    weight, chain = _Weight(product.right, equation.right[1] == equation.columns[0]), []
    while example(weight.codes).dtype not in _CODES:
        chain.append(weight.codes)
        if len(nodes.readers(weight.codes)) > 1 or not _step_back(weight, hint(inner), hint(columns)):
            return None
    codes, halves = weight.codes, None
    views: list[Node] = []
    while nodes.is_reshape(codes) and not weight.is_transposed:
        codes, views = nodes.source(codes), [*views, codes]
    if op(codes) in nibbles.JOINS:  # Inductor is slow to write out a join of bytes
        if not (found := nibbles.read(codes)) or not _can_split(weight, found.run, hint(inner)):
            return None
        weight.codes, halves, chain = found.packed, (found.shifts, found.run), [*chain, *views, *found.steps]
    operands = product.equation, product.left, weight.codes, weight.is_transposed, weight.zeros, weight.scales
    options = halves, hint(columns), product.bias, product.alpha, product.beta, product.dtype
    call = GraphCall(dequantized_product, (*operands, *options))
    gain_us = rates.moving_us(2 * hint(inner * columns) * product.dtype.itemsize)
    return Replacement(product.node, call, "a quantized weight is converted as it is read", gain_us, chain)


def _can_split(weight: _Weight, run: int, inner: int) -> bool:
    """Whether each half of the bytes has groups of one size."""
    total = nodes.elements(example(weight.codes))
    sizes = [total // math.prod(each[1]) for each in (weight.zeros, weight.scales) if each]
    group = math.gcd(inner, *sizes)
    return not (weight.is_transposed or inner % (2 * run) or group % (2 * run) and run % group)


def _step_back(weight: _Weight, inner: int, columns: int) -> bool:
    node, name = weight.codes, op(weight.codes)
    if not name or not node.all_input_nodes or not nodes.is_tensor(source := nodes.source(node)):
        return False
    new, old, weight.codes = example(node), example(source), source
    if name == "to":
        is_exact = new.is_floating_point() and new.itemsize >= 2 or old.dtype in _CODES and new.itemsize >= 4
        return bool(is_exact and new.device == old.device)
    if nodes.is_reshape(node):
        return not weight.is_transposed
    if swaps_last_dimensions(node):
        is_whole = [hint(size) for size in new.shape] == [columns, inner][
            :: -1 if weight.is_transposed else 1
        ]
        weight.is_transposed = not weight.is_transposed
        return is_whole
    if name not in ("mul", "sub") or len(node.args) != 2 or node.kwargs:
        return False
    for codes, other in [node.args, node.args[::-1]][: 2 if name == "mul" else 1]:
        is_whole = nodes.is_tensor(codes) and nodes.surely_equal(example(codes).shape, new.shape)
        if is_whole and (shape := _shape_by_group(new, other, weight.is_transposed, inner)):
            weight.codes = codes
            if name == "mul" and not (weight.scales or weight.zeros) and new.is_floating_point():
                weight.scales = other, shape
                return True
            if name == "sub" and not weight.zeros:
                weight.zeros = other, shape
                return True
    return False


def _shape_by_group(weight: Any, other: Any, is_transposed: bool, inner: int) -> list[int] | None:
    """None unless `other` is the same within each group, and no group spans two columns."""
    if not weight.ndim or isinstance(other, Node) and not nodes.is_tensor(other):
        return None
    shape, dim = [hint(size) for size in weight.shape], -2 if is_transposed else -1
    given = [1, 1, *example(other).shape] if isinstance(other, Node) else [1, 1]
    is_group = shape[dim] == inner or inner % shape[dim] == 0 == shape[dim] % _LEAST_GROUP
    shape[dim] = 1
    return shape if is_group and surely(given[dim] == 1) else None


def conversion_us(operand: Node, dtype: Any) -> float:
    """Of writing out an operand that is widened, or cast by autocast, and of reading it back."""
    value = example(operand)
    if torch._inductor.config.freezing or value.dtype == dtype and not _is_widened(operand, dtype):
        return 0.0  # freezing converts a weight once
    return rates.moving_us(2 * nodes.elements(value) * dtype.itemsize)


def _is_widened(node: Node, dtype: Any, depth: int = 12) -> bool:
    if example(node).itemsize < dtype.itemsize or not example(node).is_floating_point():
        while nodes.is_reshape(node):
            node = nodes.source(node)
        return op(node) not in nibbles.JOINS
    is_moved = nodes.is_view(node) or nodes.is_reshape(node)
    inputs = [each for each in node.all_input_nodes if nodes.is_tensor(each)]
    if not (depth and inputs and (is_moved or is_pointwise(node))) or len(nodes.readers(node)) > 1:
        return False
    return _is_widened(max(inputs, key=lambda each: nodes.elements(example(each))), dtype, depth - 1)


@graph_function
def dequantized_product(
    text: str, left: Any, codes: Any, is_transposed: bool, zeros: Any, scales: Any,
    halves: Any, columns: int, bias: Any, alpha: float, beta: float, dtype: Any,
) -> Any:  # fmt: skip
    def by_group(value: Any, shape: list[int]) -> Any:
        if not isinstance(value, torch.Tensor) or not value.ndim:
            value = torch.ones((), dtype=torch.float32, device=codes.device) * value
        return value.expand(shape).reshape(columns, -1)

    equation, codes = Equation(text), codes.T if is_transposed else codes.reshape(columns, -1)
    inner = codes.shape[1] * (2 if halves else 1)
    right = codes.new_empty([columns, inner][:: 1 if equation.right[0] == equation.columns[0] else -1])
    rows = equation.matrices(left.to(dtype), right)[0].squeeze(0)
    zeros, scales, last = zeros and by_group(*zeros), by_group(*scales or (1, [columns, 1])), 1
    if zeros is None and scales.shape[1] == 1:
        scales, last = None, scales.T
    groups = math.lcm(*(hint(each.shape[1]) for each in (zeros, scales) if each is not None))

    def term(shift: int, run: int = 0, half: int = 0) -> Any:
        def own(values: Any, count: int) -> Any:
            """Of `count` values along a row, those for this half of the bytes."""
            each = values[..., None].expand(-1, -1, count // values.shape[1]).flatten(1)
            span = run * count // inner
            return each.unflatten(1, (-1, 2, span))[:, :, half].flatten(1) if span else each

        by_groups = (None if each is None else own(each, groups) for each in (zeros, scales))
        return few_rows_product(own(rows, inner), codes, *by_groups, shift).sum(0)

    terms = [term(shift, halves[1], half) for half, shift in enumerate(halves[0])] if halves else [term(-1)]
    return finished(equation.shaped(sum(terms) * last, left, right), bias, alpha, beta, dtype)
