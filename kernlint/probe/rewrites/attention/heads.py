"""Gives a site's tensors the four dimensions that the kernels take, and its result its own shape back."""

from __future__ import annotations

from typing import Any

from .. import nodes
from ..nodes import example, surely
from ..replacement import GraphCall
from . import functions
from .operands import unrepeated
from .site import AttentionOperand, AttentionSite, ScoreTerm


class Heads:
    """A program may regroup the batch dimensions between its steps, as in (batch * heads) for `bmm`."""

    def __init__(self, site: AttentionSite) -> None:
        self._site = site
        shape = example(site.result).shape
        order = site.order or tuple(range(len(shape)))
        self._result_batch = tuple(shape[order.index(dim)] for dim in range(len(shape) - 2))
        batches = (site.batch, self._result_batch, *(term.batch for terms in site.terms for term in terms))
        self._wanted = next((each for each in batches if len(each) == 2), max(batches, key=len))
        self.repeated_elements = 0  # of keys and values that are no longer copied
        self.key_elements = nodes.elements(site.k.value)
        self.operands = [
            self._with_heads(self._permuted(site.q), site.q.value.shape[:-2], site.batch),
            self._unrepeated(site.k, site.batch),
            self._unrepeated(site.v, self._result_batch),
        ]
        for term in site.row_factors:
            self.operands[0] = GraphCall(functions.scaled, (self.operands[0], self.term(term), term.factor))

    def term(self, term: ScoreTerm) -> Any:
        own, trailing = example(term.node).shape[:-2], self._trailing(term.batch)
        if trailing is not None and all(surely(size == 1) for size in own[:-1]):
            if not own or surely(own[-1] == 1):
                return GraphCall(functions.with_heads, (term.node, trailing, 1))
            if trailing[-1:] == [self._count()]:
                return GraphCall(functions.with_heads, (term.node, trailing, self._count()))
        return self._with_heads(term.node, own, term.batch)

    def result(self, call: GraphCall) -> GraphCall:
        order = self._site.order and list(self._site.order)
        return GraphCall(functions.without_heads, (call, self._trailing(self._result_batch), order))

    def _unrepeated(self, operand: AttentionOperand, batch: tuple[Any, ...]) -> Any:
        has_heads = operand.value.ndim == 4 and self._trailing(batch) is None
        base = has_heads and unrepeated(operand.node, operand.order or (0, 1, 2, 3), self._site.result)
        if not base:
            return self._with_heads(self._permuted(operand), operand.value.shape[:-2], batch)
        self.repeated_elements += nodes.elements(operand.value)
        if operand is self._site.k:
            self.key_elements = nodes.elements(example(base[0]))
        return GraphCall(functions.permuted, base)

    def _permuted(self, operand: AttentionOperand) -> Any:
        order = operand.order
        return GraphCall(functions.permuted, (operand.node, None, list(order))) if order else operand.node

    def _with_heads(self, tensor: Any, own: Any, batch: tuple[Any, ...]) -> Any:
        trailing = self._trailing(batch)
        if trailing is None:
            return tensor if len(own) == 2 else GraphCall(functions.with_heads, (tensor, None, 1))
        if nodes.surely_equal(own, batch):
            return GraphCall(functions.with_heads, (tensor, trailing, self._count()))
        factors = [self._permuted(self._site.q), self._permuted(self._site.k)]
        return GraphCall(functions.with_heads, (tensor, trailing, self._count(), factors))

    def _count(self) -> int:
        return int(self._wanted[-1]) if len(self._wanted) > 1 else 1

    def _trailing(self, batch: tuple[Any, ...]) -> list[int] | None:
        """The batch dimensions after the first, which are guarded. None if they need no regrouping."""
        is_as_wanted = len(batch) == 2 and nodes.surely_equal(batch, self._wanted)
        return None if is_as_wanted else [int(size) for size in batch[1:]]
