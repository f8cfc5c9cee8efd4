"""Follows logits back to the output layer that made them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import arguments, example, op, source, surely
from ..replacement import LeftAlone

_PERMUTES = frozenset({"transpose", "permute", "t", "movedim", "moveaxis", "T", "numpy_T", "mT"})


@dataclass
class LogitsPath:
    """From a tensor with classes along `axis`, back to `node`."""

    node: Node
    axis: int
    passed: list[Node] = field(default_factory=list)
    rows: list[tuple[str, Any]] = field(default_factory=list)  # for `select_rows`
    classes: Any = None  # how many are kept, if the last are sliced off

    def __post_init__(self) -> None:
        self.axis %= example(self.node).ndim

    def step(self, to: Node, axis: int | None = None) -> None:
        self.passed.append(self.node)
        self.node, self.axis = to, self.axis if axis is None else axis

    def pass_views(self, slices_classes: bool) -> None:
        while self._pass_view(self.node, slices_classes):
            pass

    def _pass_view(self, node: Node, slices_classes: bool) -> bool:
        if nodes.is_copy(node):
            self.step(source(node))
            return True
        if nodes.is_reshape(node):
            return self._pass_reshape(node)
        if (order := _permutation(node)) is not None:
            axis = order[self.axis]
            rows = [dim - (dim > axis) for dim in order if dim != axis]
            self.rows[:0] = [("permute", rows)] * (rows != sorted(rows))
            self.step(source(node), axis)
            return True
        return op(node) in ("getitem", "narrow") and self._pass_index(node, slices_classes)

    def _pass_reshape(self, node: Node) -> bool:
        new, old = example(node).shape, example(source(node)).shape
        after = math.prod(new[self.axis + 1 :])
        for axis, size in enumerate(old):
            if surely(size == new[self.axis]) and surely(math.prod(old[axis + 1 :]) == after):
                break
        else:
            return False
        shape = [*new[: self.axis], *new[self.axis + 1 :]]
        is_same = nodes.surely_equal(shape, [*old[:axis], *old[axis + 1 :]])
        if self.rows and self.rows[0][0] != "reshape" and not is_same:  # else only the rows' order matters
            if (written := written_shape(shape, node)) is None:
                return False
            self.rows.insert(0, ("reshape", written))
        self.step(source(node), axis)
        return True

    def _pass_index(self, node: Node, slices_classes: bool) -> bool:
        if not nodes.is_tensor(node.args[0]) or (index := _full_index(node)) is None:
            return False
        at = [at for at, each in enumerate(index) if each is None or isinstance(each, slice)][self.axis]
        if (kept := index[at]) is None or kept.start not in (None, 0) or kept.step not in (None, 1):
            return False
        if kept.stop is not None:
            if not slices_classes or self.classes is not None:
                return False
            self.classes = kept.stop
        self.rows.insert(0, ("index", [*index[:at], *index[at + 1 :], Ellipsis]))
        self.step(source(node), sum(each is not None for each in index[:at]))
        return True


@dataclass(frozen=True)
class OutputLayer:
    hidden: Node
    weight: Node
    bias: Node | None
    transposed: bool  # the weight has a column for each class
    dtype: Any  # of the product's operands, after autocast
    bias_dtype: Any  # wider, where the program adds the bias itself
    scale: float
    cap: float
    factors: list[tuple[str, Node]]  # further products and quotients, by numbers that may change
    path: LogitsPath  # which ends at the product


def output_layer(path: LogitsPath) -> OutputLayer | None:
    """None unless a product of a hidden state and a matrix made the logits."""
    scale, cap, bias, obstacle = 1.0, 0.0, None, None
    factors: list[tuple[str, Node]] = []
    while True:
        path.pass_views(slices_classes=bias is None)
        node = path.node
        if found := _product(node, path.axis):
            break
        if bias is None and (scaled := _scaled(node)):
            if isinstance(scaled[1], Node):
                factors.append((op(node), scaled[1]))  # as the float: torch fixes one that no op takes
            else:
                scale *= scaled[1] if op(node) == "mul" else 1 / scaled[1]
            path.step(scaled[0])
        elif bias is None and op(node) == "tanh" and not cap and not factors:
            scale, cap = 1.0, scale
            path.step(source(node))
        elif bias is None and (biased := _biased(node, path.axis)):
            bias = biased[1]
            path.step(biased[0])
        elif same := [each for each in node.all_input_nodes if op(node) and _same_shape(each, node)]:
            obstacle = obstacle or op(node)
            path.step(same[0])
        else:
            return None
    hidden, weight, own_bias, transposed = found
    if obstacle or (bias and own_bias):
        raise LeftAlone(f"the logits pass through {obstacle or 'add'} on their way to the loss")
    if own_bias and not _is_row(own_bias, node):
        raise LeftAlone("the bias is not one number for each class")
    if not (0 < scale < math.inf and 0 <= cap < math.inf):
        raise LeftAlone("the logits' scale is not a positive number")
    dtype = example(node).dtype
    if factors and dtype == torch.float16:
        raise LeftAlone("the logits' scale may change, and float16 may not hold the scaled hidden state")
    bias_dtype = torch.promote_types(dtype, example(bias).dtype) if bias else dtype
    if bias_dtype != dtype and example(bias).requires_grad:
        raise LeftAlone("the bias's gradient is summed in a wider type than the product has")
    return OutputLayer(
        hidden, weight, bias or own_bias, transposed, dtype, bias_dtype, scale, cap, factors, path
    )


def written_shape(shape: Any, node: Node) -> list[Any] | None:
    """The sizes as a graph can hold them: numbers, earlier nodes, and at most one -1."""
    written = [size if isinstance(size, int) else _size_node(size, node) for size in shape]
    return written if written.count(-1) <= 1 else None


def _size_node(size: Any, before: Node) -> Any:
    for node in before.graph.nodes:
        if node is before:
            break
        if isinstance(example(node), torch.SymInt) and surely(example(node) == size):
            return node
    return -1


def _same_shape(first: Any, second: Node) -> bool:
    return nodes.is_tensor(first) and nodes.surely_equal(example(first).shape, example(second).shape)


def _permutation(node: Node) -> list[int] | None:
    name = node.args[1] if op(node) == "getattr" else op(node)
    if name not in _PERMUTES or len(node.all_input_nodes) != 1:
        return None
    # Each dimension of a tensor with no memory is told by its size.
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        marked = torch.empty([dim + 2 for dim in range(example(node).ndim)], device="meta")
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda _: marked)
        return [size - 2 for size in nodes.call(node, args, kwargs).shape]


def _full_index(node: Node) -> list[Any] | None:
    """With an entry for each dimension. None if it holds a tensor or a list."""
    ndim = example(source(node)).ndim
    if op(node) == "narrow":
        given = arguments(node, "input dim start length")
        if not (isinstance(given.start, int) and isinstance(given.length, int) and given.start >= 0):
            return None
        index = [slice(None)] * (given.dim % ndim) + [slice(given.start, given.start + given.length)]
    else:
        index = list(node.args[1]) if isinstance(node.args[1], tuple) else [node.args[1]]
    if any(nodes.tensors_in(each) or isinstance(each, (list, tuple, bool)) for each in index):
        return None
    at = index.index(Ellipsis) if Ellipsis in index else len(index)
    used = sum(each is not None and each is not Ellipsis for each in index)
    return [*index[:at], *[slice(None)] * (ndim - used), *index[at + 1 :]]


def _product(node: Node, axis: int) -> tuple[Node, Node, Node | None, bool] | None:
    if axis != example(node).ndim - 1:
        return None
    found: Any
    if op(node) == "linear":
        given = arguments(node, "input weight bias")
        found = given.input, given.weight, given.bias, False
    elif op(node) in ("matmul", "mm") and len(node.args) == 2 and not node.kwargs:
        found = *node.args, None, True
    elif op(node) == "addmm" and len(node.args) == 3 and not node.kwargs:
        found = *node.args[1:], node.args[0], True
    elif op(node) == "einsum" and len(node.args) == 3 and (transposed := _einsum(node.args[0])) is not None:
        found = *node.args[1:], None, transposed
    else:
        return None
    return found if example(found[1]).ndim == 2 and example(found[0]).ndim > 1 else None


def _einsum(equation: Any) -> bool | None:
    """Whether the weight is transposed, if it is a plain product."""
    operands, _, result = str(equation).replace(" ", "").partition("->")
    hidden, _, weight = operands.partition(",")
    letters = (hidden + result[-1:]).replace(".", "")
    if not result or hidden[:-1] != result[:-1] or len(set(letters)) != len(letters):
        return None
    return {result[-1] + hidden[-1]: False, hidden[-1] + result[-1]: True}.get(weight)


def _scaled(node: Node) -> tuple[Node, Any] | None:
    if op(node) not in ("mul", "div") or len(node.args) != 2 or node.kwargs:
        return None
    values, factor = node.args if nodes.is_tensor(node.args[0]) or op(node) == "div" else node.args[::-1]
    is_number = is_float_input(factor) or (isinstance(factor, (int, float)) and factor)
    return (values, factor) if is_number and nodes.is_tensor(values) else None


def is_float_input(node: Any) -> bool:
    """A float that Dynamo has not fixed enters the graph as a tensor on the CPU."""
    is_item = op(node) == "item" and isinstance(example(node), torch.SymFloat)
    return is_item and source(node).op == "placeholder" and example(source(node)).is_cpu


def _biased(node: Node, axis: int) -> tuple[Node, Node] | None:
    if op(node) == "add" and len(node.args) == 2 and not node.kwargs and axis == example(node).ndim - 1:
        for values, bias in node.args, node.args[::-1]:
            if _same_shape(values, node) and _is_row(bias, node):
                return values, bias
    return None


def _is_row(bias: Any, logits: Node) -> bool:
    if not nodes.is_tensor(bias):
        return False
    shape = example(bias).shape
    return nodes.surely_equal(shape, [*[1] * (len(shape) - 1), example(logits).shape[-1]])
