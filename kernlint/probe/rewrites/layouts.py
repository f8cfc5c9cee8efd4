"""Lets a result keep its new layout through the ops that work in any, and restores the old one after them."""

from __future__ import annotations

import functools
import heapq
import re

import torch
from torch.fx import Node

from . import nodes
from .editor import laid_out
from .nodes import example, op

_POINTWISE = frozenset(
    {"to", "dropout", "gelu", "silu", "mish", "elu", "selu", "relu6", "prelu", "leaky_relu", "softplus"}
    | {"hardswish", "hardsigmoid", "hardtanh", "masked_fill"}
)
_FOLLOWS_ITS_INPUT = re.compile(
    r"batch_norm|cat|pad|interpolate|sum|mean|permute|transpose|flatten|reshape|dropout\dd"
    r"|(adaptive_)?(max|avg)_pool\dd|conv(_transpose)?\dd"
)
_CARRIED = "kernlint_any_layout"  # in the `meta` of a node whose readers are ready for that
_HAS_ITS_OWN_LAYOUT = frozenset({"linear", "layer_norm", "contiguous"})


def is_pointwise(node: Node) -> bool:
    return nodes.is_tensor(node) and "out" not in node.kwargs and _is_pointwise_op(op(node))


@functools.cache
def _is_pointwise_op(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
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
    waiting = [made]
    while waiting:
        if _CARRIED not in (node := heapq.heappop(waiting)).meta:
            for reader in _carry(node):
                if _inherits(reader, node):
                    heapq.heappush(waiting, reader)
            node.meta[_CARRIED] = True


def _carry(node: Node) -> list[Node]:
    """The readers that get the node as it is. The others get it in its old layout."""
    readers, value = nodes.readers(node), example(node)
    free = [reader for reader in readers if _takes_any_layout(reader)]
    if value._version:  # it is written to, so all that shares its memory must go on doing so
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


def _takes_any_layout(reader: Node) -> bool:
    if reader.target is laid_out:
        return True
    name = op(reader)
    is_known = is_pointwise(reader) or name in _HAS_ITS_OWN_LAYOUT or _FOLLOWS_ITS_INPUT.fullmatch(name)
    return bool(is_known and nodes.is_tensor(reader) and "out" not in reader.kwargs)


def _inherits(reader: Node, node: Node) -> bool:
    """Whether its layout may now differ too."""
    if reader.target is laid_out or op(reader) in ("linear", "layer_norm"):
        return False
    others = [each for each in nodes.tensors_in(reader.all_input_nodes) if each is not example(node)]
    writes_another = any(example(reader) is each for each in others)
    return not writes_another
