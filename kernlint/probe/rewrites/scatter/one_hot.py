"""Sums by index as a product with a one-hot matrix that is never in memory. It uses no atomics."""

import torch
import triton
import triton.language as tl

from ..triton_ops import block_for, blocks, launch, triton_op


@triton.jit
def _one_hot_sums_kernel(  # type: ignore[no-untyped-def]
    grad, index, factor, sums, sharers, groups, picks, rows,
    IS_SCALED: tl.constexpr, SHARERS: tl.constexpr, PICKS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    program, row_blocks, sharer_blocks = tl.program_id(0), tl.cdiv(rows, ROWS), tl.cdiv(sharers, SHARERS)
    first_row = program % row_blocks * ROWS
    row = first_row + tl.arange(0, ROWS)
    sharer = program // row_blocks % sharer_blocks * SHARERS + tl.arange(0, SHARERS)
    group = (program // row_blocks // sharer_blocks).to(tl.int64)
    line = (sharer.to(tl.int64) * groups + group)[:, None]
    is_real = (sharer < sharers)[:, None]
    grad += line * picks
    index += group * picks

    # An index of relative positions is in order, so few picks fall on these rows.
    begin, end = picks + 0 * program, 0 * program
    for start in range(0, picks, 512):
        at = start + tl.arange(0, 512)
        offset = tl.load(index + at, at < picks, -1) - first_row
        falls = (offset >= 0) & (offset < ROWS)
        begin = tl.minimum(begin, tl.min(tl.where(falls, at, begin)))
        end = tl.maximum(end, tl.max(tl.where(falls, at + 1, 0)))

    total = tl.zeros((SHARERS, ROWS), tl.float32)
    for step in range(begin // PICKS, tl.cdiv(end, PICKS)):
        pick = step * PICKS + tl.arange(0, PICKS)
        values = tl.load(grad + pick[None, :], is_real & (pick < picks)[None, :], 0.0)
        hot = (tl.load(index + pick, pick < picks, -1)[:, None] == row[None, :]).to(tl.float32)
        if values.dtype == tl.float32:  # three parts of 11 bits hold all of its 24
            high = (values.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
            middle = ((values - high).to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
            part = tl.dot(values - high - middle, hot, input_precision="tf32")
            part = tl.dot(middle, hot, part, input_precision="tf32")
            total += tl.dot(high, hot, part, input_precision="tf32")
        else:
            total = tl.dot(values, hot.to(values.dtype), total)

    sums += line * rows
    scale = tl.load(factor) if IS_SCALED else 1.0
    tl.store(sums + row[None, :], total * scale, is_real & (row < rows)[None, :])

    # Zero times an infinity has spread a NaN to rows that it does not belong to. Sum them one by one.
    if tl.max(tl.where(total != total, 1, 0)) > 0:
        tl.debug_barrier()
        for own in range(first_row, tl.minimum(first_row + ROWS, rows)):
            exact = tl.zeros((SHARERS, 16), tl.float32)
            for start in range(begin, end, 16):
                few = start + tl.arange(0, 16)
                is_own = tl.load(index + few, few < picks, -1) == own
                exact += tl.load(grad + few[None, :], is_real & is_own[None, :], 0.0).to(tl.float32)
            tl.store(sums + own, tl.sum(exact, 1)[:, None] * scale, is_real)


@triton_op
def one_hot_sums(
    grad: torch.Tensor, index: torch.Tensor, factor: torch.Tensor | None, rows: int
) -> torch.Tensor:
    """`sums[s, g, index[g, p]] += grad[s, g, p] * factor`, in float32."""
    sharers, groups, picks = grad.shape
    sums = grad.new_empty(sharers, groups, rows)
    tall, wide = block_for(sharers, 128 if grad.itemsize == 2 else 64), block_for(rows, 128)
    launch(
        _one_hot_sums_kernel, groups * blocks(sharers, tall) * blocks(rows, wide),
        grad.contiguous(), index.contiguous(), index if factor is None else factor, sums,
        sharers, groups, picks, rows,
        IS_SCALED=factor is not None, SHARERS=tall, PICKS=block_for(picks, 32), ROWS=wide,
        num_warps=4, num_stages=3,
    )  # fmt: skip
    return sums


@triton.jit
def _transposing_kernel(source, result, rows, columns, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    program, row_blocks, column_blocks = tl.program_id(0), tl.cdiv(rows, BLOCK), tl.cdiv(columns, BLOCK)
    column = (program % column_blocks * BLOCK + tl.arange(0, BLOCK))[None, :].to(tl.int64)
    row = (program // column_blocks % row_blocks * BLOCK + tl.arange(0, BLOCK))[:, None].to(tl.int64)
    matrix = (program // column_blocks // row_blocks).to(tl.int64) * rows * columns
    is_real = (row < rows) & (column < columns)
    values = tl.load(source + matrix + row * columns + column, is_real)
    tl.store(result + matrix + column * rows + row, values, is_real)


@triton_op
def transposed_copy(source: torch.Tensor) -> torch.Tensor:
    """Inductor's own copy is ten times as slow when it fuses with one that does not transpose."""
    batch, rows, columns = source.shape
    result = source.new_empty(batch, columns, rows)
    programs = batch * blocks(rows, 64) * blocks(columns, 64)
    launch(_transposing_kernel, programs, source.contiguous(), result, rows, columns, BLOCK=64, num_warps=4)
    return result
