"""Upsampling, whose gradient each input gathers from the outputs near it, one dimension at a time."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Node

from .. import nodes, rates
from ..choice import best
from ..layouts import has_any_layout, keep_layout
from ..nodes import arguments, example, hint, surely
from ..replacement import GraphCall, LeftAlone, Replacement, graph_function, without_autocast

# How many inputs an output reads along one dimension.
_SUPPORT = {"nearest": 1, "nearest-exact": 1, "linear": 2, "bilinear": 2, "trilinear": 2, "bicubic": 4}
_EXACT_FACTORS = 1, 2, 4, 8, 16  # in floating point, as a third is not
_ATOMICS_A_US = 1.5e5
_LOADS_A_US = 1e6


def match(node: Node) -> Replacement | None:
    names = "input size scale_factor mode align_corners recompute_scale_factor antialias"
    given, result = arguments(node, names, mode="nearest"), example(node)
    if not result.requires_grad or given.mode not in _SUPPORT or given.antialias:
        return None
    small, support, rank = example(given.input), _SUPPORT[given.mode], result.ndim - 2
    if not nodes.elements(small) or any(
        hint(a) > hint(b) for a, b in zip(small.shape, result.shape, strict=True)
    ):
        return None
    factors = given.scale_factor
    if factors is not None and not isinstance(factors, (list, tuple)):
        factors = [factors] * rank
    atomics = nodes.elements(result) * min(support**rank, support * rank)
    gain_us = atomics * (1 / _ATOMICS_A_US - 1 / _LOADS_A_US) - 2 * rank * rates.KERNEL_US
    options = given.mode, given.align_corners, given.recompute_scale_factor
    call = GraphCall(resized, (given.input, given.size, factors, *options, result.dtype))
    summary = f"the gradient of {given.mode} upsampling is gathered"
    new = best(
        Replacement(node, call, summary, gain_us, finish=keep_layout if has_any_layout(node) else None)
    )
    if new and any(isinstance(factor, Node) for factor in factors or ()):
        raise LeftAlone("its scale factor is not a constant")
    return new


@graph_function
def resized(small: Any, size: Any, factors: Any, mode: str, aligned: Any, recompute: Any, dtype: Any) -> Any:
    return _Resize.apply(small.to(dtype), size, factors, mode, aligned, recompute)


class _Resize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, small: Any, size: Any, factors: Any, mode: str, aligned: Any, recompute: Any
    ) -> Any:
        ctx.shape, ctx.mode, ctx.aligned = small.shape, mode, aligned
        ctx.factors = [None] * (small.ndim - 2) if factors is None or recompute else factors
        return F.interpolate(small, size, factors, mode, aligned, recompute)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
        channels = grad.ndim - 1 if surely(grad.stride(1) == 1) else 1  # Inductor lays out by this order
        wide = wide.movedim(1, channels)
        for dim, (inputs, factor) in enumerate(
            zip(ctx.shape[2:], ctx.factors, strict=True), 1 + (channels == 1)
        ):
            wide = _gathered(wide, dim, inputs, factor, ctx.mode, ctx.aligned)
        return wide.to(grad.dtype).movedim(channels, 1), None, None, None, None, None


def _gathered(grad: Any, dim: int, inputs: Any, factor: Any, mode: str, aligned: Any) -> Any:
    outputs, support = grad.shape[dim], _SUPPORT[mode]
    for times in _EXACT_FACTORS:
        if _is_times(times, inputs, outputs, factor) and 1 in (support, times):
            return grad.unflatten(dim, (inputs, times)).sum(dim + 1)
    first, last, taps = _windows(inputs, outputs, factor, mode, aligned, grad.device)
    output = first[:, None] + torch.arange(taps, device=grad.device)
    is_inside = (output >= 0) & (output <= last[:, None]) & (output < outputs)
    # torch's own weights: teeth this far apart never reach the same window.
    period = support + 4
    own = torch.arange(inputs, device=grad.device) % period
    combs = (own == torch.arange(period, device=grad.device)[:, None]).to(grad.dtype)
    reached = _along_one_dimension(combs, outputs, factor, mode, aligned)
    weights = torch.ops.aten._unsafe_masked_index(reached, is_inside, [own[:, None], output], 0)
    weights = weights.view(inputs, taps, *[1] * (grad.ndim - dim - 1))
    # Masked by weight, so that an infinity reaches only the inputs that it came from.
    counts = (weights != 0).expand(*grad.shape[:dim], inputs, taps, *grad.shape[dim + 1 :])
    near = torch.ops.aten._unsafe_masked_index(grad, counts, [*[None] * dim, output], 0)
    return (near * weights).sum(dim + 1)


def _is_times(times: int, inputs: Any, outputs: Any, factor: Any) -> bool:
    return factor in (None, times) and surely(outputs == times * inputs)


def _windows(
    inputs: Any, outputs: Any, factor: Any, mode: str, aligned: Any, device: Any
) -> tuple[Any, Any, Any]:
    """The first and last output that may read each input, and a bound on how many those are."""
    support, at = _SUPPORT[mode], torch.arange(inputs, device=device)
    factor = None if aligned else factor  # as in torch
    for times in () if aligned else _EXACT_FACTORS:
        if _is_times(times, inputs, outputs, factor):  # Inductor sees through these indices
            first = at * times - (support - 1) * times // 2
            return first, first + support * times - 1, support * times
    at = at.double()
    if factor:
        centre, ratio, width = (at + 0.5) * factor, factor, math.ceil(support * factor)
    else:
        above, below = (outputs - 1, torch.sym_max(inputs - 1, 1)) if aligned else (outputs, inputs)
        ratio, width = torch.full_like(at, above) / below, (support * above + below - 1) // below
        centre = (at if aligned else at + 0.5) * ratio
    centre = centre if aligned or mode == "nearest" else centre - 0.5
    # torch rounds positions to float32, and its kernels differ on a factor that the sizes do not bear out.
    slack = 1 if factor and factor % 1 else 0
    reach = ratio * support / 2 + centre.abs() * 2**-21 + 2**-10 + slack
    first, last = (centre - reach).ceil().clamp(min=0).long(), (centre + reach).floor().long()
    first = force_stride_order(first.int(), [1])  # stored, or each element would work it out again
    return first, last, width + 1 + 2 * slack + (outputs + 2**12) // 2**20


def _along_one_dimension(rows: Any, outputs: Any, factor: Any, mode: str, aligned: Any) -> Any:
    size, factors = (None, (1.0, float(factor))) if factor else ((1, outputs), None)
    mode = "bilinear" if mode.endswith("linear") else mode
    return F.interpolate(rows[None, :, None], size, factors, mode, aligned)[0, :, 0]
