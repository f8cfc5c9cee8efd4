"""The custom op: each row's loss, and the gradients of their weighted sum, a chunk of rows at a time."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from .. import NAMESPACE, rates
from . import exponentials, softmax
from .chunk import RowChunk
from .counted import CountedRows
from .formula import Formula

CHUNK_LOGITS = 2**28
CHUNK_ROWS = 4096  # with fewer, adding to the weight's gradient waits for memory
ROW_MULTIPLE = 128  # cuBLAS picks a kernel anew for each size that it has not seen
NARROW_CHUNKS = 2

_library = torch.library.Library(NAMESPACE, "FRAGMENT")
_library.define(
    "linear_loss(Tensor hidden, Tensor weight, Tensor? bias, Tensor targets, Tensor row_weights, SymInt classes,"
    " float scale, float cap, float smoothing, int? ignore_index, bool for_hidden, ScalarType? for_weight,"
    " bool for_bias) -> (Tensor places, Tensor losses, Tensor factors, Tensor d_hidden, Tensor d_weight,"
    " Tensor d_bias)",
    tags=[torch.Tag.needs_contiguous_strides],
)


def _results(hidden: Any, weight: Any, for_hidden: bool, for_weight: Any, for_bias: bool) -> tuple[Any, ...]:
    rows, wide = hidden.shape[0], torch.float32
    return (
        hidden.new_zeros(rows, dtype=wide),
        hidden.new_zeros(rows, dtype=wide),
        hidden.new_empty(hidden.shape if for_hidden else 0, dtype=wide),
        hidden.new_empty(weight.shape if for_weight else 0, dtype=for_weight),
        hidden.new_zeros(weight.shape[0] if for_bias else 0, dtype=wide),
    )


def _shapes(hidden: Any, weight: Any, *arguments: Any) -> tuple[Any, ...]:
    return hidden.new_empty(hidden.shape[0], dtype=torch.int32), *_results(hidden, weight, *arguments[-3:])


def _linear_loss(
    hidden: Any, weight: Any, bias: Any, targets: Any, row_weights: Any, classes: int, *constants: Any
) -> tuple[Any, ...]:
    """Row i's loss is `losses[places[i]]`. Its gradient is likewise in `factors * d_hidden`, where that
    factor is not 0. A row of weight 0 is ignored. `weight` may have more rows than there are classes.
    """
    formula, (for_hidden, for_weight, for_bias) = Formula(*constants[:4]), constants[4:]
    hidden, weight, targets, row_weights = map(_aligned, (hidden, weight, targets, row_weights))
    with torch.cuda.device_of(hidden), torch._C._DisableAutocast():
        counted = CountedRows(targets, row_weights, classes, formula.ignore_index)
        results = losses, factors, d_hidden, d_weight, d_bias = _results(hidden, weight, *constants[4:])
        way = exponentials if exponentials.suits(hidden, formula) else softmax
        flops = 2 * hidden.numel() * len(weight) * (1 + for_hidden + bool(for_weight))
        site = hidden.device, weight.shape, constants
        rows = counted.to_compute(site, rates.multiplying_us(flops, hidden.dtype)) if len(hidden) else 0
        if not rows:
            d_weight.zero_()
            return counted.places, *results
        rows = min(len(hidden), _round_up(rows, ROW_MULTIPLE))
        step = _chunk_rows(rows, len(hidden), len(weight))
        inputs = hidden.new_empty(step, hidden.shape[1])
        block = hidden.new_empty(step, len(weight)) if for_hidden or for_weight or for_bias else None
        # Each chunk rounds the sum once more.
        total = d_weight if rows <= NARROW_CHUNKS * step else _wide_like(d_weight)
        for start in range(0, rows, step):
            part, size = slice(start, min(start + step, rows)), min(step, rows - start)
            chunk = RowChunk(
                counted.order[part], counted.targets[part], inputs[:size],
                None if block is None else block[:size], losses[part], factors[part],
            )  # fmt: skip
            way.fill(chunk, hidden, weight, bias, row_weights, classes, formula)
            if for_hidden:
                _multiply(chunk.block, weight, d_hidden[part], adds=False)
            if for_weight:
                _multiply(chunk.block.T, chunk.inputs, total, adds=start > 0)
            if for_bias:
                grid = (triton.cdiv(len(weight), 64),)
                _add_rows[grid](chunk.block, chunk.factors, d_bias, size, len(weight), ROWS=128, COLUMNS=64)
        if total is not d_weight:
            d_weight.copy_(total)
    return counted.places, *results


def _aligned(tensor: Any) -> Any:
    """A parameter may be a view into a flat buffer, at any offset."""
    is_fit = tensor.is_contiguous() and tensor.data_ptr() % 16 == 0
    return tensor if is_fit else tensor.clone(memory_format=torch.contiguous_format)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _chunk_rows(rows: int, all_rows: int, classes: int) -> int:
    """Chunks are about equal, and none has much over half of the batch."""
    most = min(max(CHUNK_ROWS, CHUNK_LOGITS // classes), _round_up(-(-all_rows // 2), ROW_MULTIPLE))
    return min(rows, _round_up(-(-rows // -(-rows // most)), ROW_MULTIPLE))


def _wide_like(tensor: Any) -> Any:
    return tensor if tensor.dtype == torch.float32 else torch.empty_like(tensor, dtype=torch.float32)


def _multiply(left: Any, right: Any, out: Any, adds: bool) -> None:
    if out.dtype == left.dtype or not out.is_cuda:  # only CUDA has `out_dtype`
        out.addmm_(left.to(out.dtype), right.to(out.dtype), beta=int(adds))
    elif adds:
        torch.addmm(out, left, right, out_dtype=out.dtype, out=out)
    else:
        torch.mm(left, right, out_dtype=out.dtype, out=out)


@triton.jit(do_not_specialize=["rows"])
def _add_rows(
    block: tl.tensor,
    factors: tl.tensor,
    total: tl.tensor,
    rows: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, rows, ROWS):
        row = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        values = tl.load(block + row * stride + column[None, :], (row < rows) & (column < stride)[None, :], 0)
        sums += values.to(tl.float32) * tl.load(factors + row, row < rows, 0)
    tl.store(total + column, tl.load(total + column, column < stride) + tl.sum(sums, 0), column < stride)


_library.impl("linear_loss", _linear_loss, "CompositeExplicitAutograd")
torch.library.register_fake(f"{NAMESPACE}::linear_loss", _shapes, lib=_library)
linear_loss = getattr(torch.ops, NAMESPACE).linear_loss.default
