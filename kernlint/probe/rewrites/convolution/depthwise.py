"""A short depthwise convolution along one dimension is a sum of shifts, which Inductor fuses."""

from __future__ import annotations

from typing import Any

import torch
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Node

from .. import nodes, rates
from ..layouts import is_written, keep_layout
from ..nodes import arguments, op, surely
from ..replacement import GraphCall, Replacement, graph_function, without_autocast
from .calls import Convolution

_MOST_TAPS = 7


def match(conv: Convolution) -> Replacement | None:
    if not conv.is_depthwise or conv.output_padding is not None or conv.stride != [1]:
        return None
    if conv.kernel[0] > _MOST_TAPS:
        return None
    signal, (before, after), absorbs = conv.input, conv.padding[0], []
    if sides := _zero_padding(signal):
        signal, before, after, absorbs = nodes.source(signal), before + sides[0], after + sides[1], [signal]
    # torch's own kernels take three times as long as moving the data does, and fuse with nothing.
    gain_us = conv.passes * 2 * (conv.moving_us(conv.input) + conv.moving_us(conv.node)) - rates.KERNEL_US
    call = GraphCall(
        shifted_sum, (signal, conv.weight, conv.bias, before, after, conv.dilation[0], conv.dtype)
    )
    summary = f"a depthwise convolution of {conv.kernel[0]} taps became a sum of shifts"
    return Replacement(conv.node, call, summary, gain_us, absorbs, finish=keep_layout)


def _zero_padding(node: Node) -> tuple[int, int] | None:
    if op(node) != "pad" or len(nodes.readers(node)) > 1:
        return None
    given = arguments(node, "input pad mode value", mode="constant")
    if given.mode != "constant" or given.value or is_written(node) or is_written(given.input):
        return None
    sides = list(given.pad) if isinstance(given.pad, (list, tuple)) else []
    is_plain = len(sides) >= 2 and all(isinstance(side, int) and side >= 0 for side in sides)
    return (sides[0], sides[1]) if is_plain and not any(sides[2:]) else None


@graph_function
def shifted_sum(
    signal: Any, weight: Any, bias: Any, before: int, after: int, dilation: int, dtype: Any
) -> Any:
    taps, wide = weight.shape[2], torch.promote_types(dtype, torch.float32)
    shifts = [tap * dilation - before for tap in range(taps)]
    length = signal.shape[2] + after - shifts[-1]
    signal, weight = signal.to(dtype), weight.to(wide).permute(2, 0, 1)
    bias = None if bias is None else bias.to(wide)[:, None]
    if not surely(signal.stride(1) == 1):
        return _Shifts.apply(signal, weight, bias, shifts, 2, length)
    return _Shifts.apply(signal.mT, weight.mT, None if bias is None else bias.mT, shifts, 1, length).mT


def _shifted(tensor: Any, dim: int, shift: int, length: Any) -> Any:
    """With zeros outside. A slice would add a guard on the length, and a padded copy would be stored."""
    at = torch.arange(length, device=tensor.device) + shift
    is_inside = ((at >= 0) & (at < tensor.shape[dim])).view(-1, *[1] * (tensor.ndim - dim - 1))
    shape = *tensor.shape[:dim], length, *tensor.shape[dim + 1 :]
    return torch.ops.aten._unsafe_masked_index(tensor, is_inside.expand(shape), [*[None] * dim, at], 0)


class _Shifts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, signal: Any, weight: Any, bias: Any, shifts: list[int], dim: int, length: Any
    ) -> Any:
        ctx.save_for_backward(signal, weight)
        ctx.shifts, ctx.dim = shifts, dim
        total: Any = sum(
            _shifted(signal, dim, shift, length) * weight[tap] for tap, shift in enumerate(shifts)
        )
        return (total if bias is None else total + bias).to(signal.dtype)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        (signal, weight), dim, gradients = ctx.saved_tensors, ctx.dim, [None] * 6
        # Stored, or each shift would compute it again. Inductor cannot sort strides that are symbolic.
        grad = force_stride_order(grad.contiguous().flatten(), [1]).view(grad.shape)
        # Shifts of the signal would be stored by the forward pass, so both gradients use these.
        shifted = [_shifted(grad, dim, -shift, signal.shape[dim]).to(weight.dtype) for shift in ctx.shifts]
        if ctx.needs_input_grad[0]:
            total: Any = sum(each * weight[tap] for tap, each in enumerate(shifted))
            gradients[0] = total.to(signal.dtype)
        if ctx.needs_input_grad[1]:
            gradients[1] = torch.stack([(each * signal).sum((0, dim)) for each in shifted]).view(weight.shape)
        if ctx.needs_input_grad[2]:
            gradients[2] = grad.sum((0, dim), dtype=weight.dtype).view(weight.shape[1:])
        return tuple(gradients)
