"""Opens up `nn.MultiheadAttention`, which is one node to Dynamo, so that its attention can be matched."""

from __future__ import annotations

import inspect
import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from ...changes.internals import failsafe
from .. import nodes
from ..nodes import example
from .contexts import autocast_type


def open_up(graph: Any) -> None:
    for node in [node for node in graph.nodes if nodes.op(node) == "multi_head_attention_forward"]:
        _inline(node)


@failsafe
def _inline(node: Node) -> None:
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    given, tensors = bound.arguments, nodes.tensors_in([node, *node.all_input_nodes])
    has_mask = given["key_padding_mask"] or (given["attn_mask"] and not given["is_causal"])
    is_unpacked = all(user.target is operator.getitem for user in node.users)
    if not ((has_mask or given["need_weights"]) and is_unpacked and all(map(nodes.is_plain, tensors))):
        return
    inputs, result = list(filter(nodes.is_tensor, node.all_input_nodes)), tensors[0]

    def call(*values: Any) -> Any:
        own = dict(zip(inputs, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: own.get(each, _guarded(each)))
        return node.target(*args, **kwargs)

    dtype = autocast_type(node)
    with (
        result.fake_mode,
        enable_python_dispatcher(),
        torch.set_grad_enabled(result.requires_grad),
        torch.autocast(result.device.type, dtype, dtype is not None, cache_enabled=False),
    ):
        body = make_fx(call, pre_dispatch=True)(*example(inputs)).graph
        copies = dict(zip(body.find_nodes(op="placeholder"), inputs, strict=True))
        values = {inner: example(outer) for inner, outer in copies.items()}
        steps = [each for each in body.nodes if each.op not in ("placeholder", "output")]
        for step in steps:  # before anything changes, since this may fail
            values[step] = step.target(*map_arg(step.args, values.get), **map_arg(step.kwargs, values.get))
    with node.graph.inserting_before(node):
        for step in steps:
            copies[step] = node.graph.node_copy(step, copies.get)
            copies[step].meta = {**node.meta, "example_value": values[step]}
    outputs = map_arg(body.output_node().args[0], copies.get)
    for user in list(node.users):
        user.replace_all_uses_with(outputs[user.args[1]])
        node.graph.erase_node(user)
    node.graph.erase_node(node)
    for step in reversed(steps):  # such as the mean of weights that nobody reads
        if not copies[step].users and not copies[step].is_impure():
            node.graph.erase_node(copies[step])


def _guarded(node: Node) -> Any:
    value = example(node)
    return {torch.SymInt: int, torch.SymFloat: float}.get(type(value), lambda same: same)(value)
