"""cuDNN's fast kernels take channels last, so it converts any other layout around each call."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.inductor_prims import force_stride_order
from torch.fx import Graph, Node

from .. import nodes, rates
from ..layouts import has_any_layout, keep_layout
from ..nodes import example, hint, op
from ..replacement import GraphCall, Replacement, graph_function, without_autocast
from . import calls
from .calls import Convolution

_NORMS_BY_PLANE = "group_norm", "instance_norm"  # Inductor's code for them is slower with channels last
_NODES_A_CONVOLUTION = 100  # Inductor gives up at 300, and has about three nodes for each of Dynamo's
_LEFT_FIRST = "kernlint_leaves_channels_first"


def match(conv: Convolution) -> Replacement | None:
    if conv.dtype.itemsize > 2 or not torch.backends.cudnn.enabled or _is_channels_last(conv):
        return None
    is_planar = len(conv.kernel) == 2
    if conv.groups > 1 and not (conv.is_depthwise and is_planar) or max(conv.channels) < 16:
        return None
    is_matmul = set(conv.kernel + conv.stride) == {1}  # which cuDNN runs in either layout
    if conv.channels[0] == 1 or is_matmul and not has_any_layout(conv.input):
        return None
    if is_planar and not _leaves_channels_first(conv.node):
        return None
    if any(op(reader) in _NORMS_BY_PLANE for reader in nodes.readers(conv.node)):
        return None
    # Each pass reads and writes both tensors once more. Half of that may come back, where the layouts meet.
    gain_us = conv.passes * (conv.moving_us(conv.input) + conv.moving_us(conv.node))
    gain_us -= 2 * conv.moving_us(conv.weight) + rates.KERNEL_US
    geometry = conv.stride, conv.padding, conv.dilation, conv.output_padding, conv.groups
    call = GraphCall(channels_last_convolution, (conv.input, conv.weight, conv.bias, *geometry, conv.dtype))
    return Replacement(conv.node, call, "a convolution runs with channels last", gain_us, finish=keep_layout)


def _is_channels_last(conv: Convolution) -> bool:
    """torch follows either operand, but makes those of a 1-D convolution contiguous."""
    operands = example([conv.input, conv.weight])
    return len(conv.kernel) > 1 and any(
        hint(each.stride(1)) == 1 < hint(each.stride(-1)) for each in operands
    )


def _leaves_channels_first(node: Node) -> bool:
    """Inductor decides for a whole graph, so this is settled before any of its convolutions is replaced."""
    notes = node.graph.owning_module.meta
    if _LEFT_FIRST not in notes:
        notes[_LEFT_FIRST] = _predict(node.graph)
    return bool(notes[_LEFT_FIRST])


def _predict(graph: Graph) -> bool:
    config = torch._inductor.config
    found = [conv for node in graph.nodes if op(node) in calls.OPS and (conv := calls.read(node))]
    if config.force_layout_optimization or not config.layout_optimization:
        return False  # the user has chosen
    if any(conv.groups > 1 and not conv.is_depthwise for conv in found):
        return False  # those are slower with channels last, and layouts that alternate gain nothing
    if any(not nodes.surely(size == hint(size)) for conv in found for size in example(conv.input).shape):
        return True
    if len(graph.nodes) > _NODES_A_CONVOLUTION * len(found):
        return True
    weights = [example(conv.weight).shape for conv in found]
    narrows = any(2 * hint(shape[0]) <= hint(shape[1]) and hint(shape[2]) > 1 for shape in weights)
    is_small = all(max(hint(shape[0]), hint(shape[1])) <= 64 for shape in weights)
    return any(conv.passes > 1 for conv in found) and (narrows or is_small)


@graph_function
def channels_last_convolution(
    image: Any, weight: Any, bias: Any, stride: list[int], padding: list[tuple[int, int]],
    dilation: list[int], output_padding: list[int] | None, groups: int, dtype: Any,
) -> Any:  # fmt: skip
    image, weight = image.to(dtype), weight.to(dtype)
    if any(before != after for before, after in padding):
        image = F.pad(image, [side for before, after in reversed(padding) for side in (0, after - before)])
    flat = [1] * (image.ndim == 3)  # torch has no channels-last layout in one dimension
    sides = [0] * len(flat) + [before for before, _ in padding]
    extra = [0] * len(flat) + list(output_padding or [0] * len(stride))
    geometry = [*flat, *stride], sides, [*flat, *dilation], output_padding is not None, extra, groups
    operands = (_channels_last(each.unsqueeze(2) if flat else each) for each in (image, weight))
    result = _Convolve.apply(*operands, geometry)
    result = result.squeeze(2) if flat else result
    return result if bias is None else result + bias.to(dtype).view(-1, *[1] * len(stride))


def _channels_last(tensor: Any) -> Any:
    return tensor.contiguous(
        memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d
    )


class _Convolve(torch.autograd.Function):
    """Lays out the gradient in the graph, where the copy fuses. ATen would do so in a kernel of its own."""

    @staticmethod
    def forward(ctx: Any, image: Any, weight: Any, geometry: Any) -> Any:
        ctx.save_for_backward(image, weight)
        ctx.geometry = geometry
        # Inductor may choose the strides of a copy itself, and in three dimensions it takes channels first.
        if all(isinstance(size, int) for size in (*image.shape, *weight.shape)):  # or it keeps them all
            image, weight = (force_stride_order(each, each.stride()) for each in (image, weight))
        return torch.convolution(image, weight, None, *geometry)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        needed = [*ctx.needs_input_grad[:2], False]
        operands = _channels_last(grad), *ctx.saved_tensors
        return *torch.ops.aten.convolution_backward(*operands, None, *ctx.geometry, needed)[:2], None
