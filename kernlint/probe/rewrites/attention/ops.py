"""The custom ops that launch the attention kernels, and their derivative."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
import triton
from torch import Tensor

from ..custom_ops import custom_op
from ..rates import allows_tf32
from ..replacement import without_autocast
from . import kernels
from .block_mask import TILE, padded
from .configs import config_for

_LEVELS = 1 << 16  # of a random number for dropout
_NO_WEIGHT = 1e30  # as the logarithm of a row's sum. An infinity would make NaN in the backward pass
_stages_that_fit: dict[tuple[Any, ...], int] = {}


def _by_position(like: Tensor, length: int, size: int, splits: int = 1) -> Tensor:
    """Models split heads off the last dimension and join them again, so this layout needs no copy."""
    shape = (splits * like.shape[0], length, like.shape[1], size)
    return like.new_empty(shape, dtype=like.dtype if splits == 1 else torch.float32).transpose(1, 2)


def _forward_outputs(q: Tensor, v: Tensor, splits: int) -> tuple[Tensor, Tensor]:
    batch, heads, queries, _ = q.shape
    statistics = q.new_empty((batch, heads, splits, 2, queries), dtype=torch.float32)
    return _by_position(q, queries, v.shape[3], splits), statistics


@custom_op(lambda q, k, v, *rest: _forward_outputs(q, v, rest[-1]))
def attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor | None, spans: Tensor | None,
    seed: Tensor | None, scale: float, fill: float | None, dropout: float, one_row: bool, cap: float | None,
    empty_is_nan: bool, splits: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The result for each split of the keys, and each row's top score and the log2 of its sum of weights.

    `mask` is added to the scores, or else holds the bits of `block_mask`, where a 0 turns a score into `fill`
    or minus infinity. The full tiles of `spans` do not read it. With `cap`, a score is `cap * tanh(score)`.
    """
    out, statistics = _forward_outputs(q, v, splits)
    with torch.cuda.device_of(q):
        launch = _Launch(
            q, k, v, bias, mask, spans, seed, scale, fill, dropout, one_row, cap, out, statistics
        )
        launch(kernels.attention_forward, len(q) * out.stride(0), splits, empty_is_nan, splits=splits)
    return out, statistics


def _gradients(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, of_bias: bool) -> list[Tensor]:
    found = [_by_position(q, *each.shape[2:]) for each in (q, k, v)]
    return [*found, bias.new_empty((*q.shape[:3], bias.shape[3]))] if bias is not None and of_bias else found


@custom_op(lambda q, k, v, bias, *rest: _gradients(q, k, v, bias, rest[-1]))
def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor | None, spans: Tensor | None,
    seed: Tensor | None, scale: float, fill: float | None, dropout: float, one_row: bool, cap: float | None,
    out: Tensor, statistics: Tensor, d_out: Tensor, of_bias: bool,
) -> list[Tensor]:  # fmt: skip
    """The gradients of the queries, keys, values and perhaps the bias, for each head of the queries."""
    d_q, d_k, d_v, *d_bias = _gradients(q, k, v, bias, of_bias)
    if d_bias and spans is not None and fill is None:  # some tiles are skipped
        d_bias[0].zero_()
    by_row = q.new_empty((*q.shape[:2], 3, padded(q.shape[2])), dtype=torch.float32)
    shared = _with_strides(d_out, by_row)
    with torch.cuda.device_of(q):
        launch = _Launch(
            q, k, v, bias, mask, spans, seed, scale, fill, dropout, one_row, cap, out, statistics
        )
        of_queries, of_keys = _with_strides(d_q, d_bias[0] if d_bias else None), _with_strides(d_k, d_v)
        if not launch(kernels.attention_backward_queries, *shared, *of_queries, *of_keys):
            row_spans = padded(1 if one_row else q.shape[2]) // TILE.value
            launch(kernels.attention_backward_keys, *shared, *of_keys, row_spans)
    return [d_q, d_k, d_v, *d_bias]


def _with_strides(*tensors: Tensor | None) -> list[Any]:
    """A dimension of size 1 is broadcast."""
    found: list[Any] = []
    for each in tensors:
        strides = each is not None and zip(each.shape, each.stride(), strict=True)
        found += [each, tuple(stride * (size > 1) for size, stride in strides) if strides else None]
    return found


