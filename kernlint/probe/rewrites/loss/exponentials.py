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

from ..arithmetic import LN_2, LOG2_E, tanh
from ..nodes import hint
from .chunk import RowChunk
from .formula import Formula

TILE = {"ROWS": 128, "COLUMNS": 256, "DEPTH": 64, "GROUP": 16, "num_warps": 8, "num_stages": 4}
_HEADROOM = tl.constexpr(40.0)  # in bits. A tile whose logits pass the target's by more takes its own shift


def suits(hidden: Any, dtype: Any, formula: Formula) -> bool:
    """The tile is tuned for Hopper. Smoothing adds a term that has no factor in common with the rest."""
    is_hopper = hidden.is_cuda and _properties(hidden.device).major == 9
    return is_hopper and dtype == torch.bfloat16 and hint(hidden.shape[-1]) % 8 == 0 and not formula.smoothing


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
    scale, cap = formula.scale * (1 if formula.cap else LOG2_E.value), formula.cap * LOG2_E.value
    chosen, slopes = chunk.losses, chunk.factors  # until `_normalize` writes over them
    partials = hidden.new_empty((tiles, rows, 2), dtype=torch.float32)
    # To read the target's tile again is cheaper than to look for the target in every tile.
    rereads = chunk.block is not None and not cap
    _gather[(rows,)](
        hidden, weight, bias, chunk.order, chunk.targets, chunk.inputs, chosen, slopes, width, scale, cap,
        CAPS=bool(cap), BLOCK=1024, enable_fp_fusion=True,
    )  # fmt: skip
    processors = _properties(hidden.device).multi_processor_count if hidden.is_cuda else 2
    _multiply[(min(processors, tiles * triton.cdiv(rows, down)),)](
        TensorDescriptor.from_tensor(chunk.inputs, [down, deep]),
        TensorDescriptor.from_tensor(weight, [across, deep]),
        None if chunk.block is None else TensorDescriptor.from_tensor(chunk.block, [down, across // 2]),
        bias, chunk.targets, chosen, partials, rows,
        chunk.order if chunk.limit is None else chunk.limit, int(chunk.limit is not None), scale, cap,
        CLASSES=classes, TILES=tiles, WIDTH=width, CAPS=bool(cap), REREADS=rereads, **TILE,
        enable_fp_fusion=True,
    )  # fmt: skip
    _normalize[(triton.cdiv(rows, 16),)](
        chunk.block, chunk.inputs, chunk.order, chunk.targets, row_weights, partials, chosen, slopes,
        rows, tiles, stride, width, formula.steepness, REREADS=rereads, ROWS=16, COLUMNS=across, num_warps=8,
        enable_fp_fusion=True,
    )  # fmt: skip


@triton.jit
def _gather(
    hidden: tl.tensor, weight: tl.tensor, bias: tl.tensor, order: tl.tensor, targets: tl.tensor,
    inputs: tl.tensor, chosen: tl.tensor, slopes: tl.tensor, width: tl.tensor, scale: tl.tensor,
    cap: tl.tensor, CAPS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Copies a row of the hidden state, and works out its target's logit."""
    row = tl.program_id(0).to(tl.int64)
    source, target = tl.load(order + row).to(tl.int64), tl.load(targets + row).to(tl.int64)
    products = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        wanted = at < tl.where(target >= 0, width, 0)
        x = tl.load(hidden + source * width + at, wanted, 0)
        tl.store(inputs + row * width + at, x, at < width)
        products += x.to(tl.float32) * tl.load(weight + target * width + at, wanted, 0).to(tl.float32)
    logit, slope = tl.sum(products), 1.0
    if bias is not None:
        logit += tl.load(bias + target, target >= 0, 0).to(tl.float32)
    logit *= scale
    if CAPS:
        bounded = tanh(logit, hidden.dtype.element_ty == tl.float32)
        logit, slope = cap * bounded, 1 - bounded * bounded
    tl.store(chosen + row, logit)
    tl.store(slopes + row, slope)


@triton.jit
def _place(tile: tl.tensor, row_tiles: tl.tensor, TILES: tl.constexpr, GROUP: tl.constexpr) -> Any:
    """Tiles that run together share their operands in L2."""
    first = tile // (GROUP * TILES) * GROUP
    height, within = tl.minimum(row_tiles - first, GROUP), tile % (GROUP * TILES)
    return first + within % height, within // height


@triton.jit
def _write(
    x: tl.tensor, block: tl.tensor, row: tl.tensor, column: tl.tensor, to_bits: tl.tensor, shift: tl.tensor,
    CAPS: tl.constexpr,
) -> Any:  # fmt: skip
    """Gives each row's sum."""
    values = tl.exp2(x * to_bits - shift[:, None])
    total = tl.sum(values, 1)
    if block is not None:
        if CAPS:
            values *= tl.maximum(1 - x * x, 0)
        block.store([row, column], values.to(block.dtype))
    return total


@triton.jit(do_not_specialize=["rows", "is_limited"])
def _multiply(
    inputs: tl.tensor, weight: tl.tensor, block: tl.tensor, bias: tl.tensor, targets: tl.tensor,
    chosen: tl.tensor, partials: tl.tensor, rows: tl.tensor, limit: tl.tensor, is_limited: tl.tensor,
    scale: tl.tensor, cap: tl.tensor, CLASSES: tl.constexpr, TILES: tl.constexpr, WIDTH: tl.constexpr,
    CAPS: tl.constexpr, REREADS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:  # fmt: skip
    """Writes the exponentials, and for each row of each tile their sum and their shift."""
    row_tiles = tl.cdiv(tl.minimum(rows, tl.load(limit, is_limited != 0, rows)), ROWS)
    for tile in tl.range(tl.program_id(0), row_tiles * TILES, tl.num_programs(0), flatten=True):
        down, across = _place(tile, row_tiles, TILES, GROUP)
        row = down * ROWS + tl.arange(0, ROWS)
        shift = tl.load(chosen + row, row < rows, 0)
        x = tl.zeros([ROWS, COLUMNS], tl.float32)
        for start in range(0, WIDTH, DEPTH):
            x = tl.dot(inputs.load([down * ROWS, start]), weight.load([across * COLUMNS, start]).T, x)
        column, left = tl.arange(0, COLUMNS), CLASSES - across * COLUMNS
        if bias is not None:
            x += tl.load(bias + across * COLUMNS + column, column < left, 0).to(tl.float32)[None, :]
        to_bits = scale
        if CAPS:
            x, to_bits = tanh(x * scale, inputs.dtype == tl.float32), cap
        if not REREADS:
            target = tl.load(targets + row, row < rows, -1) - across * COLUMNS
            x = tl.where(column[None, :] == target[:, None], -float("inf"), x)
        if CLASSES % COLUMNS:  # in every tile, as a branch here makes ptxas wait for each multiplication
            x = tl.where(column[None, :] < left, x, -float("inf"))
        top, shift = tl.max(x, 1) * to_bits, tl.maximum(shift, -1e30)
        shift = tl.where(top > shift + _HEADROOM, tl.ceil(top), shift)
        # By halves, which leaves shared memory for a fourth stage.
        first, second = x.reshape(ROWS, 2, COLUMNS // 2).permute(0, 2, 1).split()
        total = _write(first, block, down * ROWS, across * COLUMNS, to_bits, shift, CAPS)
        total += _write(second, block, down * ROWS, across * COLUMNS + COLUMNS // 2, to_bits, shift, CAPS)
        pairs = partials + 2 * (across.to(tl.int64) * rows + row)[:, None] + tl.arange(0, 2)[None, :]
        tl.store(pairs, tl.join(total, shift), (row < rows)[:, None])


@triton.jit(do_not_specialize=["rows"])
def _normalize(
    block: tl.tensor, inputs: tl.tensor, order: tl.tensor, targets: tl.tensor, row_weights: tl.tensor,
    partials: tl.tensor, losses: tl.tensor, factors: tl.tensor, rows: tl.tensor, tiles: tl.tensor,
    stride: tl.tensor, width: tl.tensor, steepness: tl.tensor, REREADS: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Finds each row's loss and factor, and fills in its target's gradient.

    The other classes are summed without the target, since 1 - p would cancel for a confident row.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    target = tl.load(targets + row, row < rows, -1)
    counts, column = target >= 0, tl.arange(0, COLUMNS)[None, :]
    chosen, slope = tl.load(losses + row, counts, 0), tl.load(factors + row, counts, 0)
    shift, others = tl.maximum(chosen, -1e30), tl.zeros([ROWS], tl.float32)
    for start in range(0, tiles, COLUMNS):
        pairs = partials + 2 * ((start + column).to(tl.int64) * rows + row[:, None])
        wanted = counts[:, None] & (start + column < tiles)
        shifts = tl.load(pairs + 1, wanted, -1e30)
        if REREADS:
            wanted &= start + column != (target // COLUMNS)[:, None]
        higher = tl.maximum(shift, tl.max(shifts, 1))
        others *= tl.exp2(shift - higher)
        others += tl.sum(tl.load(pairs, wanted, 0) * tl.exp2(shifts - higher[:, None]), 1)
        shift = higher
    if block is not None:
        shifted = counts & (shift > chosen)
        if tl.max(shifted.to(tl.int32)):
            for tile in range(tiles):
                ratio = tl.exp2(tl.load(partials + 2 * (tile * rows + row) + 1, shifted, -1e30) - shift)
                entries = block + row[:, None] * stride + tile * COLUMNS + column
                present = shifted[:, None] & (tile * COLUMNS + column < stride)
                tl.store(entries, tl.load(entries, present, 0).to(tl.float32) * ratio[:, None], present)
    tl.debug_barrier()
    own = tl.exp2(chosen - shift)
    if REREADS:
        pair = partials + 2 * ((target // COLUMNS).to(tl.int64) * rows + row)
        rest = tl.load(pair, counts, 0) * tl.exp2(tl.load(pair + 1, counts, -1e30) - shift) - own
        near = (target // COLUMNS * COLUMNS)[:, None] + column
        neighbours = tl.load(block + row[:, None] * stride + near, counts[:, None] & (near < stride), 0)
        rounded_rest = tl.sum(tl.where(near == target[:, None], 0, neighbours.to(tl.float32)), 1)
        others += tl.where(rounded_rest > own / 128, rest, rounded_rest)  # whichever is the more exact
        tl.debug_barrier()
    total = others + own
    tl.store(losses + row, tl.where(counts, (shift - chosen + tl.log2(total)) * LN_2, 0), row < rows)
    if block is not None:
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
            values = inputs + row[:, None] * width + start + column
            inside = counts[:, None] & (start + column < width)
            tl.store(values, tl.load(values, inside, 0).to(tl.float32) * factor[:, None], inside)
