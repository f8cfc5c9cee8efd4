"""The real value of a node that depends on no input of the graph."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from . import nodes
from .nodes import example, op

_MOST_ELEMENTS = 1 << 28


class _NotConstant(Exception):
    pass


class _Repeatable(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in function.tags or "empty" in function.__name__:
            raise _NotConstant
        return function(*args, **(kwargs or {}))


def constant(node: Node, at: Node) -> Any:
    """As `at` reads it, computed on the CPU. None if it can differ between calls, or is very large."""
    needed, waiting = {node}, [node]
    while waiting:
        current = waiting.pop()
        if not op(current) or op(current) == "cuda" or not _has_fixed_size(example(current)):
            return None
        fresh = set(current.all_input_nodes[_reads_only_a_shape(current) :]) - needed
        needed |= fresh
        waiting += fresh
    others = [each for each in nodes.between(min(needed), at) if each not in needed]
    if any(nodes.may_write(each, tensor) for tensor in nodes.tensors_in(list(needed)) for each in others):
        return None
    values: dict[Node, Any] = {}
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad(), _Repeatable():
            for each in sorted(needed):
                values[each] = _run(each, values)
    except (_NotConstant, RuntimeError):  # such as an op that the CPU lacks
        return None
    # A type that differs shows that autocast took part.
    same_types = all(values[each].dtype == example(each).dtype for each in needed if nodes.is_tensor(each))
    return values[node] if same_types else None


def _has_fixed_size(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return True
    return nodes.is_plain(value) and isinstance(value.numel(), int) and value.numel() <= _MOST_ELEMENTS


def _reads_only_a_shape(node: Node) -> bool:
    takes_a_model = op(node).startswith("new_") or op(node).endswith("_like")
    return takes_a_model and _has_fixed_size(example(nodes.source(node)))


def _run(node: Node, values: dict[Node, Any]) -> Any:
    def on_the_cpu(value: Any) -> Any:
        if isinstance(value, Node):
            return (
                values[value]
                if value in values
                else torch.zeros((), dtype=example(value).dtype).expand(example(value).shape)
            )
        is_device = isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda"))
        return "cpu" if is_device else value

    args, kwargs = map_aggregate((node.args, node.kwargs), on_the_cpu)
    if "device" in kwargs:
        kwargs = {**kwargs, "device": "cpu"}
    return nodes.call(node, args, kwargs)