class _Launch:
    """The arguments that the three kernels share."""

    def __init__(self, *arguments: Any) -> None:
        q, k, v, bias, mask, spans, seed, scale, fill, dropout, one_row, cap, out, statistics = arguments
        (batch, heads, queries, qk_size), (_, _, keys, v_size) = q.shape, v.shape
        threshold, kept = min(round(dropout * _LEVELS), _LEVELS - 1), None
        if seed is not None:  # drawn again for the backward pass, so that nothing of this size is saved
            kept = seed.new_empty((batch, heads, padded(keys) // 32, padded(queries)), dtype=torch.int32)
            kernels.dropout_bits[(batch * heads * triton.cdiv(queries, 128),)](
                kept, kept.stride(), seed, *_with_strides(spans), heads, queries, keys, threshold, one_row,
                enable_fp_fusion=True,
            )  # fmt: skip
        added = [each for each in (bias, mask) if each is not None and each.is_floating_point()]
        self._types = [each.dtype for each in (q, *added)]
        self._matrices, self._queries, self._keys = batch * heads, queries, keys
        self._arguments = (
            *_with_strides(q, k, v, bias, mask, spans, kept, out),
            *(statistics, heads, queries, keys, added[0].shape[3] if added else 0),
            *(scale, fill or 0.0, cap, _LEVELS / (_LEVELS - threshold)),
        )
        blocks = [max(16, triton.next_power_of_2(size)) for size in (qk_size, v_size)]
        self._constants = (
            *(heads // k.shape[1], qk_size, blocks[0], v_size, blocks[1]),
            *(bool(added) or fill is not None or cap is not None, fill is not None, one_row),
            "tf32x3" if q.dtype == torch.float32 and not allows_tf32() else "tf32",
            q.dtype == torch.float32,
        )
        is_plain = not added and seed is None and cap is None
        self._config = functools.partial(config_for, q.device, q.dtype, max(blocks), queries, keys, is_plain)

    def __call__(self, kernel: Any, *arguments: Any, splits: int = 1) -> bool:
        """Whether one tile held all queries and keys."""
        rows, columns, warps, stages = self._config(kernel.__name__)
        by_keys = kernel is kernels.attention_backward_keys
        blocks = math.ceil(self._keys / columns if by_keys else self._queries / rows)
        is_short: bool = self._queries <= rows and self._keys <= columns
        key = (kernel.__name__, rows, columns, *self._constants, *self._types)
        while True:
            stages = _stages_that_fit.get(key, stages)
            try:
                kernel[(self._matrices * blocks, splits)](
                    *self._arguments, *arguments, *self._constants, is_short, rows, columns,
                    num_warps=warps, num_stages=stages, enable_fp_fusion=True,
                )  # fmt: skip
                return is_short
            except triton.OutOfResources:  # each stage also holds a tile of the bias and of the mask
                if stages == 1:
                    raise
                _stages_that_fit[key] = stages - 1


class Attention(torch.autograd.Function):
    """A sink only adds to each row's sum of weights, so the kernels need not know of it."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        *arguments, sink, unit = given
        out, statistics = attention(*arguments, 1)
        odds = None  # the logarithm of the keys' weight over the sink's
        if sink is not None:
            top, log_total = statistics.unbind(3)
            odds = (top * unit + log_total * math.log(2)).mT - sink
            out = (out * odds.sigmoid()).to(out.dtype)
            log_total = log_total - torch.nn.functional.logsigmoid(odds).mT / math.log(2)
            statistics = torch.stack([top, log_total.clamp(max=_NO_WEIGHT)], 3)
        ctx.save_for_backward(*arguments[:7], out, statistics, odds)
        ctx.numbers = arguments[7:-1]
        return out

    @staticmethod
    @without_autocast
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, out, statistics, odds = ctx.saved_tensors
        k, bias = tensors[1], tensors[3]
        d_out = d_out if d_out.stride(3) == 1 else d_out.contiguous()
        d_q, d_k, d_v, *d_bias = attention_backward(
            *tensors, *ctx.numbers, out, statistics, d_out, ctx.needs_input_grad[3]
        )
        if k.shape[1] != d_k.shape[1]:
            d_k, d_v = (each.unflatten(1, (k.shape[1], -1)).sum(2) for each in (d_k, d_v))
        d_sink = None if odds is None else -(-odds).sigmoid() * (d_out.float() * out).sum(3, keepdim=True)
        return d_q, d_k, d_v, d_bias[0].sum_to_size(bias.shape) if d_bias else None, *[None] * 9, d_sink, None
