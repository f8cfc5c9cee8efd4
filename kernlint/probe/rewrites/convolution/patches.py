"""A convolution whose stride is its size is a matmul. cuDNN is slow on it where the channels are few."""

from __future__ import annotations

import math
from typing import Any

import torch.nn.functional as F

from .. import nodes, rates
from ..layouts import keep_layout
from ..nodes import example, hint, surely
from ..replacement import Call, Replacement, graph_function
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
    call = Call(patch_product, (conv.input, conv.weight, conv.bias, conv.padding, conv.dtype))
    summary = f"a convolution over patches of {'x'.join(map(str, conv.kernel))} became a matmul"
    return Replacement(conv.node, call, summary, gain_us, finish=keep_layout)


@graph_function
def patch_product(image: Any, weight: Any, bias: Any, padding: list[tuple[int, int]], dtype: Any) -> Any:
    image, weight, rank = image.to(dtype), weight.to(dtype), weight.ndim - 2
    if any(map(any, padding)):
        image = F.pad(image, [side for sides in reversed(padding) for side in sides])
    for dim in reversed(range(2, image.ndim)):
        size = hint(weight.shape[dim])
        count = image.shape[dim] // size
        whole = image if surely(image.shape[dim] == count * size) else image.narrow(dim, 0, count * size)
        image = whole.unflatten(dim, (count, size))
    grid, within = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    if surely(image.stride(1) == 1):  # the copy reads runs as long as it can
        patches, weight = image.permute(0, *grid, *within, 1), weight.movedim(1, -1)
    else:
        patches = image.permute(0, *grid, 1, *within)
    patches, weight = patches.flatten(rank + 1), weight.flatten(1)
    if more := -hint(weight.shape[1]) % _ALIGNMENT:
        patches, weight = F.pad(patches, (0, more)), F.pad(weight, (0, more))
    product = F.linear(patches.flatten(0, rank), weight, None if bias is None else bias.to(dtype))
    return product.unflatten(0, patches.shape[:-1]).movedim(-1, 1)
