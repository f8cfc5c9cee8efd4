"""Some rows of the output layer, and the memory in which their results are worked out."""

from __future__ import annotations

from typing import Any, NamedTuple


class RowChunk(NamedTuple):
    """The gradient of the output layer's result is `factors[:, None] * block`."""

    order: Any  # the row of the hidden state that each stands for
    targets: Any  # -1 where the row does not count
    inputs: Any  # filled so that `block.T @ inputs` is the weight's gradient
    block: Any  # a column for each row of the padded weight. None if no gradient is needed
    losses: Any
    factors: Any
    limit: Any = None  # how many rows count, on the GPU. Whole tiles of `block` after them are not filled
