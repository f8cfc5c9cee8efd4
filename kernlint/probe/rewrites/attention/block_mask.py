"""A dense mask, summed up on the GPU in every step: a bit for each score, and the tiles to visit.

Nothing is assumed of the mask, and the host never reads it.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from ..custom_ops import custom_op

TILE = tl.constexpr(64)
WIDEST_BLOCK = 128  # both lengths are padded to this, so that no load of bits needs a bound
_EMPTY, _PARTIAL, _FULL = map(tl.constexpr, range(3))


def padded(length: int) -> int:
    return (length + WIDEST_BLOCK - 1) // WIDEST_BLOCK * WIDEST_BLOCK


def _outputs(mask: torch.Tensor, limits: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    *heads, rows, columns = mask.shape
    words = padded(columns) // 32 if mask.dtype == torch.bool else 0
    bits = mask.new_empty((*heads, words, padded(rows)), dtype=torch.int32)
    return bits, mask.new_empty(
        (*heads, (padded(rows) + padded(columns)) // TILE.value, 4), dtype=torch.int32
    )


@custom_op(_outputs)
def block_mask(mask: torch.Tensor, limits: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The bits of a boolean mask, and a span for each row of tiles and then for each column of tiles.

    `limits` has a value for each row. Of an additive mask, the entries below it count as masked. Of a boolean
    mask, the rows where it is true skip nothing. A mask of one row stands for every row.
    """
    bits, spans = _outputs(mask, limits)
    batch, heads, rows, columns = mask.shape
    if rows == 1:
        rows = WIDEST_BLOCK
        mask = mask.expand(-1, -1, rows, -1)
    if limits is not None:
        limits = limits.expand(batch, heads, rows)
    down, across = padded(rows) // TILE.value, padded(columns) // TILE.value
    kinds = mask.new_empty((batch * heads, down, across), dtype=torch.int8)
    with torch.cuda.device_of(mask):
        _classify_tiles[(kinds.numel(),)](
            *(mask, mask.stride(), limits, limits.stride() if limits is not None else None),
            *(bits if bits.numel() else None, kinds, heads, rows, columns, down, across),
            enable_fp_fusion=True,
        )
        _find_spans[(batch * heads * (down + across),)](kinds, spans, down, across, enable_fp_fusion=True)
    return bits, spans


@triton.jit(do_not_specialize=["heads", "rows", "down", "across"])
def _classify_tiles(
    mask: tl.tensor, strides: tl.tuple, limits: tl.tensor, limit_strides: tl.tuple, bits: tl.tensor,
    kinds: tl.tensor, heads: tl.tensor, rows: tl.tensor, columns: tl.tensor, down: tl.tensor,
    across: tl.tensor,
) -> None:  # fmt: skip
    tile = tl.program_id(0).to(tl.int64)
    matrix, x = tile // (down * across), tile % across
    batch, head = matrix // heads, matrix % heads
    row, column = tile // across % down * TILE + tl.arange(0, TILE), x * TILE + tl.arange(0, TILE)
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    mask += batch * strides[0] + head * strides[1]
    values = tl.load(mask + row[:, None] * strides[2] + column[None, :] * strides[3], inside, 0)
    if limits is not None:
        limits += batch * limit_strides[0] + head * limit_strides[1]
        limit = tl.load(limits + row * limit_strides[2], row < rows, 0)[:, None]
    if bits is not None:
        plain = values != 0
        needed = plain if limits is None else plain | ((limit != 0) & inside)
        words = tl.sum(tl.reshape(plain.to(tl.int32), (TILE, 2, 32)) << tl.arange(0, 32)[None, None, :], 2)
        word = (matrix * across + x) * 2 + tl.arange(0, 2)
        tl.store(bits + word[None, :] * (down * TILE) + row[:, None], words)
    else:
        wide = values.to(tl.float32)
        plain = (wide == 0) & inside
        needed = ~((wide < limit) | (wide == -float("inf"))) & inside  # a NaN must reach the result
    is_full, is_needed = tl.min(plain.to(tl.int32)) != 0, tl.max(needed.to(tl.int32)) != 0
    tl.store(kinds + tile, tl.where(is_full, _FULL, tl.where(is_needed, _PARTIAL, _EMPTY)))


@triton.jit(do_not_specialize=["down", "across"])
def _find_spans(kinds: tl.tensor, spans: tl.tensor, down: tl.tensor, across: tl.tensor) -> None:
    """A span is where the tiles to visit begin, where an unbroken run of full ones lies, and their end."""
    program = tl.program_id(0).to(tl.int64)
    line = program % (down + across)
    is_row = line < down
    kinds += program // (down + across) * down * across + tl.where(is_row, line * across, line - down)
    count, step = tl.where(is_row, across, down), tl.where(is_row, 1, across)
    begin, full_begin, full_end, end, full = count, count, count * 0, count * 0, count * 0
    for first in range(0, count, 256):
        at = first + tl.arange(0, 256)
        kind = tl.load(kinds + at * step, at < count, _EMPTY)
        begin = tl.minimum(begin, tl.min(tl.where(kind != _EMPTY, at, count)))
        end = tl.maximum(end, tl.max(tl.where(kind != _EMPTY, at + 1, 0)))
        full_begin = tl.minimum(full_begin, tl.min(tl.where(kind == _FULL, at, count)))
        full_end = tl.maximum(full_end, tl.max(tl.where(kind == _FULL, at + 1, 0)))
        full += tl.sum((kind == _FULL).to(tl.int32))
    tl.store(spans + program * 4, begin * TILE)
    tl.store(spans + program * 4 + 1, full_begin * TILE)
    tl.store(spans + program * 4 + 2, tl.where(full == full_end - full_begin, full_end * TILE, 0))
    tl.store(spans + program * 4 + 3, end * TILE)
