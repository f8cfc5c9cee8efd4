"""Checks a replacement against the graph, and only then makes it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from . import nodes
from .nodes import example, op
from .replacement import GraphCall, LeftAlone, Replacement, graph_function

LEAST_GAIN_US = 10.0
_LEAST_SAVED_BYTES = 32 << 20
_GRAD_MODES = frozenset({"set_grad_enabled", "enter_inference_mode", "exit_inference_mode"})


class GraphEditor:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._shared: list[tuple[GraphCall, Node]] = []

    def replace(self, new: Replacement) -> None:
        """Raises LeftAlone, with the graph as it was."""
        _check(new)
        old = example(new.node)
        with old.fake_mode, enable_python_dispatcher(), torch.set_grad_enabled(old.requires_grad):
            values: dict[int, Any] = {}
            value = _evaluate(new.call, values)
            if value.dtype != old.dtype or not nodes.surely_equal(value.shape, old.shape):
                raise TypeError(f"{new.call.function.__name__} gives {value!r} for {old!r}")
            with self._graph.inserting_before(new.node):
                # Where the strides agree this is free, and it holds even if another rewrite moves an input.
                must_lay_out = _same_layout(old, value) or not _layout_settles(new.node, value)
                result = made = self._insert(new.call, values, new.node)
                if must_lay_out:
                    order = sorted(range(old.ndim), key=lambda dim: -nodes.hint(old.stride(dim)))
                    result = self._graph.call_function(laid_out, (made, order))
                    result.meta = dict(new.node.meta)
                result.meta["example_value"] = old  # later views and writes refer to this memory
        new.node.replace_all_uses_with(result)
        self._graph.erase_node(new.node)
        if new.finish:
            new.finish(made)
        for node in sorted(set(new.absorbs), reverse=True):
            _erase_if_unused(node)

    def _insert(self, call: GraphCall, values: dict[int, Any], at: Node) -> Node:
        def argument(value: Any) -> Any:
            return self._shared_node(value, values, at) if isinstance(value, GraphCall) else value

        args, kwargs = map_aggregate((tuple(call.args), dict(call.kwargs)), argument)
        node = self._graph.call_function(call.function, args, kwargs)
        node.meta = {**at.meta, "example_value": values[id(call)]}
        return node

    def _shared_node(self, call: GraphCall, values: dict[int, Any], at: Node) -> Node:
        for earlier, node in self._shared:
            if earlier == call and node < at and not _changes(call, list(nodes.between(node, at))):
                return node
        self._shared.append((call, self._insert(call, values, at)))
        return self._shared[-1][1]


@graph_function
def laid_out(tensor: Any, order: list[int]) -> Any:
    """With its dimensions in this order in memory, the outermost first."""
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def _check(new: Replacement) -> None:
    tensors = [example(new.node), *nodes.tensors_in(list(_inputs(new.call)))]
    if not all(map(nodes.is_plain, tensors)):
        raise LeftAlone("a tensor is sparse, sharded or of a subclass")
    if not tensors[0].is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise LeftAlone("it does not run on a GPU")
    inside = {new.node, *new.absorbs}
    for node in new.absorbs:
        others = set(nodes.readers(node)) - inside - set(new.handed_over)
        if outside := [reader for reader in others if not nodes.is_unused(reader)]:
            use = "returned" if min(outside).op == "output" else f"read by {op(min(outside)) or 'other code'}"
            raise LeftAlone(f"the result of {op(node)} is also {use}")
    passed = [node for node in nodes.between(min(inside), new.node) if node not in inside]
    if change := _changes(new.call, passed):
        raise LeftAlone(change)
    if new.gain_us < LEAST_GAIN_US and new.saves_bytes < _LEAST_SAVED_BYTES:
        raise LeftAlone("the predicted gain is too small")


def _changes(call: GraphCall, passed: list[Node]) -> str | None:
    """Why the call might give another result after these nodes than before them."""
    if any(op(node) in _GRAD_MODES for node in passed):
        return "gradients are turned on or off in the middle of it"
    for given in filter(nodes.is_tensor, _inputs(call)):
        if any(node > given and nodes.may_write(node, example(given)) for node in passed):
            return "an input may be changed in place in the middle of it"
    return None


def _inputs(call: GraphCall) -> Iterator[Node]:
    leaves: list[Any] = []
    map_aggregate((tuple(call.args), dict(call.kwargs)), leaves.append)
    for leaf in leaves:
        yield from _inputs(leaf) if isinstance(leaf, GraphCall) else [leaf] * isinstance(leaf, Node)


def _evaluate(call: GraphCall, values: dict[int, Any]) -> Any:
    def argument(value: Any) -> Any:
        return _evaluate(value, values) if isinstance(value, GraphCall) else example(value)

    if id(call) not in values:
        args, kwargs = map_aggregate((tuple(call.args), dict(call.kwargs)), argument)
        values[id(call)] = call.function(*args, **kwargs)
    return values[id(call)]


def _same_layout(old: Any, new: Any) -> bool:
    strides = zip(old.shape, old.stride(), new.stride(), strict=True)
    return all(nodes.surely(size == 1) or nodes.surely(a == b) for size, a, b in strides)


def _layout_settles(node: Node, value: Any) -> bool:
    """Whether the views and copies that follow reach the strides that they had, so that no `view` fails."""
    old = example(node)
    if _same_layout(old, value):
        return True
    for user in nodes.readers(node):
        follows = nodes.is_copy(user) or nodes.is_reshape(user) or op(user) in ("transpose", "permute")
        if not follows or old._version or example(user)._version:  # a view may become a copy, or the reverse
            return False
        args, kwargs = map_arg(
            (user.args, user.kwargs), lambda each: value if each is node else example(each)
        )
        if op(user) in ("view", "view_as") and not value.is_contiguous():
            return False
        if not _layout_settles(user, nodes.call(user, args, kwargs)):
            return False
    return True


def _erase_if_unused(node: Node) -> None:
    """One whose shape is still read stays, and AOTAutograd drops its work."""
    if not node.users:
        node.graph.erase_node(node)
