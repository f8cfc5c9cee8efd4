"""The slow forms of a product, and what each would gain."""

from __future__ import annotations

import math
from typing import Any

from torch.fx import Node

from .. import nodes, rates
from ..choice import best
from ..layouts import is_pointwise, swaps_last_dimensions
from ..nodes import example, hint, op, surely
from ..replacement import GraphCall, Replacement
from . import costs, products, quantized
from .equations import Equation
from .methods import multiplied
from .products import MatrixProduct


def match(node: Node) -> Replacement | None:
    if not (product := products.read(node)):
        return None
    others = _thin, _folded, _padded, _biased
    new = best(quantized.match(product)) or best(*(form(product) for form in others))
    return new if new and _is_needed(node) else None


def _is_needed(node: Node) -> bool:
    """One that another rewrite has absorbed stays in the graph while its shape is read."""
    waiting, seen = [node], {node}
    while waiting:
        for reader in set(nodes.readers(waiting.pop())) - seen:
            if not nodes.is_tensor(reader) or example(reader)._version:
                return True
            seen.add(reader)
            waiting.append(reader)
    return False


def _replacement(product: MatrixProduct, method: str, summary: str, gain_us: float) -> Replacement:
    operands = product.equation, product.left, product.right, product.bias
    call = GraphCall(multiplied, (method, *operands, product.alpha, product.beta, product.dtype))
    return Replacement(product.node, call, summary, gain_us)


def _passes(product: MatrixProduct) -> list[list[Any]]:
    """The extents of the product, and of those in its backward pass."""
    batch, rows, inner, columns = product.extents
    return [
        product.extents,
        *[[batch, rows, columns, inner]] * product.is_trained(product.left),
        *[[batch, inner, rows, columns]] * product.is_trained(product.right),
    ]


def _describe(product: MatrixProduct) -> str:
    _, rows, inner, columns = map(hint, product.extents)
    return f"a product of {rows}x{inner} by {inner}x{columns}"


def _thin(product: MatrixProduct) -> Replacement | None:
    passes, dtype = _passes(product), product.dtype
    methods = [costs.method_for(each, dtype) for each in passes]
    if set(methods) == {"library"} or _is_fused_already(product):
        return None
    if product.alpha != 1 and methods[0] != "sum":
        return None  # float16 could overflow before it is scaled
    gain_us = sum(costs.library_us(each, dtype) - costs.method_us(each, dtype) for each in passes)
    if set(methods) == {"sum"}:
        gain_us += sum(quantized.conversion_us(each, dtype) for each in (product.left, product.right))
    if gain_us <= 0:
        return None
    how = "runs in a kernel for small matrices" if "tiles" in methods else "became a multiply and sum"
    method = "gram" if _is_gram(product) else "thin"
    return _replacement(product, method, f"{_describe(product)} {how}", gain_us - rates.KERNEL_US)


def _is_gram(product: MatrixProduct) -> bool:
    """Whether the right operand is the left one, with its columns in place of the rows."""
    equation, left, right = Equation(product.equation), product.left, product.right
    if len(equation.rows) != 1 or len(equation.columns) != 1:
        return False
    labels = equation.right.replace(equation.columns[0], equation.rows[0])
    if right is left:
        return labels == equation.left
    is_transposed = swaps_last_dimensions(right) and nodes.source(right) is left
    is_differentiated = example(right).requires_grad == example(left).requires_grad
    return is_transposed and is_differentiated and labels[:-2] + labels[:-3:-1] == equation.left


def _is_fused_already(product: MatrixProduct) -> bool:
    """Inductor makes a multiplication of a batch of outer products."""
    return surely(product.extents[2] == 1) and example(product.node).ndim > 2 and len(_passes(product)) == 1


def _folded(product: MatrixProduct) -> Replacement | None:
    if product.repeats == 1:
        return None
    batch, rows, inner, columns = map(hint, product.extents)
    shared = product.right
    equation = Equation(product.equation)
    sizes = equation.sizes(example(product.left), example(product.right))
    if not any(label.isupper() and hint(sizes[label]) > 1 for label in equation.rows):
        rows, columns, shared = columns, rows, product.left
    if (few := rows // product.repeats) > 32 or not few:
        return None
    gain_us = batch * costs.folding_gain_us(product.repeats, few, inner, columns, product.dtype)
    if product.is_trained(shared):  # its gradient was written once for each repeat
        gain_us += rates.moving_us(2 * product.repeats * batch * inner * columns * product.dtype.itemsize)
    summary = f"{product.repeats} products of {few} rows with one matrix became one product"
    return _replacement(product, "library", summary, gain_us)


def _padded(product: MatrixProduct) -> Replacement | None:
    extents, dtype = product.extents, product.dtype
    batch, rows, inner, columns = map(hint, extents)
    if not costs.is_unaligned(extents, dtype) or min(rows, inner, columns) == 1 or product.repeats > 1:
        return None
    more_inner, more_columns = (costs.padding_for(size, dtype) for size in extents[2:])
    copied = inner * columns + rows * inner * bool(more_inner) + rows * columns * bool(more_columns) / 2
    copies_us = rates.moving_us(2 * batch * copied * dtype.itemsize) + 2 * rates.KERNEL_US
    passes = len(_passes(product))
    if costs.arithmetic_us(extents, dtype) > costs.memory_us(extents, dtype) / 2:
        gain_us = (passes - 1) * copies_us / 2 - 2 * rates.KERNEL_US  # Inductor pads these, anew in each pass
    else:
        padded = [batch, rows, inner + more_inner, columns + more_columns]
        gain_us = passes * (costs.library_us(extents, dtype) - costs.ideal_us(padded, dtype))
        gain_us -= copies_us * (1 if passes == 1 else 1.5)
    return _replacement(product, "padded", f"{_describe(product)} is padded to aligned sizes", gain_us)


def _biased(product: MatrixProduct) -> Replacement | None:
    result = example(product.node)
    if op(product.node) != "baddbmm" or not product.bias or not _is_read_by_fused_code(product.node):
        return None
    bias = example(product.bias)
    stored = math.prod(
        hint(size) for size, stride in zip(bias.shape, bias.stride(), strict=True) if hint(stride)
    )
    if stored == nodes.elements(result):
        return None
    gain_us = rates.moving_us(2 * nodes.elements(result) * result.itemsize)
    return _replacement(product, "library", "the bias of baddbmm is added by the next kernel", gain_us)


def _is_read_by_fused_code(node: Node) -> bool:
    def fuses(reader: Node) -> bool:
        if nodes.is_view(reader) or op(reader) in ("chunk", "split", "getitem"):
            return _is_read_by_fused_code(reader)
        return is_pointwise(reader) or op(reader) in (
            "softmax",
            "log_softmax",
            "layer_norm",
            "sum",
            "mean",
            "glu",
        )

    return all(map(fuses, nodes.readers(node)))
