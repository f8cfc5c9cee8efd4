"""The part of a graph that makes the logits, kept so that it can run later, outside the compiled code."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node

from .. import nodes
from ..nodes import example, op, source
from .fingerprint import fingerprint

_CHANGED = (
    "these logits were first read after the output layer's weights had changed. Under kernlint's rewrite=loss"
    " they are computed when they are first read: read them before the optimizer's step, or drop that rewrite"
)


class LogitsRecipe:
    """`made` are the nodes from `leaves` to the logits, in order. The first leaf is the hidden state."""

    def __init__(self, leaves: Sequence[Node], made: Sequence[Node], product: Node) -> None:
        graph = Graph()
        copies = {leaf: graph.placeholder(f"leaf_{at}") for at, leaf in enumerate(leaves)}
        for node in made:
            if op(node) == "item":  # the tensor serves as well, and on the meta device too
                copies[node] = copies[source(node)]
                continue
            dtype, operands = example(node).dtype, {each: copies.get(each) for each in node.all_input_nodes}
            if op(node) == "to" and nodes.is_copy(node):
                copies[node] = graph.call_method("to", (operands[source(node)], dtype))
                continue
            if node is product or op(node) == "log_softmax":  # as autocast did
                operands = {each: graph.call_method("to", (copy, dtype)) for each, copy in operands.items()}
            arguments = torch.fx.node.map_arg((node.args, node.kwargs), operands.get)
            copies[node] = graph.create_node(node.op, node.target, *arguments)
        graph.output(copies[made[-1]])
        self.has_gradient = example(made[-1]).requires_grad
        self._forward = GraphModule({}, graph).forward
        self.blank = functools.lru_cache(maxsize=64)(self._blank)

    def run(self, leaves: Sequence[Any]) -> Any:
        with torch._C._DisableAutocast():
            return self._forward(*leaves)

    def _blank(self, layouts: tuple[Any, ...]) -> Any:
        """The logits on the meta device."""
        return self.run([_on_meta(*each) if isinstance(each, tuple) else each for each in layouts])


def _on_meta(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


class PendingLogits:
    """A recipe with one call's values."""

    def __init__(self, recipe: LogitsRecipe, leaves: Sequence[Any]) -> None:
        self.recipe, self._hashes = recipe, {}
        self._leaves = [each.detach() if torch.is_tensor(each) else each for each in leaves]
        for at, leaf in enumerate(self._leaves):
            if not torch.is_tensor(leaf) or isinstance(leaf, FakeTensor):
                continue
            # The next replay of a CUDA graph writes over the hidden state, and FSDP frees what it gathered.
            if at == 0 or not leaf.ndim or _uses_fsdp():
                self._leaves[at] = leaf.clone()
            else:
                self._hashes[at] = fingerprint(leaf)

    def leaves(self) -> list[Any]:
        for at, earlier in self._hashes.items():
            leaf = self._leaves[at]
            if not leaf.untyped_storage().nbytes() or not torch.equal(fingerprint(leaf), earlier):
                raise RuntimeError(_CHANGED)
        return self._leaves

    def values(self) -> Any:
        return self.recipe.run(self.leaves())

    def blank(self) -> Any:
        return self.recipe.blank(tuple(map(_layout, self._leaves)))


def _layout(leaf: Any) -> Any:
    return (leaf.shape, leaf.stride(), leaf.dtype) if torch.is_tensor(leaf) else leaf


def _uses_fsdp() -> bool:
    """A gathered weight is a plain parameter. Both versions of FSDP list their live modules here."""
    return bool(
        getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", None)
    )
