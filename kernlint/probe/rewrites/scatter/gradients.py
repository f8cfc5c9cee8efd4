"""Lookups with the forward pass that they had, and another way to sum their gradient."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..nodes import surely
from ..replacement import graph_function, without_autocast
from .one_hot import one_hot_sums, transposed_copy

ELEMENTWISE = "gather", "take_along_dim"  # their index has the shape of their result


@graph_function
def looked_up(
    kind: str, table: Any, indices: list[Any], dim: int, method: str, copies: int, padding: Any = None
) -> Any:
    return _Lookup.apply(table, None, (kind, dim, method, copies, padding), *indices)


@graph_function
def scaled_lookup(
    kind: str, table: Any, indices: list[Any], dim: int, scale: Any, divides: bool, is_transposed: bool
) -> Any:
    one = torch.ones((), dtype=torch.float32, device=table.device)
    result = _Lookup.apply(
        table, one / scale if divides else one * scale, (kind, dim, "one_hot", 0, None), *indices
    )
    return result.mT if is_transposed else result


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Any, factor: Any, plan: tuple[Any, ...], *indices: Any) -> Any:
        ctx.plan, ctx.shape, (kind, dim, *_) = plan, table.shape, plan
        ctx.save_for_backward(factor, *([_unexpanded(indices[0], dim)] if kind in ELEMENTWISE else indices))
        if kind == "embedding":
            found = torch.embedding(table, indices[0])
        elif kind == "getitem":
            found = torch.ops.aten.index(table, [*[None] * dim, *indices])
        elif kind == "take_along_dim":
            found = table.take_along_dim(indices[0], dim)
        else:
            found = getattr(table, kind)(dim, indices[0])
        return found if factor is None else (found.float() * factor).to(found.dtype)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        (factor, *indices), (kind, dim, method, copies, padding) = ctx.saved_tensors, ctx.plan
        end = dim + len(indices)
        before, chosen, after = ctx.shape[:dim], ctx.shape[dim:end], ctx.shape[end:]
        index, rows = _flat_index(indices, chosen), math.prod(chosen)
        if kind not in ELEMENTWISE:
            index = index.reshape(*[1] * len(before), index.numel(), *[1] * len(after))
            grad = grad.reshape(*before, index.numel(), *after)
        if padding is not None:
            grad = grad.masked_fill(index == padding % rows, 0)
        if method == "one_hot":
            sums = _by_one_hot(grad, index, rows, factor)
        elif method == "slots":
            sums = _by_slots(grad, index, dim, rows)
        else:
            sums = _by_copies(grad, index, dim, rows, copies)
        return sums.to(grad.dtype).reshape(ctx.shape), None, None, *[None] * len(indices)


def _unexpanded(index: Any, dim: int) -> Any:
    for at in range(index.ndim):
        if at != dim and surely(index.stride(at) == 0):
            index = index.narrow(at, 0, 1)
    return index


def _flat_index(indices: Any, sizes: Any) -> Any:
    flat = 0
    for index, size in zip(indices, sizes, strict=True):
        flat = flat * size + torch.where(index < 0, index + size, index).long()
    return flat


def _resized(tensor: Any, dim: int, size: Any) -> list[Any]:
    return [*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]]


def _positions(index: Any, dim: int) -> Any:
    return torch.arange(index.shape[dim], device=index.device).view(-1, *[1] * (index.ndim - dim - 1))


def _scattered(grad: Any, index: Any, dim: int, rows: Any) -> Any:
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    return wide.new_zeros(_resized(grad, dim, rows)).scatter_add(dim, index.expand(grad.shape), wide)


def _by_copies(grad: Any, index: Any, dim: int, rows: Any, copies: int) -> Any:
    """Neighbouring picks add to different copies of the table."""
    spread = index + _positions(index, dim) % copies * rows
    return _scattered(grad, spread, dim, copies * rows).unflatten(dim, (copies, rows)).sum(dim)


def _by_slots(grad: Any, index: Any, dim: int, rows: Any) -> Any:
    """Each row is summed at the position of one of its picks, whichever. The table then gathers its rows."""
    unread = index.new_full(_resized(index, dim, rows), -1)
    slots = unread.scatter(dim, index, _positions(index, dim).expand(index.shape))
    sums = _scattered(grad, slots.gather(dim, index), dim, grad.shape[dim])
    return torch.where(slots >= 0, sums.gather(dim, slots.clamp(min=0).expand(_resized(grad, dim, rows))), 0)


def _by_one_hot(grad: Any, index: Any, rows: Any, factor: Any) -> Any:
    last = grad.ndim - 1
    order = sorted(range(last), key=lambda at: not surely(index.shape[at] == 1)) + [last]
    index, grad = index.permute(order), grad.permute(order)
    groups, picks = math.prod(index.shape[:-1]), index.shape[-1]
    lines = grad.reshape(-1, groups, picks)
    if surely(lines.stride(1) == 1) and not surely(groups == 1):
        lines = transposed_copy(lines.mT)
    sums = one_hot_sums(lines, index.reshape(groups, picks).int(), factor, rows)
    return sums.view(*grad.shape[:-1], rows).permute([order.index(at) for at in range(grad.ndim)])
