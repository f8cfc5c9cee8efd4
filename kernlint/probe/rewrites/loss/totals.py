"""Follows the loss of each row forward, through masks, sums and means, to the one number that it becomes."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import arguments, example, op, source
from ..replacement import graph_function
from .layer import written_shape


@graph_function
def negated(tensor: Any) -> Any:
    return -tensor


def following(node: Node) -> tuple[list[tuple[str, Any]] | None, list[Node]]:
    """The linear steps from it to a single number, and their nodes. None if they reach no such number."""
    steps: list[tuple[str, Any]] = []
    passed: list[Node] = []
    found: tuple[Any, list[Node]] = None if example(node).ndim else [], []
    while len(node.users) == 1 and nodes.is_tensor(user := next(iter(node.users))):
        new, old = example(user), example(node)
        is_alike = new.requires_grad == old.requires_grad and new.device == old.device
        if not is_alike or new.dtype == torch.float64 or (step := _steps(user, node)) is None:
            break
        steps, passed, node = steps + step, [*passed, user], user
        if not new.ndim:
            found = steps, passed
    return found


def drops_unit_dims(node: Node) -> bool:
    """As `x[..., 0]` does after a gather."""
    if op(node) != "getitem" or not nodes.is_tensor(node.args[0]) or nodes.tensors_in(node.args[1]):
        return False
    return nodes.surely(example(node).numel() == example(source(node)).numel())


def _steps(node: Node, values: Node) -> list[tuple[str, Any]] | None:
    name = op(node)
    if nodes.is_copy(node) or nodes.is_reshape(node) or drops_unit_dims(node):
        shape = written_shape(example(node).shape, node)
        return [("reshape", shape)] if source(node) is values and shape is not None else None
    if name in ("sum", "mean"):
        given, ndim = arguments(node, "input dim keepdim"), example(values).ndim
        dims = [given.dim] if isinstance(given.dim, int) else given.dim or range(ndim)
        is_plain = ndim and example(node).is_floating_point() and len(node.all_input_nodes) == 1
        return [(name, ([dim % ndim for dim in dims], bool(given.keepdim)))] if is_plain else None
    if node.kwargs or not nodes.surely_equal(example(node).shape, example(values).shape):
        return None
    if name == "neg":
        return [("mul", -1)]
    others = [each for each in node.args if each is not values]
    if len(others) != len(node.args) - 1 or not all(map(_is_constant, others)):
        return None
    if any(nodes.shares_memory(example(node), each) for each in nodes.tensors_in(others)):  # it writes there
        return None
    if name == "mul" or (name == "div" and node.args[0] is values):
        return [(name, others[0])]
    if name == "masked_fill" and others[1] == 0:
        return [("drop", others[0])]
    if name == "where" and others[1] == 0:
        return [("drop" if node.args[2] is values else "keep", others[0])]
    return None


def _is_constant(value: Any) -> bool:
    """To autograd."""
    if nodes.is_tensor(value):
        return not example(value).requires_grad and nodes.is_plain(example(value))
    return isinstance(example(value), (int, float, torch.SymInt))
