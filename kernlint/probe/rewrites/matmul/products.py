"""Reads a linear layer, a matmul of any rank or an einsum as one kind of product."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..layouts import is_written
from ..nodes import arguments, example, hint, op, surely
from .equations import BROADCAST, Equation

_OPERANDS = {
    "linear": "input weight bias",
    "matmul": "input other",
    "linalg_matmul": "input other",
    "mm": "input mat2",
    "bmm": "input mat2",
    "mv": "input vec",
    "addmm": "input mat1 mat2",
    "baddbmm": "input batch1 batch2",
}
OPS = (*_OPERANDS, "einsum")
_EXPANSIONS = "expand", "expand_as", "broadcast_to", "repeat"
_TYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


@dataclass(frozen=True)
class MatrixProduct:
    """`alpha * einsum(equation, left, right) + beta * bias`"""

    node: Node
    equation: str
    left: Node
    right: Node
    bias: Node | None
    alpha: Any
    beta: Any
    repeats: int  # how often the library goes over an operand that a whole batch shares

    @property
    def dtype(self) -> Any:
        return example(self.node).dtype

    @property
    def extents(self) -> list[Any]:
        return Equation(self.equation).extents(example(self.left), example(self.right))

    def is_trained(self, operand: Node) -> bool:
        return bool(example(self.node).requires_grad and example(operand).requires_grad)


def read(node: Node) -> MatrixProduct | None:
    if example(node).dtype not in _TYPES or not set(node.kwargs).isdisjoint({"out", "out_dtype"}):
        return None
    if not (found := _einsum(node) if op(node) == "einsum" else _matmul(node)):
        return None
    left, right, bias, labels = found
    alpha, beta = node.kwargs.get("alpha", 1), node.kwargs.get("beta", 1)
    if not all(isinstance(factor, (int, float)) for factor in (alpha, beta)) or not alpha:
        return None
    if not beta and example(bias).requires_grad:
        return None  # it gets a gradient of zeros
    if not all(nodes.elements(example(each)) for each in (left, right)):
        return None
    sources = (left, right) if op(node) == "einsum" else (_unexpanded(left, right), _unexpanded(right, left))
    is_expanded = sources != (left, right)
    first, second = example(sources)
    if not (equation := _equation(first, second, *labels)):
        return None
    repeats = _repeats(node, Equation(equation), first, second, is_expanded)
    return MatrixProduct(node, equation, *sources, bias if beta else None, alpha, beta, repeats)


def _matmul(node: Node) -> tuple[Node, Node, Any, list[str]] | None:
    name = op(node)
    given = arguments(node, _OPERANDS[name])
    operands = [getattr(given, each) for each in _OPERANDS[name].split()]
    is_in_place = str(getattr(node.target, "__name__", node.target)).split(".")[0].endswith("mm_")
    if len(node.args) > len(operands) or is_in_place:
        return None
    if name in ("addmm", "baddbmm"):
        operands = [*operands[1:], operands[0]]
    left, right, bias = [*operands, None][:3]
    if not (nodes.is_tensor(left) and nodes.is_tensor(right)):
        return None
    ranks = example(left).ndim, example(right).ndim
    batch = string.ascii_uppercase[: max(max(ranks) - 2, 0)]
    rows, columns = "m" * (ranks[0] > 1), "n" * (ranks[1] > 1)
    second = f"{columns}k" if name == "linear" else f"k{columns}"
    labels = [f"{batch}{rows}k"[-ranks[0] :], f"{batch}{second}"[-ranks[1] :], batch + rows + columns]
    return left, right, bias, labels


def _einsum(node: Node) -> tuple[Node, Node, None, list[str]] | None:
    text, *operands = node.args
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = list(operands[0])
    if not isinstance(text, str) or len(operands) != 2:
        return None
    inputs, arrow, result = text.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spans = [example(each).ndim - len(term) + 3 for each, term in zip(operands, terms, strict=True)]
    widest = max((span for span, term in zip(spans, terms, strict=True) if "..." in term), default=0)
    dots = string.digits[:widest]
    if not arrow:
        result = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    labels = [term.replace("...", dots[widest - span :]) for span, term in zip(spans, terms, strict=True)]
    return operands[0], operands[1], None, [*labels, result.replace("...", dots)]


def _unexpanded(operand: Node, other: Node) -> Node:
    """What was expanded or repeated along a batch that the other operand has in full."""
    if op(operand) not in _EXPANSIONS or op(other) in _EXPANSIONS:
        return operand
    source, whole = example(nodes.source(operand)), example(operand)
    if whole.ndim != example(other).ndim or source.ndim < 2:
        return operand
    shape = [1] * (whole.ndim - source.ndim) + list(source.shape)
    grown = [at for at in range(whole.ndim) if not surely(shape[at] == whole.shape[at])]
    is_shared = all(
        at < whole.ndim - 2 and surely(shape[at] == 1) and surely(example(other).shape[at] == whole.shape[at])
        for at in grown
    )
    is_same = grown and is_shared and not is_written(operand) and not is_written(nodes.source(operand))
    return nodes.source(operand) if is_same else operand


def _equation(left: Any, right: Any, first: str, second: str, result: str) -> str | None:
    """None for a trace, or a sum over one operand alone."""
    first, second = first[len(first) - left.ndim :], second[len(second) - right.ndim :]
    sizes = dict(zip(first, left.shape, strict=True)), dict(zip(second, right.shape, strict=True))
    if (len(sizes[0]), len(sizes[1])) != (left.ndim, right.ndim):
        return None
    for label in sizes[0].keys() & sizes[1].keys():
        is_one = surely(sizes[0][label] == 1), surely(sizes[1][label] == 1)
        first = first.replace(label, BROADCAST) if is_one == (True, False) else first
        second = second.replace(label, BROADCAST) if is_one == (False, True) else second
    if (set(first) ^ set(second)) - set(result + BROADCAST):
        return None
    return f"{first},{second}->{result}"


def _repeats(node: Node, equation: Equation, left: Any, right: Any, is_expanded: bool) -> int:
    if op(node) == "einsum":
        return 1
    sizes, repeats = equation.sizes(left, right), 1
    for label in equation.rows + equation.columns:
        repeats *= hint(sizes[label]) if label.isupper() else 1
    if repeats == 1 or is_expanded or min(left.ndim, right.ndim) > 2:
        return repeats
    return 1 if (is_folded(left, right) if left.ndim > 2 else is_folded(right.mT, left)) else repeats


def is_folded(stack: Any, shared: Any) -> bool:
    """Whether torch makes one matrix of the stack, which it does if that is a view or saves a gradient."""
    dims = [dim for dim in range(stack.ndim - 1) if hint(stack.shape[dim]) > 1]
    return bool(shared.requires_grad) or all(
        hint(stack.stride(outer)) == hint(stack.stride(inner)) * hint(stack.shape[inner])
        for outer, inner in zip(dims, dims[1:], strict=False)
    )
