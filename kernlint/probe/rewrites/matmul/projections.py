"""The projections inside `multi_head_attention_forward`, which Dynamo does not trace into."""

from __future__ import annotations

from typing import Any

from torch.fx import Node

from .. import nodes
from ..choice import best
from ..layouts import is_written
from ..nodes import arguments, example, hint, op
from ..replacement import GraphCall, Replacement, graph_function
from . import costs
from .products import is_folded

_ARGUMENTS = "query key value embed_dim_to_check num_heads in_proj_weight"


def match(node: Node) -> Replacement | None:
    """Given a transposed input and frozen weights, each runs as one product for each position."""
    readers, stack = nodes.readers(node), example(node)
    if not readers or any(op(each) != "multi_head_attention_forward" for each in readers):
        return None
    if (
        stack.ndim != 3
        or is_written(node)
        or not nodes.elements(stack)
        or len(set(map(hint, stack.stride()))) < 3
    ):
        return None
    positions, rows, width = map(hint, stack.shape)
    gain_us = 0.0
    for reader in readers:
        given = arguments(reader, _ARGUMENTS)
        for name in ("query", "key", "value"):
            weight = example(given.in_proj_weight or reader.kwargs.get(f"{name[0]}_proj_weight"))
            if getattr(given, name) is node and weight is not None and not is_folded(stack, weight):
                dtype = nodes.tensors_in(reader)[0].dtype
                gain_us += costs.folding_gain_us(
                    positions, rows, width, hint(example(given.embed_dim_to_check)), dtype
                )
    if not gain_us or rows > 32:
        return None

    def read_the_copy(copy: Node) -> None:
        for restored in [each for each in copy.users if each not in readers]:
            for reader in readers:
                reader.replace_input_with(restored, copy)

    strides = [hint(stride) for stride in example(nodes.source(node)).stride()]
    call = GraphCall(
        reordered, (nodes.source(node), [strides.index(hint(stride)) for stride in stack.stride()])
    )
    summary = f"{positions} projections of {rows} rows in multi-head attention became one product"
    return best(Replacement(node, call, summary, gain_us, finish=read_the_copy))


@graph_function
def reordered(tensor: Any, order: list[int]) -> Any:
    return tensor.permute(order).contiguous()
