"""Takes the logits out of a graph's outputs. What they are made from goes out in their place."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import example, op, source
from ..replacement import WRAPPERS, LeftAlone
from .layer import OutputLayer, is_float_input
from .lazy import defer_logits
from .recipe import LogitsRecipe


def hand_over(layer: OutputLayer, loss: Node) -> Handover | None:
    """None unless the graph returns the logits, or a cast or view of them."""
    output, product = loss.graph.output_node(), layer.path.node
    returned = [node for node in output.all_input_nodes if _origin(node, [product, *layer.path.passed])]
    if not returned:
        return None
    if len(returned) > 1:
        raise LeftAlone("the logits are returned in more than one form")
    if not example(loss).requires_grad:
        raise LeftAlone("the logits are returned without gradients, as to an evaluation, which reads them")
    if not hasattr(loss.graph.owning_module, "compile_subgraph_reason"):
        raise LeftAlone("the logits are returned from a checkpointed or nested part of the graph")
    if _is_read_by_next_part(output.args[0].index(returned[0])):
        raise LeftAlone("DDP has split the graph, and a later part reads the logits")
    return Handover(layer, returned[0], product)


def _is_form(node: Node) -> bool:
    """Whether it gives some of the values of its source, and depends on no other values."""
    if not (nodes.is_tensor(node) and node.all_input_nodes):
        return False
    return nodes.is_copy(node) or nodes.is_reshape(node) or nodes.is_view(node)


def _origin(node: Node, among: Sequence[Node]) -> Node | None:
    while node not in among:
        if not _is_form(node):
            return None
        node = source(node)
    return node


def _is_read_by_next_part(position: int) -> bool:
    """DDPOptimizer compiles each part alone. Only the frame that does so has the whole graph."""
    if not getattr(torch._guards.TracingContext.try_get(), "ddp_optimizer_ctx", None):
        return False
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "run_node" and isinstance(frame.f_locals.get("n"), Node)):
        frame = frame.f_back
    if not frame:
        return True
    taken = [user for user in frame.f_locals["n"].users if op(user) != "getitem" or user.args[1] == position]
    return any(op(user) != "getitem" or any(each.op != "output" for each in user.users) for user in taken)


class Handover:
    def __init__(self, layer: OutputLayer, logits: Node, product: Node) -> None:
        self._layer, self._logits = layer, logits
        self._leaves = [layer.hidden]
        self._made: list[Node] = []
        self._trace(logits)
        self._made.sort()
        self._forms = [node for node in self._made if node > product and nodes.is_tensor(node)]
        self.readers = [*self._forms, logits.graph.output_node()]
        kept = nodes.tensors_in(self._leaves)
        for node in nodes.between(self._made[0], logits.graph.output_node()):
            written = [*kept, example(logits)] if node > logits else kept
            if any(nodes.may_write(node, tensor) for tensor in written):
                raise LeftAlone("the returned logits, or what they are made from, may be changed in place")
        if any(
            set(nodes.readers(node)) - set(self.readers)
            for node in self._forms
            if node not in layer.path.passed
        ):
            raise LeftAlone("the logits are also read by other code")
        self._recipe = LogitsRecipe(self._leaves, self._made, product)

    def _trace(self, node: Node) -> None:
        """Back to the hidden state, to sizes, and to each weight as the graph received it."""
        if node in self._leaves or node in self._made:
            return
        if is_float_input(node):  # as an output, it would be fixed
            self._made.append(node)
            self._trace(source(node))
            return
        product = self._layer.path.node
        if not nodes.is_tensor(node) or not (_is_form(node) or node is product or _follows(node, product)):
            self._leaves.append(node)
            return
        self._made.append(node)
        for each in [source(node)] if op(node) == "to" and nodes.is_copy(node) else node.all_input_nodes:
            self._trace(each)

    def finish(self, _loss: Node) -> None:
        graph, recipe, logits = self._logits.graph, self._recipe, self._logits
        output, inputs = graph.output_node(), graph.find_nodes(op="placeholder")
        hidden, *others = self._leaves
        with graph.inserting_before(self._layer.path.node):  # where gradients are on, as they were for it
            narrow = graph.call_method("to", (hidden, self._layer.dtype))
        with example(hidden).fake_mode:
            narrow.meta = {**hidden.meta, "example_value": example(hidden).to(self._layer.dtype)}
        places = [at for at, node in enumerate(output.args[0]) if node is logits]
        outputs = [narrow if node is logits else node for node in output.args[0]]
        count = len(outputs)
        # An input is not returned, or the backward pass would be handed zeros of its size.
        outputs += [leaf for leaf in others if leaf not in inputs]
        output.args = (tuple(outputs),)
        known = [*inputs, *outputs]
        sources = [len(inputs) + places[0], *map(known.index, others)]
        for node in reversed(self._forms):
            if not node.users and node not in self._layer.path.passed:
                graph.erase_node(node)

        def wrap(compiled: Any) -> Any:
            def call(*args: Any) -> Any:
                results = compiled(*args)
                values = [*args, *results]
                deferred = defer_logits(recipe, [values[at] for at in sources])
                return [deferred if at in places else results[at] for at in range(count)]

            return call

        graph.owning_module.meta.setdefault(WRAPPERS, []).insert(0, wrap)


def _follows(node: Node, product: Node) -> bool:
    earlier = (each for each in node.all_input_nodes if nodes.is_tensor(each) and each >= product)
    return any(each is product or _follows(each, product) for each in earlier)
