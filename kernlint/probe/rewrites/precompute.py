"""`rewrite=precompute`: compute a slow function once where its result is broadcast.

Inductor inlines it into each reader. So a rotary embedding takes the same sines again for every head.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Node

from . import nodes, rates
from .layouts import is_pointwise
from .nodes import example, op
from .replacement import GraphCall, Matcher, Replacement, graph_function

_SLOW = ("sin", "cos", "tan", "log", "log2", "log1p", "tanh", "erf")
_A_US = 1e6  # evaluations of one of those, at about 30 instructions each
_LEAST_REPEATS = 4


def _match(node: Node) -> Replacement | None:
    result = example(node)
    # The barrier has no derivative, and an in-place form must go on writing its input.
    if result.requires_grad or len(node.args) != 1 or node.kwargs or result is example(node.args[0]):
        return None
    own = nodes.elements(result)
    larger = map(example, _broadcasts(node, own * _LEAST_REPEATS))
    repeats = sum(nodes.elements(each) for each in larger if each.device == result.device)
    gain_us = (repeats - own) / _A_US - rates.KERNEL_US - rates.moving_us(2 * own * result.itemsize)
    if not repeats:
        return None
    summary = f"{op(node)} is computed once, where it was repeated for each element that it is broadcast to"
    return Replacement(node, GraphCall(stored, (op(node), node.args[0], result.dtype)), summary, gain_us)


def _broadcasts(node: Node, least: int) -> list[Node]:
    """Of the nodes that Inductor would inline this one into, the nearest with that many elements."""
    found: list[Node] = []
    seen, waiting = {node}, [node]
    while waiting:
        for reader in set(nodes.readers(waiting.pop())) - seen:
            seen.add(reader)
            if is_pointwise(reader) or nodes.is_view(reader) or nodes.is_copy(reader) or op(reader) == "cat":
                (found if nodes.elements(example(reader)) >= least else waiting).append(reader)
    return found


@graph_function
def stored(name: str, tensor: Any, dtype: Any) -> Any:
    result = getattr(torch, name)(tensor.to(dtype))
    return force_stride_order(result, result.stride())


MATCHERS: dict[str, Matcher] = dict.fromkeys(_SLOW, _match)
