"""The custom ops: each row's loss, and what its gradients need."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from .. import rates
from ..custom_ops import custom_op
from . import exponentials, softmax
from .chunk import RowChunk
from .counted import CountedRows
from .formula import Formula

CHUNK_LOGITS = 2**28
CHUNK_ROWS = 4096  # with fewer, adding to the weight's gradient waits for memory
ROW_MULTIPLE = 128  # cuBLAS picks a kernel anew for each size that it has not seen

_OPERANDS = (
    "Tensor hidden, Tensor weight, Tensor? bias, Tensor targets, Tensor row_weights, SymInt classes,"
    " float scale, float cap, float smoothing, int? ignore_index"
)


def _linear_loss(
    hidden: Any, weight: Any, bias: Any, targets: Any, row_weights: Any, classes: int, *constants: Any
) -> tuple[Any, ...]:
    """Each row's loss and the gradients of their weighted sum, a chunk of rows at a time.

    Row i's loss is `losses[places[i]]`, and its gradient is likewise in `factors * d_hidden` unless that
    factor is 0. A row of weight 0 is ignored. `weight` may have more rows than there are classes.
    """
    formula, (for_hidden, for_weight, for_bias) = Formula(*constants[:4]), constants[4:]
    hidden, weight = _aligned(hidden), _aligned(weight)
    with torch.cuda.device_of(hidden), torch._C._DisableAutocast():
        counted = CountedRows(targets, row_weights, classes, formula.ignore_index)
        results = losses, factors, d_hidden, d_weight, d_bias = _results(hidden, weight, *constants[4:])
        flops = 2 * hidden.numel() * len(weight) * (1 + for_hidden + bool(for_weight))
        site = hidden.device, weight.shape, constants
        count = counted.count_if_it_pays(site, rates.multiplying_us(flops, hidden.dtype))
        way, rows, total = _way(hidden, formula), len(hidden), d_weight
        step = _chunk_rows(rows, len(weight))
        inputs = hidden.new_empty(step, hidden.shape[1])
        block: Any = hidden.new_empty(step, len(weight)) if for_hidden or for_weight or for_bias else None

        def fill(start: int, size: int, limit: Any = None) -> None:
            part = slice(start, start + size)
            chunk = RowChunk(
                counted.order[part], counted.targets[part], inputs[:size],
                None if block is None else block[:size], losses[part], factors[part], limit,
            )  # fmt: skip
            way.fill(chunk, hidden, weight, bias, row_weights, classes, formula)

        is_ahead = count is not None and way is exponentials
        if is_ahead:  # so that the GPU has work while the host waits
            fill(0, step, counted.count)
        if count is not None:
            rows = min(rows, _round_up(count.wait(), ROW_MULTIPLE))
        if not rows:
            d_weight.zero_()
        elif rows > 2 * step and d_weight.dtype != torch.float32:  # each chunk would round the sum once more
            total = torch.empty_like(d_weight, dtype=torch.float32)
        for start in range(0, rows, step or 1):
            size = min(step, rows - start)
            if start or not is_ahead:
                fill(start, size)
            if for_hidden:
                _multiply(block[:size], weight, d_hidden[start : start + size], adds=False)
            if for_weight:
                _multiply(block[:size].T, inputs[:size], total, adds=start > 0)
            if for_bias:
                _add_rows[(triton.cdiv(len(weight), 64),)](
                    block, factors[start:], d_bias, size, len(weight), ROWS=128, COLUMNS=64,
                    enable_fp_fusion=True,
                )  # fmt: skip
        if total is not d_weight:
            d_weight.copy_(total)
    return counted.places, *results


def _results(hidden: Any, weight: Any, for_hidden: bool, for_weight: Any, for_bias: bool) -> tuple[Any, ...]:
    rows, wide = hidden.shape[0], torch.float32
    return (
        hidden.new_zeros(rows, dtype=wide),
        hidden.new_zeros(rows, dtype=wide),
        hidden.new_empty(hidden.shape if for_hidden else 0, dtype=wide),
        hidden.new_empty(weight.shape if for_weight else 0, dtype=for_weight),
        hidden.new_zeros(weight.shape[0] if for_bias else 0, dtype=wide),
    )


def _fake_linear_loss(hidden: Any, weight: Any, *others: Any) -> tuple[Any, ...]:
    return _row_numbers(hidden), *_results(hidden, weight, *others[-3:])


def _linear_loss_whole(
    hidden: Any, weight: Any, bias: Any, targets: Any, row_weights: Any, classes: int, *constants: Any
) -> tuple[Any, ...]:
    """All rows as one chunk, which is kept for the backward pass."""
    formula, hidden, weight = Formula(*constants), _aligned(hidden), _aligned(weight)
    with torch.cuda.device_of(hidden), torch._C._DisableAutocast():
        counted = CountedRows(targets, row_weights, classes, formula.ignore_index)
        losses, factors, block = _whole_results(hidden, weight)
        if len(hidden):
            chunk = RowChunk(counted.order, counted.targets, torch.empty_like(hidden), block, losses, factors)
            _way(hidden, formula).fill(chunk, hidden, weight, bias, row_weights, classes, formula)
    return counted.places, losses, factors, counted.order, block


def _whole_results(hidden: Any, weight: Any) -> tuple[Any, ...]:
    losses, factors = (hidden.new_zeros(hidden.shape[0], dtype=torch.float32) for _ in range(2))
    return losses, factors, hidden.new_empty(hidden.shape[0], weight.shape[0])


def _fake_linear_loss_whole(hidden: Any, weight: Any, *_: Any) -> tuple[Any, ...]:
    losses, factors, block = _whole_results(hidden, weight)
    return _row_numbers(hidden), losses, factors, _row_numbers(hidden), block


def _row_numbers(hidden: Any) -> Any:
    return hidden.new_empty(hidden.shape[0], dtype=torch.int32)


def _way(hidden: Any, formula: Formula) -> Any:
    return exponentials if exponentials.suits(hidden, hidden.dtype, formula) else softmax


def _aligned(tensor: Any) -> Any:
    """A parameter may be a view into a flat buffer, at any offset."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _chunk_rows(rows: int, classes: int) -> int:
    """Chunks are about equal, and there are at least two."""
    chunks = max(2, triton.cdiv(rows, max(CHUNK_ROWS, CHUNK_LOGITS // classes)))
    return min(rows, _round_up(triton.cdiv(rows, chunks), ROW_MULTIPLE))


def _multiply(left: Any, right: Any, out: Any, adds: bool) -> None:
    if out.dtype == left.dtype or not out.is_cuda:  # only CUDA has `out_dtype`
        out.addmm_(left.to(out.dtype), right.to(out.dtype), beta=int(adds))
    elif adds:
        torch.addmm(out, left, right, out_dtype=out.dtype, out=out)
    else:
        torch.mm(left, right, out_dtype=out.dtype, out=out)


@triton.jit(do_not_specialize=["rows"])
def _add_rows(
    block: tl.tensor, factors: tl.tensor, total: tl.tensor, rows: tl.tensor, stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, rows, ROWS):
        row = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        values = tl.load(block + row * stride + column[None, :], (row < rows) & (column < stride)[None, :], 0)
        sums += values.to(tl.float32) * tl.load(factors + row, row < rows, 0)
    tl.store(total + column, tl.load(total + column, column < stride) + tl.sum(sums, 0), column < stride)


def _define(function: Any, fake: Any, more_operands: str, more_results: str) -> Any:
    results = f"Tensor places, Tensor losses, Tensor factors, {more_results}"
    schema = f"({_OPERANDS}{more_operands}) -> ({results})"
    return custom_op(fake, schema, [torch.Tag.needs_contiguous_strides])(function)


linear_loss = _define(
    _linear_loss,
    _fake_linear_loss,
    ", bool for_hidden, ScalarType? for_weight, bool for_bias",
    "Tensor d_hidden, Tensor d_weight, Tensor d_bias",
)
linear_loss_whole = _define(_linear_loss_whole, _fake_linear_loss_whole, "", "Tensor order, Tensor block")
