"""Looks through the copies that a program makes of its keys, values and masks."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import arguments, example, op, source

_EXPANDS = ("expand", "expand_as", "broadcast_to")


def unexpanded(node: Node, at: Node) -> Node:
    """The smallest tensor that broadcasts to this one."""
    while (op(node) in _EXPANDS or _is_exact_copy(node) or _is_whole_view(node)) and _stays(node, at):
        node = source(node)
    return node


def unrepeated(node: Node, order: tuple[int, ...], at: Node) -> tuple[Node, int | None, list[int]] | None:
    """Where the heads of `node.permute(order)` were repeated: from which tensor, without which dimension of
    size 1, and in what order of the rest."""
    dims = list(order)
    while nodes.is_tensor(node) and node.all_input_nodes and _stays(node, at):
        before, heads = source(node), dims[1]
        if op(node) == "repeat_interleave":
            given = arguments(node, "input repeats dim")
            is_of_heads = given.dim in (heads, heads - 4) and not nodes.is_tensor(given.repeats)
            return (before, None, dims) if is_of_heads else None
        if nodes.is_reshape(node) and op(before) in _EXPANDS and _stays(before, at):
            joined, wide, narrow = (list(example(each).shape) for each in (node, before, source(before)))
            if len(narrow) == 5 and nodes.surely_equal(narrow, [*wide[: heads + 1], 1, *wide[heads + 2 :]]):
                wide[heads : heads + 2] = [wide[heads] * wide[heads + 1]]
                return (source(before), heads + 1, dims) if nodes.surely_equal(wide, joined) else None
        if permutation := _permutation(node):
            dims = [permutation[dim] for dim in dims]
        elif not (nodes.is_copy(node) and example(node).dtype in (example(before).dtype, example(at).dtype)):
            return None
        node = before
    return None


def _permutation(node: Node) -> list[int] | None:
    dims = list(range(4))
    if op(node) == "permute":
        given: Any = node.kwargs.get("dims", node.args[1:])
        return [dims[dim] for dim in (given[0] if isinstance(given[0], (list, tuple)) else given)]
    if op(node) == "transpose" and len(node.args) == 3:
        _, first, second = node.args
    elif op(node) == "mT" or (op(node) == "getattr" and node.args[1] == "mT"):
        first, second = -1, -2
    else:
        return None
    dims[first], dims[second] = dims[second], dims[first]
    return dims


def _is_exact_copy(node: Node) -> bool:
    if not nodes.is_copy(node):
        return False
    new, old = example(node).dtype, example(source(node)).dtype
    return bool(torch.promote_types(new, old) == new)


def _is_whole_view(node: Node) -> bool:
    """Such as a slice up to the full length, which each layer takes anew."""
    if op(node) != "getitem" or not nodes.is_view(node):
        return False
    new, old = example(node), example(source(node))
    return nodes.surely_equal((*new.shape, *new.stride()), (*old.shape, *old.stride()))


def _stays(node: Node, at: Node) -> bool:
    """Whether the node and its source still agree when `at` runs, in their values and in their gradients."""
    tensors = nodes.tensors_in([node, source(node)])
    if len({tensor.requires_grad for tensor in tensors}) > 1:
        return False
    return not any(nodes.may_write(later, tensor) for later in nodes.between(node, at) for tensor in tensors)
