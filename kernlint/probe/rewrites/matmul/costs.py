"""What one batch of matrix products costs in the library, and by the other methods."""

from __future__ import annotations

import math
from typing import Any

import torch

from .. import rates
from ..nodes import hint, surely

_TILE_ROWS = 64  # the fewest that the library's fast kernels work on
_UNROLLED = 4  # Inductor makes pointwise code of a sum this short
_TERMS_A_US = 2e6  # of a multiply-and-sum, whose operands come from the caches


def method_for(extents: list[Any], dtype: Any) -> str:
    """A size that may grow is never taken to be small."""
    batch, rows, inner, columns = extents
    least, middle, most = sorted(
        hint(size) if surely(size == hint(size)) else math.inf for size in (rows, inner, columns)
    )
    is_batch, is_narrow = hint(batch) >= 16, dtype.itemsize == 2
    if least == 1 or least * middle * most <= 64 and is_batch:
        return "sum"
    if (
        is_batch
        and is_narrow
        and (least <= 8 and middle <= 64 or least <= 64 and is_unaligned(extents, dtype))
    ):
        return "tiles"
    return "sum" if surely(inner <= _UNROLLED) or is_batch and middle <= 8 else "library"


def is_unaligned(extents: list[Any], dtype: Any) -> bool:
    return any(padding_for(size, dtype) for size in extents[2:])


def padding_for(size: Any, dtype: Any) -> int:
    """The tensor cores' fast kernels need rows that start at multiples of 16 bytes."""
    uses_tensor_cores = dtype.itemsize == 2 or dtype == torch.float32 and rates.allows_tf32()
    is_known = surely(size == hint(size)) and hint(size) > 1
    return int(-hint(size) % (16 // dtype.itemsize)) if uses_tensor_cores and is_known else 0


def memory_us(extents: list[Any], dtype: Any) -> float:
    batch, rows, inner, columns = map(hint, extents)
    return rates.moving_us(batch * (rows * inner + inner * columns + rows * columns) * dtype.itemsize)


def arithmetic_us(extents: list[Any], dtype: Any) -> float:
    return rates.multiplying_us(2 * math.prod(map(hint, extents)), dtype)


def ideal_us(extents: list[Any], dtype: Any) -> float:
    return max(memory_us(extents, dtype), arithmetic_us(extents, dtype))


def library_us(extents: list[Any], dtype: Any) -> float:
    batch, rows, inner, columns = map(hint, extents)
    if 1 in (rows, columns) and inner > 1:
        return memory_us(extents, dtype)
    if batch > 1 and min(rows, inner, columns) <= 8:
        return 3 * ideal_us(extents, dtype)
    if not is_unaligned(extents, dtype):
        return (1.5 if inner <= _UNROLLED else 1) * ideal_us(extents, dtype)
    return (2 if inner % 2 or columns % 2 else 1.6) * ideal_us(extents, dtype)


def method_us(extents: list[Any], dtype: Any) -> float:
    method = method_for(extents, dtype)
    if method == "sum":
        return max(memory_us(extents, dtype), math.prod(map(hint, extents)) / _TERMS_A_US)
    return 1.3 * ideal_us(extents, dtype) if method == "tiles" else library_us(extents, dtype)


def folding_gain_us(repeats: int, rows: int, inner: int, columns: int, dtype: Any) -> float:
    """Of one product in place of `repeats`, which have `rows` each and share their other operand."""
    tiled = [repeats, math.ceil(rows / _TILE_ROWS) * _TILE_ROWS, inner, columns]
    copy_us = rates.moving_us(2 * repeats * rows * inner * dtype.itemsize) + rates.KERNEL_US
    return arithmetic_us(tiled, dtype) - ideal_us([1, repeats * rows, inner, columns], dtype) - copy_us
