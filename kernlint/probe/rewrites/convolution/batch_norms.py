"""A batch norm that now gets its channels last, over a number of pixels that varies.

Inductor splits such a sum by a division at each element, which halves the speed of the backward pass.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from .. import nodes, rates
from ..choice import best
from ..layouts import has_any_layout, keep_layout
from ..nodes import arguments, example, hint, surely
from ..replacement import GraphCall, Replacement, graph_function, without_autocast

_LEAST_ROW = 14  # pixels; the sums of shorter rows take much memory


def match(node: Node) -> Replacement | None:
    if node.target is not torch.nn.functional.batch_norm or not has_any_layout(node):
        return None
    names = "input running_mean running_var weight bias training momentum eps"
    given, result = arguments(node, names, momentum=0.1, eps=1e-5), example(node)
    is_varying = not surely(result.numel() == nodes.elements(result))
    if not (given.training is True and result.requires_grad and is_varying and result.ndim >= 4):
        return None
    if hint(result.shape[-1]) < _LEAST_ROW or result.dtype != example(given.input).dtype:
        return None
    if not all(isinstance(each, float) for each in (given.momentum, given.eps)):
        return None
    operands = given.input, given.weight, given.bias, given.running_mean, given.running_var
    call = GraphCall(normalized, (*operands, given.momentum, given.eps))
    gain_us = rates.moving_us(2 * nodes.elements(result) * result.itemsize) - 2 * rates.KERNEL_US
    summary = "the batch norm after a convolution sums its gradient in two steps"
    return best(Replacement(node, call, summary, gain_us, finish=keep_layout))


@graph_function
def normalized(
    image: Any, weight: Any, bias: Any, means: Any, variances: Any, momentum: float, eps: float
) -> Any:
    return _Normalize.apply(image, weight, bias, means, variances, momentum, eps)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Any, weight: Any, bias: Any, *rest: Any) -> Any:
        means, variances, momentum, eps = rest
        result, mean, scale = torch.native_batch_norm(
            image, weight, bias, means, variances, True, momentum, eps
        )
        ctx.save_for_backward(image, weight, mean, scale)
        return result

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        image, weight, mean, scale = ctx.saved_tensors
        shape, wide = (-1, *[1] * (image.ndim - 2)), torch.promote_types(image.dtype, torch.float32)
        grad, scale = grad.to(wide), scale.to(wide).view(shape)
        normal = (image.to(wide) - mean.view(shape)) * scale
        by_bias, by_weight = _by_channel(grad), _by_channel(grad * normal)
        pixels = image.numel() // image.shape[1]
        by_image = (grad - (by_bias / pixels).view(shape) - normal * (by_weight / pixels).view(shape)) * scale
        by_image = by_image if weight is None else by_image * weight.view(shape)
        gradients = zip((by_image.to(image.dtype), by_weight, by_bias), ctx.needs_input_grad, strict=False)
        return *(each if is_needed else None for each, is_needed in gradients), None, None, None, None


def _by_channel(terms: Any) -> Any:
    """In two steps, of which the first has a fixed length or is short."""
    if all(surely(size == hint(size)) for size in terms.shape[2:]):
        return terms.sum(tuple(range(2, terms.ndim))).sum(0)
    return terms.sum(-1).sum((0, *range(2, terms.ndim - 1)))
