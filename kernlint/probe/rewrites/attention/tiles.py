"""What the attention kernels share: which tiles to visit, and a tile's operands and scores."""

import triton
import triton.language as tl

from ..arithmetic import LOG2_E, tanh
from .block_mask import TILE


@triton.jit
def at_head(tensor: tl.tensor, strides: tl.tuple, batch: tl.tensor, head: tl.tensor) -> tl.tensor:
    return tensor + batch.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]


@triton.jit
def _block(
    tensor: tl.tensor, strides: tl.tuple, first: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    offsets = tl.arange(0, ROWS)[:, None] * strides[2] + tl.arange(0, COLUMNS)[None, :] * strides[3]
    return tensor + first.to(tl.int64) * strides[2] + offsets


@triton.jit
def _inside(
    first: tl.tensor, length: tl.tensor, ROWS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    inside = (first + tl.arange(0, ROWS) < length)[:, None]
    if SIZE != BLOCK:
        inside = inside & (tl.arange(0, BLOCK) < SIZE)[None, :]
    return inside


@triton.jit
def load_rows(
    tensor: tl.tensor, strides: tl.tuple, first: tl.tensor, length: tl.tensor, ROWS: tl.constexpr,
    SIZE: tl.constexpr, BLOCK: tl.constexpr, BOUNDED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`SIZE` is a head's, and `BLOCK` the power of two that holds it."""
    pointers = _block(tensor, strides, first, ROWS, BLOCK)
    if BOUNDED or SIZE != BLOCK:
        rows = tl.load(pointers, _inside(first, length, ROWS, SIZE, BLOCK), 0.0)
    else:
        rows = tl.load(pointers)
    return rows


@triton.jit
def store_rows(
    tensor: tl.tensor, strides: tl.tuple, first: tl.tensor, length: tl.tensor, rows: tl.tensor,
    ROWS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    tl.store(_block(tensor, strides, first, ROWS, BLOCK), rows, _inside(first, length, ROWS, SIZE, BLOCK))


@triton.jit
def read_span(
    spans: tl.tensor, mask: tl.tensor, first: tl.tensor, length: tl.tensor, OUTER: tl.constexpr
) -> tl.tuple:
    """For a block of `OUTER` rows or columns from `first`, along an axis of this length."""
    begin, full_begin, full_end, end = length * 0, length * 0, length if mask is None else length * 0, length
    if spans is not None:
        spans += first // TILE * 4
        begin, full_begin = tl.load(spans), tl.load(spans + 1)
        full_end, end = tl.load(spans + 2), tl.load(spans + 3)
        if OUTER > TILE:
            begin, full_begin = (
                tl.minimum(begin, tl.load(spans + 4)),
                tl.maximum(full_begin, tl.load(spans + 5)),
            )
            full_end, end = tl.minimum(full_end, tl.load(spans + 6)), tl.maximum(end, tl.load(spans + 7))
    return begin, full_begin, full_end, end


@triton.jit
def in_tiles(
    begin: tl.tensor, full_begin: tl.tensor, full_end: tl.tensor, end: tl.tensor, length: tl.tensor,
    split: tl.tensor, splits: tl.tensor, INNER: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """One split's share of a span: its first tile, its first full one, and how many are full and partial."""
    begin, end = begin // INNER, tl.cdiv(tl.minimum(end, length), INNER)
    share = tl.cdiv(tl.maximum(end - begin, 0), splits)
    begin = tl.minimum(begin + split * share, end)
    end = tl.minimum(begin + share, end)
    full_begin = tl.minimum(tl.maximum(tl.cdiv(full_begin, INNER), begin), end)
    full = tl.minimum(tl.maximum(full_end // INNER, full_begin), end) - full_begin
    return begin, full_begin, full, end - begin - full


@triton.jit
def nth_tile(
    n: tl.tensor, begin: tl.tensor, full_begin: tl.tensor, full: tl.tensor, PARTIAL: tl.constexpr
) -> tl.tensor:
    """The partial tiles lie on both sides of the full ones."""
    return begin + n + tl.where(begin + n < full_begin, 0, full) if PARTIAL else full_begin + n


@triton.jit
def by_query(values: tl.tensor, TRANSPOSED: tl.constexpr) -> tl.tensor:
    return values[None, :] if TRANSPOSED else values[:, None]


@triton.jit
def unpack(
    bits: tl.tensor, strides: tl.tuple, row: tl.tensor, column: tl.tensor, M: tl.constexpr, N: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    bits += (column // 32).to(tl.int64) * strides[2] + row + tl.arange(0, M)
    key = by_query(tl.arange(0, N), not TRANSPOSED)
    word = by_query(tl.load(bits), TRANSPOSED)
    for at in tl.static_range(1, N // 32):
        word = tl.where(key >= 32 * at, by_query(tl.load(bits + at * strides[2]), TRANSPOSED), word)
    return (word & (1 << (key & 31))) != 0


@triton.jit
def _load_tile(
    tensor: tl.tensor, strides: tl.tuple, row: tl.tensor, column: tl.tensor, query: tl.tensor, key: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:  # fmt: skip
    tensor += row.to(tl.int64) * strides[2] + column.to(tl.int64) * strides[3]
    return tl.load(tensor + (query * strides[2] + key * strides[3]), inside, 0.0).to(tl.float32)


@triton.jit
def scores(
    products: tl.tensor, row: tl.tensor, column: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    scale: tl.tensor, fill: tl.tensor, cap: tl.tensor, bias: tl.tensor, bias_strides: tl.tuple,
    width: tl.tensor, mask: tl.tensor, mask_strides: tl.tuple, M: tl.constexpr, N: tl.constexpr,
    PARTIAL: tl.constexpr, TRANSPOSED: tl.constexpr, WIDE: tl.constexpr, FILLS: tl.constexpr,
    ONE_ROW: tl.constexpr, EXACT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Also which of them the mask lets through, and the slope of the soft cap.

    Unless `WIDE`, the exponential scales them later.
    """
    query, key = by_query(tl.arange(0, M), TRANSPOSED), by_query(tl.arange(0, N), not TRANSPOSED)
    values, visible = products * scale if WIDE else products, key >= 0
    slopes = 1.0
    if cap is not None:
        bounded = tanh(values, EXACT)
        values, slopes = cap * bounded, cap * (1 - bounded * bounded)
    inside = (row + query < queries) & (column + key < width)
    if bias is not None:
        values += _load_tile(bias, bias_strides, row, column, query, key, inside)
    if PARTIAL:
        is_bounded: tl.constexpr = mask is not None and mask.dtype.element_ty == tl.int32 and not FILLS
        if mask is not None:
            if mask.dtype.element_ty == tl.int32:
                visible = unpack(mask, mask_strides, 0 if ONE_ROW else row, column, M, N, TRANSPOSED)
                values = tl.where(visible, values, fill if FILLS else -float("inf"))
            else:
                values += _load_tile(mask, mask_strides, row, column, query, key, inside)
        if not is_bounded:  # the bits past the last key are 0
            values = tl.where(column + key < keys, values, -float("inf"))
    return values, visible, slopes


@triton.jit
def weights(
    values: tl.tensor, top: tl.tensor, log_total: tl.tensor, scale: tl.tensor, WIDE: tl.constexpr
) -> tl.tensor:
    """A bias or a fill can be near the least float, where only its difference from the top may be scaled."""
    if WIDE:
        exponents = (values - top) * LOG2_E - log_total
    else:
        exponents = values * (scale * LOG2_E) - (top * (scale * LOG2_E) + log_total)
    return tl.exp2(exponents)
