"""`rewrite=recompute`: do not save the product of a gated activation for the backward pass.

The kernel that makes its two factors' gradients reads both anyway, so writing it again costs one store.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from . import nodes, rates
from .nodes import arguments, example, hint, op
from .replacement import GraphCall, LeftAlone, Matcher, Replacement, graph_function

_ACTIVATIONS = ("silu", "gelu", "relu", "sigmoid")
_MOST_SLOWER = 0.015  # as a share of the time of the three layers around it


def _match(node: Node) -> Replacement | None:
    factors, result = node.args, example(node)
    if len(factors) != 2 or not any(op(each) in _ACTIVATIONS for each in factors):
        return None
    values = example(factors)
    if not all(nodes.is_tensor(each) and example(each).requires_grad for each in factors):
        return None
    if any(
        each is result or each.dtype != result.dtype or not nodes.surely_equal(each.shape, result.shape)
        for each in values
    ):
        return None
    layer, *others = nodes.readers(node) or [None]
    if others or op(layer) != "linear" or example(layer).dtype != result.dtype:
        return None
    weight = example(arguments(layer, "input weight").weight)
    # A checkpointed part saves nothing already, and a frozen layer does not save its input.
    if not weight.requires_grad or not hasattr(node.graph.owning_module, "compile_subgraph_reason"):
        return None
    size = nodes.elements(result) * result.itemsize
    layers_us = rates.multiplying_us(18 * nodes.elements(result) * hint(weight.shape[0]), result.dtype)
    if rates.moving_us(size) > _MOST_SLOWER * layers_us:
        raise LeftAlone("the layers around it are too narrow to hide the time that it takes")
    summary = "the product of a gated activation is computed again, and no longer saved"
    return Replacement(
        node, GraphCall(gated, factors), summary, -rates.moving_us(size), finish=_tag, saves_bytes=size
    )


def _tag(node: Node) -> None:
    """Tags are not in torch's cache keys, but the function that they come with is."""
    node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=0)


@graph_function
def gated(first: Any, second: Any) -> Any:
    return torch.mul(first, second)


MATCHERS: dict[str, Matcher] = {"mul": _match}
