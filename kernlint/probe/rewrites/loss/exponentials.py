"""The fast way: the matmul itself writes `exp(logit - the target's logit)`, and no pass over them follows.

Softmax's division is one factor for each row, so it moves to the small side of the gradients' matmuls.
The logits are never rounded. The exponentials are, so their type needs the range of float32.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .chunk import RowChunk
from .formula import LN_2, LOG2_E, Formula, tanh

TILE = {
    "ROWS": 128,
    "COLUMNS": 256,
    "DEPTH": 64,
    "GROUP": 16,
    "FLATTEN": True,
    "PARTS": 2,
    "WS": False,
    "num_warps": 8,
    "num_stages": 4,
}
PROGRAMS_AN_SM = 1
_HEADROOM = tl.constexpr(40.0)  # in bits. A tile whose logits pass the target's by more takes its own shift


def suits(hidden: Any, formula: Formula) -> bool:
    """The tile is tuned for Hopper. Smoothing adds a term that has no factor in common with the rest."""
    is_hopper = hidden.is_cuda and _properties(hidden.device).major == 9
    return (
        is_hopper and hidden.dtype == torch.bfloat16 and hidden.shape[-1] % 8 == 0 and not formula.smoothing
    )


@functools.cache
def _properties(device: Any) -> Any:
    return torch.cuda.get_device_properties(device)


def fill(
    chunk: RowChunk, hidden: Any, weight: Any, bias: Any, row_weights: Any, classes: int, formula: Formula
) -> None:
    (rows, width), stride = chunk.inputs.shape, len(weight)
    down, across, deep = TILE["ROWS"], TILE["COLUMNS"], TILE["DEPTH"]
    tiles = triton.cdiv(stride, across)
    # Logits are in bits from here on.
    scale, cap = (
        (formula.scale, formula.cap * LOG2_E.value) if formula.cap else (formula.scale * LOG2_E.value, 0.0)
    )
    chosen, slopes = chunk.losses, chunk.factors  # until `_normalize` writes over them
    sums, shifts = hidden.new_empty((2, tiles, rows), dtype=torch.float32)
    _gather[(rows,)](
        hidden, weight, bias, chunk.order, chunk.targets, chunk.inputs, chosen, slopes, width, scale, cap,
        CAPS=bool(cap), BLOCK=1024,
    )  # fmt: skip
    processors = _properties(hidden.device).multi_processor_count if hidden.is_cuda else 2
    _multiply[(min(PROGRAMS_AN_SM * processors, tiles * triton.cdiv(rows, down)),)](
        TensorDescriptor.from_tensor(chunk.inputs, [down, deep]),
        TensorDescriptor.from_tensor(weight, [across, deep]),
        None if chunk.block is None else TensorDescriptor.from_tensor(chunk.block, [down, across // TILE['PARTS']]),
        bias, chunk.targets, chosen, sums, shifts, rows, scale, cap,
        CLASSES=classes, TILES=tiles, WIDTH=width, CAPS=bool(cap), **TILE,
    )  # fmt: skip
    _normalize[(triton.cdiv(rows, 16),)](
        chunk.block, chunk.inputs, chunk.order, chunk.targets, row_weights, sums, shifts, chosen, slopes,
        rows, tiles, stride, width, formula.scale * (formula.cap or 1.0), ROWS=16, COLUMNS=across, num_warps=8,
    )  # fmt: skip


@triton.jit
def _gather(
    hidden: tl.tensor, weight: tl.tensor, bias: tl.tensor, order: tl.tensor, targets: tl.tensor, inputs: tl.tensor, chosen: tl.tensor, slopes: tl.tensor,
    width: tl.tensor, scale: tl.tensor, cap: tl.tensor, CAPS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Copies a row of the hidden state, and works out its target's logit."""
    row = tl.program_id(0).to(tl.int64)
    source, target = tl.load(order + row).to(tl.int64), tl.load(targets + row).to(tl.int64)
    products = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        wanted = (at < width) & (target >= 0)
        x = tl.load(hidden + source * width + at, wanted, 0)
        tl.store(inputs + row * width + at, x, at < width)
        products += x.to(tl.float32) * tl.load(weight + target * width + at, wanted, 0).to(tl.float32)
    logit, slope = tl.sum(products), 1.0
    if bias is not None:
        logit += tl.load(bias + target, target >= 0, 0).to(tl.float32)
    logit *= scale
    if CAPS:
        bounded = tanh(logit)
        logit, slope = cap * bounded, 1 - bounded * bounded
    tl.store(chosen + row, logit)
    tl.store(slopes + row, slope)


@triton.jit
def _place(tile: tl.tensor, row_tiles: tl.tensor, TILES: tl.constexpr, GROUP: tl.constexpr) -> Any:
    """Tiles that run together share their operands in L2."""
    first = tile // (GROUP * TILES) * GROUP
    height, within = tl.minimum(row_tiles - first, GROUP), tile % (GROUP * TILES)
    return first + within % height, within // height


