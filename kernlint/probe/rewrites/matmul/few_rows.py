"""A few rows times a weight of one-byte codes, which is read once."""

import math

import torch
import triton
import triton.language as tl

from ..nodes import hint, surely
from ..triton_ops import block_for, blocks, launch, triton_op

MOST_ROWS = 16
_ENOUGH_PROGRAMS = 512


@triton.jit
def _few_rows_kernel(  # type: ignore[no-untyped-def]
    left, codes, zeros, scales, result, rows, inner, columns, depth, groups,
    HAS_ZEROS: tl.constexpr, HAS_SCALES: tl.constexpr, GROUP: tl.constexpr, BY_COLUMN: tl.constexpr,
    SHIFT: tl.constexpr, ROWS: tl.constexpr, INNER: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    program, column_blocks = tl.program_id(0), tl.cdiv(columns, COLUMNS)
    column = (program % column_blocks * COLUMNS + tl.arange(0, COLUMNS))[:, None]
    part, row = program // column_blocks, tl.arange(0, ROWS)[None, :]
    total = tl.zeros((COLUMNS, INNER if ROWS == 1 else ROWS), tl.float32)
    for step in range(depth):
        start = (part * depth + step) * INNER
        across, down = start + tl.arange(0, INNER)[None, :], start + tl.arange(0, INNER)[:, None]
        at = column * inner + across if BY_COLUMN else across * columns + column
        weight = tl.load(codes + at, (column < columns) & (across < inner), 0)
        if SHIFT >= 0:
            weight = (weight >> SHIFT) & 15
        if HAS_SCALES:
            first = start + tl.arange(0, INNER // GROUP)[None, :] * GROUP
            group, is_real = (
                column * groups + first // (inner // groups),
                (column < columns) & (first < inner),
            )
            grouped = tl.reshape(weight, (COLUMNS, INNER // GROUP, GROUP)).to(tl.float32)
            if HAS_ZEROS:
                grouped -= tl.load(zeros + group, is_real, 0).to(tl.float32)[:, :, None]
            grouped *= tl.load(scales + group, is_real, 0).to(tl.float32)[:, :, None]
            weight = tl.reshape(grouped, (COLUMNS, INNER))
        if ROWS == 1:
            total += weight.to(tl.float32) * tl.load(left + across, across < inner, 0.0).to(tl.float32)
        else:
            values = tl.load(left + row * inner + down, (row < rows) & (down < inner), 0.0)
            total = tl.dot(weight.to(values.dtype), values, total)
    result += part * rows * columns
    if ROWS == 1:
        tl.store(result + column, tl.sum(total, 1)[:, None], column < columns)
    else:
        tl.store(result + row * columns + column, total, (column < columns) & (row < rows))


@triton_op
def few_rows_product(
    left: torch.Tensor,
    codes: torch.Tensor,
    zeros: torch.Tensor | None,
    scales: torch.Tensor | None,
    shift: int,
) -> torch.Tensor:
    """The terms of a sum that gives `left @ ((codes - zeros) * scales).T`.

    They are in float32, since float16 could overflow before a later scale. `zeros` and `scales` have a
    value for each group of neighbours in a row of `codes`. A `shift` of 0 or 4 picks four bits of a byte.
    """
    (rows, inner), columns = left.shape, codes.shape[0]
    by_column = surely(codes.stride(1) == 1)
    if not by_column:
        tall, deep, wide, stages = MOST_ROWS, 64, 128, 4
    elif surely(rows == 1):
        tall, deep, wide, stages = 1, block_for(inner, 2048), 2048 // block_for(inner, 2048), 1
    else:
        tall, deep, wide, stages = MOST_ROWS, block_for(inner, 256), 32, 4
    parts = 1 if by_column else min(16, blocks(_ENOUGH_PROGRAMS, blocks(hint(columns), wide)))
    groups = 1 if scales is None else hint(scales.shape[1])
    result = left.new_empty(parts, rows, columns, dtype=torch.float32)
    codes = (codes if by_column else codes.T).contiguous()
    launch(
        _few_rows_kernel, parts * blocks(columns, wide),
        left.contiguous(), codes, *(codes if each is None else each.contiguous() for each in (zeros, scales)),
        result, rows, inner, columns, blocks(inner, parts * deep), groups,
        HAS_ZEROS=zeros is not None, HAS_SCALES=scales is not None,
        GROUP=deep if groups == 1 else math.gcd(deep, hint(inner) // groups), BY_COLUMN=by_column,
        SHIFT=shift, ROWS=tall, INNER=deep, COLUMNS=wide, num_warps=4, num_stages=stages,
    )  # fmt: skip
    return result
