"""An output layer's logits, followed through their loss and its gradient."""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.model.finding import Occurrence

_PADDING = 1.25  # Inductor pads the classes, and shifted labels drop a row of each sequence
_NORMALISES = ("log_softmax", "logsumexp")
_PICKS = ("nll_loss", "gather")


class Logits(NamedTuple):
    product: Work
    rows: int
    classes: int
    kernels: list[Work]  # that pass over them, forward and backward
    values: list[Value]  # the product's result, and all of its size that comes from it

    def at(self) -> Occurrence:
        return self.product.at(self.values[0])


def stored_logits(flow: Flow, mib: float) -> Iterator[Logits]:
    """Those that serve only a loss on one class of each row."""
    return flow.find(_logits, mib)


def _logits(first: Value) -> Logits | None:
    product = first.writers[0] if first.writers and first.on_gpu else None
    if not (product and product.matmul_sides) or product.matmul_sides[0] > 1:
        return None

    def of_that_size(values: list[Value]) -> list[Value]:
        return [each for each in values if 1 / _PADDING <= each.elements / first.elements <= _PADDING]

    kernels, values = [], [first]
    for value in values:
        if value.flow is first.flow and not all(work.is_generated for work in value.readers):
            return None
        new = [work for work in value.readers if work.is_generated and work not in kernels]
        kernels += new
        following = (*value.saved_as, *(each for work in new for each in of_that_size(work.outputs)))
        values += [each for each in dict.fromkeys(following) if each not in values]
    forward = [work for work in kernels if work.flow is first.flow]
    # The kernel that picks the labels may read only what the one before has reduced.
    nearby = [*kernels, *(reader for work in forward for each in work.outputs for reader in each.readers)]
    is_loss = all(any(work.comes_from(op) for work in nearby for op in ops) for ops in (_NORMALISES, _PICKS))
    has_others = any(each.origin not in values for work in forward for each in of_that_size(work.inputs))
    _, rows, classes, _ = product.matmul_sides
    return Logits(product, rows, classes, kernels, values) if is_loss and not has_others else None
