"""The custom ops that `rewrite=` leaves in generated code: the work of each, and its scratch memory.

`probe.rewrites` has their schemas.
"""

from __future__ import annotations

from typing import NamedTuple

from kernlint.analysis.occupancy import round_up
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Tensor
from kernlint.model.rewrite_ops import LOSSES, rewrite_op

_CHUNK_LOGITS, _CHUNK_ROWS, _ROW_MULTIPLE = 2**28, 4096, 128
_NARROW_CHUNKS = 2  # with more, the weight's gradient is summed in float32


class TiledAttention(NamedTuple):
    sizes: tuple[int, int, int, int]  # batch times heads, queries, keys, and the width of a head
    dtype: str | None
    backward: bool
    has_bias: bool
    skips: bool  # the tiles that a mask hides. Only the GPU sees how many those are
    drops: bool

    @property
    def scratch_bytes(self) -> int:
        """A bit for each score that dropout keeps, and three sums for each row."""
        rows, queries, keys, _ = self.sizes
        return self.drops * rows * queries * keys // 8 + self.backward * 12 * rows * queries


class LinearLoss(NamedTuple):
    rows: int
    classes: int
    width: int
    dtype: str | None
    for_hidden: bool
    for_weight: str | None  # the type of its gradient

    @property
    def products(self) -> int:
        return 1 + self.for_hidden + bool(self.for_weight)

    @property
    def scratch_bytes(self) -> int:
        chunk = loss_chunk_rows(self.rows, self.classes)
        is_summed_apart = self.for_weight not in (None, "float32") and self.rows > _NARROW_CHUNKS * chunk
        columns = self.width + self.classes * (self.products > 1)
        return (
            chunk * columns * (item_bytes(self.dtype) or 2) + is_summed_apart * 4 * self.classes * self.width
        )


def rewritten_work(call: Call) -> TiledAttention | LinearLoss | None:
    """None for any other call, and where a size is unknown."""
    name, given = rewrite_op(call.target), dict(enumerate(call.args))
    first, second = (_sizes(given.get(at)) for at in (0, 1))
    if name in ("attention", "attention_backward") and len(first) == len(second) == 4:
        sizes = first[0] * first[1], first[2], second[2], first[3]
        has_bias, _, has_spans, has_seed = (isinstance(given.get(at), Tensor) for at in range(3, 7))
        return TiledAttention(sizes, given[0].dtype, name != "attention", has_bias, has_spans, has_seed)
    if name in LOSSES and len(first) == len(second) == 2:
        return LinearLoss(first[0], *second, given[0].dtype, given.get(10) is True, given.get(11))
    return None


def loss_chunk_rows(rows: int, classes: int) -> int:
    """As the op cuts a batch in which no row is ignored."""
    most = min(max(_CHUNK_ROWS, _CHUNK_LOGITS // classes), round_up(-(-rows // 2), _ROW_MULTIPLE))
    return min(rows, round_up(-(-rows // -(-rows // most)), _ROW_MULTIPLE))


def _sizes(tensor: object) -> tuple[int, ...]:
    shape = (tensor.shape or ()) if isinstance(tensor, Tensor) else ()
    return tuple(filter(None, shape)) if all(shape) else ()