@triton.jit(do_not_specialize=["rows"])
def _multiply(
    inputs: tl.tensor, weight: tl.tensor, block: tl.tensor, bias: tl.tensor, targets: tl.tensor, chosen: tl.tensor, sums: tl.tensor, shifts: tl.tensor,
    rows: tl.tensor, scale: tl.tensor, cap: tl.tensor, CLASSES: tl.constexpr, TILES: tl.constexpr, WIDTH: tl.constexpr,
    CAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr,
 FLATTEN: tl.constexpr, PARTS: tl.constexpr, WS: tl.constexpr) -> None:  # fmt: skip
    """Writes the exponentials of all classes but the target, with each tile's sum and shift."""
    row_tiles = tl.cdiv(rows, ROWS)
    for tile in tl.range(
        tl.program_id(0), row_tiles * TILES, tl.num_programs(0), flatten=FLATTEN, warp_specialize=WS
    ):
        down, across = _place(tile, row_tiles, TILES, GROUP)
        x = tl.zeros([ROWS, COLUMNS], tl.float32)
        for start in range(0, WIDTH, DEPTH):
            x = tl.dot(inputs.load([down * ROWS, start]), weight.load([across * COLUMNS, start]).T, x)
        row, column = down * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
        left = CLASSES - across * COLUMNS
        if bias is not None:
            x += tl.load(bias + across * COLUMNS + column, column < left, 0).to(tl.float32)[None, :]
        to_bits = scale
        if CAPS:
            x, to_bits = tanh(x * scale), cap
            slope = 1 - x * x
        target = tl.load(targets + row, row < rows, -1) - across * COLUMNS
        x = tl.where(column[None, :] == target[:, None], -float("inf"), x)
        if CLASSES % COLUMNS:
            x = tl.where(column[None, :] < left, x, -float("inf"))
        top, shift = tl.max(x, 1) * to_bits, tl.maximum(tl.load(chosen + row, row < rows, 0), -1e30)
        shift = tl.where(top > shift + _HEADROOM, tl.ceil(top), shift)
        x = tl.exp2(x * to_bits - shift[:, None])
        tl.store(sums + across * rows + row, tl.sum(x, 1), row < rows)
        tl.store(shifts + across * rows + row, shift, row < rows)
        if block is not None:
            if CAPS:
                x *= slope
            if PARTS == 1:
                block.store([down * ROWS, across * COLUMNS], x.to(block.dtype))
            else:
                first, second = x.to(block.dtype).reshape(ROWS, 2, COLUMNS // 2).permute(0, 2, 1).split()
                block.store([down * ROWS, across * COLUMNS], first)
                block.store([down * ROWS, across * COLUMNS + COLUMNS // 2], second)


@triton.jit(do_not_specialize=["rows"])
def _normalize(
    block: tl.tensor, inputs: tl.tensor, order: tl.tensor, targets: tl.tensor, row_weights: tl.tensor, sums: tl.tensor, shifts: tl.tensor,
    losses: tl.tensor, factors: tl.tensor, rows: tl.tensor, tiles: tl.tensor, stride: tl.tensor, width: tl.tensor, steepness: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Finds each row's loss and factor, and fills in its target's gradient."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    target = tl.load(targets + row, row < rows, -1)
    counts, column = target >= 0, tl.arange(0, COLUMNS)
    chosen, slope = tl.load(losses + row, counts, 0), tl.load(factors + row, counts, 0)
    shift, others = tl.maximum(chosen, -1e30), tl.zeros([ROWS], tl.float32)
    for start in range(0, tiles, COLUMNS):
        at = (start + column)[None, :] * rows + row[:, None]
        wanted = counts[:, None] & (start + column < tiles)[None, :]
        own = tl.load(shifts + at, wanted, -1e30)
        higher = tl.maximum(shift, tl.max(own, 1))
        others *= tl.exp2(shift - higher)
        others += tl.sum(tl.load(sums + at, wanted, 0) * tl.exp2(own - higher[:, None]), 1)
        shift = higher
    total = others + tl.exp2(chosen - shift)
    tl.debug_barrier()  # every thread has read what is now written over
    tl.store(losses + row, tl.where(counts, (shift - chosen + tl.log2(total)) * LN_2, 0), row < rows)
    if block is not None:
        shifted = counts & (shift > chosen)
        if tl.max(shifted.to(tl.int32)):
            for tile in range(tiles):
                ratio = tl.exp2(tl.load(shifts + tile * rows + row, shifted, -1e30) - shift)
                entries = block + row[:, None] * stride + (tile * COLUMNS + column)[None, :]
                present = shifted[:, None] & (tile * COLUMNS + column < stride)[None, :]
                tl.store(entries, tl.load(entries, present, 0).to(tl.float32) * ratio[:, None], present)
            tl.debug_barrier()
        exact = -others * slope
        rounded = exact.to(block.dtype.element_ty)
        tl.store(block + row * stride + target, rounded, counts)
        # The target's entry is the row's largest, so the factor makes up for its rounding.
        is_normal = tl.abs(exact) > 1e-30
        amends = tl.where(is_normal, exact, 1) / tl.where(is_normal, rounded.to(tl.float32), 1)
        row_weight = tl.load(row_weights + tl.load(order + row, counts, 0), counts, 0)
        factor = row_weight * steepness * amends / total
        tl.store(factors + row, factor, row < rows)
        for start in range(0, width, COLUMNS):
            values = inputs + row[:, None] * width + (start + column)[None, :]
            inside = counts[:, None] & (start + column < width)[None, :]
            tl.store(values, tl.load(values, inside, 0).to(tl.float32) * factor[:, None], inside)
