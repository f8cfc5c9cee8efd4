"""A batch of matrices too small or too odd for the library's tiles."""

import torch
import triton
import triton.language as tl

from ..nodes import hint, surely
from ..triton_ops import block_for, blocks, launch, triton_op


@triton.jit
def _small_products_kernel(  # type: ignore[no-untyped-def]
    first, second, result, rows, inner, columns,
    FIRST_BY_COLUMN: tl.constexpr, SECOND_BY_COLUMN: tl.constexpr,
    ROWS: tl.constexpr, INNER: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    program, row_blocks, column_blocks = tl.program_id(0), tl.cdiv(rows, ROWS), tl.cdiv(columns, COLUMNS)
    column = (program % column_blocks * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    row = (program // column_blocks % row_blocks * ROWS + tl.arange(0, ROWS))[:, None]
    matrix = (program // column_blocks // row_blocks).to(tl.int64)
    first += matrix * rows * inner
    second += matrix * inner * columns
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, inner, INNER):
        across, down = start + tl.arange(0, INNER)[None, :], start + tl.arange(0, INNER)[:, None]
        left = across * rows + row if FIRST_BY_COLUMN else row * inner + across
        right = column * inner + down if SECOND_BY_COLUMN else down * columns + column
        total = tl.dot(
            tl.load(first + left, (row < rows) & (across < inner), 0.0),
            tl.load(second + right, (down < inner) & (column < columns), 0.0),
            total,
        )
    tl.store(
        result + matrix * rows * columns + row * columns + column, total, (row < rows) & (column < columns)
    )


@triton_op
def small_products(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    (batch, rows, inner), columns = first.shape, second.shape[2]
    result = first.new_empty(batch, rows, columns)
    by_column = [surely(each.stride(1) == 1) for each in (first, second)]
    first, second = (
        (each.mT if flip else each).contiguous()
        for each, flip in zip((first, second), by_column, strict=True)
    )
    most = 128 if sum(hint(size) > 16 for size in (rows, inner, columns)) == 1 else 64
    tall, deep, wide = (block_for(size, most) for size in (rows, inner, columns))
    launch(
        _small_products_kernel, batch * blocks(rows, tall) * blocks(columns, wide),
        first, second, result, rows, inner, columns,
        FIRST_BY_COLUMN=by_column[0], SECOND_BY_COLUMN=by_column[1], ROWS=tall, INNER=deep, COLUMNS=wide,
        num_warps=1 if tall * wide <= 512 else 4, num_stages=1,
    )  # fmt: skip
    return result
