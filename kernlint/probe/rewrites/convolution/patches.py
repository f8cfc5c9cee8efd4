"""A convolution whose stride is its size is a matmul. cuDNN is slow on it where the channels are few."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

from .. import nodes, rates
from ..layouts import keep_layout
from ..nodes import example, hint, surely
from ..replacement import GraphCall, Replacement, graph_function
from .calls import Convolution

_ALIGNMENT = 8


def match(conv: Convolution) -> Replacement | None:
    is_tiling = conv.stride == conv.kernel and set(conv.dilation) == {1} and math.prod(conv.kernel) > 1
    if (
        not is_tiling
        or conv.groups > 1
        or conv.output_padding is not None
        or not conv.channels[0] % _ALIGNMENT
    ):
        return None
    if conv.dtype.itemsize > 2 and not rates.allows_tf32():
        return None  # cuDNN may use the tensor cores for float32, where a matmul may not
    flops = 2 * nodes.elements(example(conv.node)) * conv.channels[0] * math.prod(conv.kernel)
    ideal_us = max(
        rates.multiplying_us(flops, conv.dtype), conv.moving_us(conv.input) + conv.moving_us(conv.node)
    )
    # cuDNN pads the channels or does without the tensor cores, and takes several times as long.
    gain_us = conv.passes * 2 * ideal_us - 2 * conv.moving_us(conv.input) - rates.KERNEL_US
    call = GraphCall(patch_product, (conv.input, conv.weight, conv.bias, conv.padding, conv.dtype))
    summary = f"a convolution over patches of {'x'.join(map(str, conv.kernel))} became a matmul"
    return Replacement(conv.node, call, summary, gain_us, finish=keep_layout)


@graph_function
def patch_product(image: Any, weight: Any, bias: Any, padding: list[tuple[int, int]], dtype: Any) -> Any:
    image, weight, kernel = image.to(dtype), weight.to(dtype), [hint(size) for size in weight.shape[2:]]
    if any(map(any, padding)):
        image = F.pad(image, [side for sides in reversed(padding) for side in sides])
    grid = [size // step for size, step in zip(image.shape[2:], kernel, strict=True)]
    is_static = all(surely(size == hint(size)) for size in image.shape[2:])
    patches = (_viewed if is_static else _indexed)(image, grid, kernel)
    width = hint(weight.shape[1]) * math.prod(kernel)
    if surely(image.stride(1) == 1):  # the copy reads runs as long as it can
        patches, weight = patches.movedim(len(grid) + 1, -1), weight.movedim(1, -1)
    weight = weight.flatten(1)
    patches = patches.contiguous().view(image.shape[0] * math.prod(grid), width)
    if more := -width % _ALIGNMENT:
        patches, weight = F.pad(patches, (0, more)), F.pad(weight, (0, more))
    product = F.linear(patches, weight, None if bias is None else bias.to(dtype))
    return product.view(image.shape[0], *grid, weight.shape[0]).movedim(-1, 1)


def _viewed(image: Any, grid: list[Any], kernel: list[int]) -> Any:
    """By batch, place in the grid, channel and place in the patch."""
    pairs = list(zip(map(hint, grid), kernel, strict=True))
    whole = image[(..., *(slice(count * size) for count, size in pairs))]
    split = whole.view(*image.shape[:2], *(size for pair in pairs for size in pair))
    return split.permute(0, *range(2, split.ndim, 2), 1, *range(3, split.ndim, 2))


def _indexed(image: Any, grid: list[Any], kernel: list[int]) -> Any:
    """The same for sizes that vary, where a view would add a guard on whether the patches fit exactly."""
    sizes = [image.shape[0], *grid, image.shape[1], *kernel]
    batch, *places = (
        torch.arange(size, device=image.device).view(size, *[1] * (len(sizes) - dim - 1))
        for dim, size in enumerate(sizes)
    )
    corners, channel, offsets = places[: len(grid)], places[len(grid)], places[len(grid) + 1 :]
    pixels = [corner * size + offset for corner, size, offset in zip(corners, kernel, offsets, strict=True)]
    return torch.ops.aten._unsafe_index(image, [batch, channel, *pixels])
