"""A few rows times a weight of one-byte codes, which is read once."""

import torch
import triton
import triton.language as tl

from ..nodes import surely
from ..triton_ops import block_for, blocks, launch, triton_op

MOST_ROWS = 16


@triton.jit
def _few_rows_kernel(  # type: ignore[no-untyped-def]
    left, codes, result, rows, inner, columns, ROWS: tl.constexpr, INNER: tl.constexpr, COLUMNS: tl.constexpr
):
    column = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[:, None]
    row = tl.arange(0, ROWS)[None, :]
    codes += column.to(tl.int64) * inner
    total = tl.zeros((COLUMNS, INNER if ROWS == 1 else ROWS), tl.float32)
    for start in range(0, inner, INNER):
        across, down = start + tl.arange(0, INNER)[None, :], start + tl.arange(0, INNER)[:, None]
        weight = tl.load(codes + across, (column < columns) & (across < inner), 0)
        if ROWS == 1:
            total += weight.to(tl.float32) * tl.load(left + across, across < inner, 0.0).to(tl.float32)
        else:
            values = tl.load(left + row * inner + down, (row < rows) & (down < inner), 0.0)
            total = tl.dot(weight.to(values.dtype), values, total)
    if ROWS == 1:
        tl.store(result + column, tl.sum(total, 1)[:, None], column < columns)
    else:
        tl.store(result + row * columns + column, total, (column < columns) & (row < rows))


@triton_op
def few_rows_product(left: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """`left @ codes.T` in float32, since float16 could overflow before the scale."""
    (rows, inner), columns = left.shape, codes.shape[0]
    result = left.new_empty(rows, columns, dtype=torch.float32)
    tall, deep, wide = (1, 2048, 4) if surely(rows == 1) else (MOST_ROWS, 256, 32)
    launch(
        _few_rows_kernel, blocks(columns, wide), left.contiguous(), codes.contiguous(), result, rows, inner, columns,
        ROWS=tall, INNER=block_for(inner, deep), COLUMNS=wide, num_warps=4, num_stages=4,
    )  # fmt: skip
    return result
