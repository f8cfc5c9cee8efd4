"""Lets a result keep its new layout through the ops that work in any, and restores the old one after them."""

from __future__ import annotations

import functools
import heapq
import re
from typing import Any

import torch
from torch.fx import Graph, Node

from . import nodes
from .editor import laid_out
from .nodes import example, op
from .replacement import CACHEABLE

_POINTWISE = frozenset(
    {"to", "dropout", "gelu", "silu", "mish", "elu", "selu", "relu6", "prelu", "leaky_relu", "softplus"}
    | {"hardswish", "hardsigmoid", "hardtanh", "masked_fill"}
)
_FOLLOWS_ITS_INPUT = re.compile(
    r"batch_norm|cat|pad|interpolate|sum|mean|permute|transpose|flatten|reshape|dropout\dd"
    r"|(adaptive_)?(max|avg)_pool\dd|conv(_transpose)?\dd"
)
_TRANSPOSES = frozenset({"t", "transpose", "permute", "getattr", "numpy_T", "mT"})
_CARRIED = "kernlint_any_layout"  # in the `meta` of a node whose readers are ready for that
_HAS_ITS_OWN_LAYOUT = frozenset({"linear", "layer_norm", "contiguous"})


def is_pointwise(node: Node) -> bool:
    return nodes.is_tensor(node) and "out" not in node.kwargs and _is_pointwise_op(op(node))


@functools.cache
def _is_pointwise_op(name: str) -> bool:
    packet: Any = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if hasattr(packet, "overloads") else []
    return name in _POINTWISE or any(torch.Tag.pointwise in each.tags for each in overloads)


def keep_layout(made: Node) -> None:
    """A `finish`. Inductor stores what the backward pass needs in the layout that it has in this graph."""
    restored = [user for user in made.users if user.target is laid_out]
    if not restored:
        return
    made.meta["example_value"] = example(restored[0])  # like those after it, it tells of the old layout
    restored[0].replace_all_uses_with(made)
    made.graph.erase_node(restored[0])
    waiting, lent = [made], _lent(made.graph)
    while waiting:
        if _CARRIED not in (node := heapq.heappop(waiting)).meta:
            for reader in _carry(node, lent):
                if _inherits(reader, node):
                    heapq.heappush(waiting, reader)
            node.meta[_CARRIED] = True


def has_any_layout(node: Node) -> bool:
    return _CARRIED in node.meta


def is_written(node: Node) -> bool:
    """Whether anything in the graph may write to its memory."""
    return _is_written(example(node), _lent(node.graph))


def _is_written(value: Any, lent: list[Any]) -> bool:
    return bool(value._version) or any(nodes.shares_memory(value, each) for each in lent)


def _lent(graph: Graph) -> list[Any]:
    """What is given to a user's kernel or the like, whose writes leave no trace."""
    opaque = [
        node
        for node in graph.nodes
        if node.op == "call_function" and not op(node) and not _is_graph_function(node.target)
    ]
    return nodes.tensors_in([node.all_input_nodes for node in opaque])


def _is_graph_function(target: Any) -> bool:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}" in CACHEABLE


def _carry(node: Node, lent: list[Any]) -> list[Node]:
    """The readers that get the node as it is. The others get it in its old layout."""
    readers, value = nodes.readers(node), example(node)
    free = [reader for reader in readers if _takes_any_layout(reader, lent)]
    if _is_written(value, lent):  # all that shares its memory must go on doing so
        aliases = [reader for reader in free if nodes.shares_memory(example(reader), value)]
        is_chain = not aliases or aliases == [max(readers)] and is_pointwise(aliases[0])
        free = free if is_chain and len(free) == len(readers) else []
    if bound := [reader for reader in readers if reader not in free and reader.target is not laid_out]:
        order = sorted(range(value.ndim), key=lambda dim: -nodes.hint(value.stride(dim)))
        with node.graph.inserting_after(node):
            restored = node.graph.call_function(laid_out, (node, order))
        restored.meta = dict(node.meta)
        for reader in bound:
            reader.replace_input_with(node, restored)
    return free


def _takes_any_layout(reader: Node, lent: list[Any]) -> bool:
    if reader.target is laid_out:
        return True
    name = op(reader)
    is_known = is_pointwise(reader) or name in _HAS_ITS_OWN_LAYOUT or _FOLLOWS_ITS_INPUT.fullmatch(name)
    if not is_known or not nodes.is_tensor(reader) or "out" in reader.kwargs:
        return False
    may_become_a_view = name in ("reshape", "flatten", "contiguous") or "memory_format" in reader.kwargs
    return not (may_become_a_view and _is_written(example(reader), lent))


def _inherits(reader: Node, node: Node) -> bool:
    """Whether its layout may now differ too."""
    if reader.target is laid_out or op(reader) in ("linear", "layer_norm"):
        return False
    others = [each for each in nodes.tensors_in(reader.all_input_nodes) if each is not example(node)]
    writes_another = any(example(reader) is each for each in others)
    return not writes_another


def swaps_last_dimensions(node: Node) -> bool:
    if op(node) not in _TRANSPOSES or not nodes.is_view(node):
        return False
    new, old = example(node).stride(), example(nodes.source(node)).stride()
    is_unambiguous = len({nodes.hint(stride) for stride in old}) == len(old) > 1
    return is_unambiguous and nodes.surely_equal(new, (*old[:-2], old[-1], old[-2]))
