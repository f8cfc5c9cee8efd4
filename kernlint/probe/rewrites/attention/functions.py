"""The functions that a rewritten graph calls. Their tensors have a batch, heads, positions and one more."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nodes import surely
from ..replacement import graph_function
from .block_mask import WIDEST_BLOCK, block_mask
from .ops import Attention, attention
from .site import MASKED


@graph_function
def permuted(tensor: Tensor, without: int | None, order: list[int]) -> Tensor:
    return (tensor if without is None else tensor.squeeze(without)).permute(order)


@graph_function
def with_heads(tensor: Tensor, trailing: list[int] | None, heads: int, batch: Any = None) -> Tensor:
    """It broadcasts to batch dimensions that end in `trailing`, which are regrouped as a batch and `heads`.

    `batch` is a list of tensors whose batch dimensions have that many elements when broadcast together.
    """
    tensor = tensor[(None,) * ((4 if trailing is None else len(trailing) + 3) - tensor.ndim)]
    if trailing is None:
        return tensor
    if batch is not None:
        matrices = math.prod(torch.broadcast_shapes(*(each.shape[:-2] for each in batch)))
        tensor = tensor.expand(matrices // math.prod(trailing), *trailing, -1, -1)
    return tensor.reshape(-1, heads, *tensor.shape[-2:])


@graph_function
def without_heads(result: Tensor, trailing: list[int] | None, order: list[int] | None) -> Tensor:
    result = result if trailing is None else result.reshape(-1, *trailing, *result.shape[-2:])
    return result.permute(order) if order else result


@graph_function
def visible(masks: list[Tensor], hides: list[bool]) -> Tensor:
    shown = (~mask if hidden else mask for mask, hidden in zip(masks, hides, strict=True))
    return functools.reduce(operator.and_, shown)


@graph_function
def summed(biases: list[Tensor], factors: list[float], dtypes: list[Any]) -> Tensor:
    """One bias is widened by the kernel. Several are added up as the program did."""
    if factors == [1] and biases[0].is_floating_point() and biases[0].itemsize < dtypes[0].itemsize:
        return biases[0]
    terms = zip(biases, factors, dtypes, strict=True)
    return functools.reduce(
        operator.add,
        (bias.to(dtype) * factor if factor != 1 else bias.to(dtype) for bias, factor, dtype in terms),
    )


@graph_function
def scaled(q: Tensor, factor: Tensor, power: float) -> Tensor:
    """A query's factor is that of its row of scores."""
    return q.float() * factor if power > 0 else q.float() / factor


@graph_function
def summarized(mask: Tensor, has_bias: bool, fills: bool) -> tuple[Tensor, Tensor | None]:
    """The mask as the kernels read it, and the spans of its tiles.

    Only minus infinity hides a score for certain. A finite value does so beside a far higher score in its
    row, which a bias could take away.
    """
    if mask.dtype != torch.bool:
        if surely(mask.shape[3] <= WIDEST_BLOCK):  # too few tiles to be worth a look
            return _aligned(mask), None
        limits = mask.new_full((1, 1, 1), -math.inf).float() if has_bias else mask.amax(3).float() + MASKED
        return _aligned(mask), block_mask(_dense_rows(mask), limits)[1]
    limits = None if not fills else mask.new_ones((1, 1, 1)) if has_bias else ~mask.any(3)
    return block_mask(_dense_rows(mask), limits)  # type: ignore[no-any-return]


@graph_function
def by_torch(
    q: Tensor, k: Tensor, v: Tensor, dtype: Any, scale: float, dropout: float, is_causal: bool
) -> Tensor:
    q, k, v = _alike(q, k, v, dtype)
    shares = k.shape[1] != q.shape[1]
    if shares and not takes_shared_heads(q, k, v, is_causal):
        k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
        shares = False
    return F.scaled_dot_product_attention(
        q, k, v, None, dropout, is_causal, scale=scale, enable_gqa=bool(shares)
    )


def takes_shared_heads(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> bool:
    """Only the flash kernel takes them on every card and release. Otherwise torch would not fuse at all."""
    size = q.shape[3]
    return bool(
        torch.backends.cuda.flash_sdp_enabled()
        and q.dtype.itemsize == 2
        and size == v.shape[3]
        and size % 8 == 0
        and size <= 192
        and not (is_causal and q.shape[2] != k.shape[2])
    )


@graph_function
def by_tiles(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, summary: Any, *,
    dtype: Any, scale: float, dropout: float, fill: float | None, one_row: bool, cap: float | None,
    sink: Tensor | None, empty_is_nan: bool, splits: int,
) -> Tensor:  # fmt: skip
    q, k, v = _alike(q, k, v, dtype)
    mask, spans = summary or (None, None)
    shape = (*q.shape[:3], v.shape[3])
    is_wide = any(each is not None for each in (bias, fill, cap)) or (
        mask is not None and mask.is_floating_point()
    )
    bias = None if bias is None else _aligned(bias.expand(-1, -1, -1, k.shape[2]))
    if q.shape[2] == 1 and all(each is None or each.shape[1] == 1 for each in (bias, mask)):
        q = q.reshape(q.shape[0], k.shape[1], -1, q.shape[3])  # a group's heads then read their keys once
    if sink is not None:
        sink = sink.float().expand(*shape[:3], 1).reshape(*q.shape[:3], 1)
    seed = torch.randint(1 << 62, (1,), device=q.device) if dropout else None
    arguments = (q, k, v, bias, mask, spans, seed, scale, fill, dropout, one_row, cap)
    unit = 1 if is_wide else scale  # the kernel's top score lacks the scale unless it is wide
    if splits == 1:
        return Attention.apply(*arguments, empty_is_nan, sink, unit).reshape(shape)
    parts, statistics = attention(*arguments, False, splits)
    top, log_total = statistics.permute(3, 2, 0, 1, 4)[..., None]
    weights = ((top - top.amax(0)) * (unit * math.log2(math.e)) + log_total).exp2()
    total = weights.sum(0) if sink is None else weights.sum(0) + (sink - top.amax(0) * unit).exp()
    result = (parts.unflatten(0, (splits, -1)) * weights).sum(0) / total
    result = result if empty_is_nan else result.masked_fill(top.amax(0) == -math.inf, 0)
    return result.to(dtype).reshape(shape)


def _alike(q: Tensor, k: Tensor, v: Tensor, dtype: Any) -> list[Tensor]:
    """Of one type and batch size, and with as many heads of keys as of values."""
    (batch,) = torch.broadcast_shapes(*(each.shape[:1] for each in (q, k, v)))
    shared = max(k.shape[1], v.shape[1])
    if k.shape[1] not in (1, shared) or v.shape[1] not in (1, shared):
        shared = math.lcm(int(k.shape[1]), int(v.shape[1]))
        k, v = (each.repeat_interleave(shared // each.shape[1], 1) for each in (k, v))
    heads = (max(q.shape[1], shared), shared, shared)
    return [
        _dense_rows(each.to(dtype)).expand(batch, n, -1, -1) for each, n in zip((q, k, v), heads, strict=True)
    ]


def _aligned(tensor: Tensor) -> Tensor:
    """Rows that start on 16 elements are loaded whole. A symbolic length would need a guard."""
    keys = tensor.shape[3]
    return F.pad(tensor, (0, -keys % 16)) if isinstance(keys, int) and keys % 16 else _dense_rows(tensor)


def _dense_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(3) == 1 else tensor.contiguous()
