"""A grouped convolution with a long filter, which cuDNN runs without the tensor cores.

Folding neighbouring positions into the channels gives it few taps and wide groups, for which it has kernels.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

from .. import nodes, rates
from ..layouts import keep_layout
from ..nodes import example, hint
from ..replacement import GraphCall, Replacement, graph_function
from .calls import Convolution
from .channels_last import channels_last_convolution

_MOST_TAPS = 32
_WIDE_GROUP = 64  # cuDNN's fast kernels take multiples of it, and narrow groups of up to half of it
_MOST_FOLDED = 8
_FILTER_PASSES = 10  # over the shifted filters, which a small batch does not repay
_LEAST_SLOWNESS = 8  # of such a call against a matmul


def match(conv: Convolution) -> Replacement | None:
    is_plain = conv.stride == conv.dilation == [1] and conv.output_padding is None
    if not is_plain or conv.groups == 1 or conv.dtype.itemsize > 2 or (taps := conv.kernel[0]) <= _MOST_TAPS:
        return None
    inputs, outputs = (channels // conv.groups for channels in conv.channels)
    fold = _WIDE_GROUP // math.gcd(_WIDE_GROUP, inputs, outputs)
    if fold > _MOST_FOLDED or inputs <= _WIDE_GROUP // 2 or inputs % _WIDE_GROUP == 0:
        return None
    while _folded_taps(taps, fold) > _MOST_TAPS and fold < _MOST_FOLDED:
        fold *= 2
    if _folded_taps(taps, fold) > _MOST_TAPS:
        return None
    ideal_us = rates.multiplying_us(2 * nodes.elements(example(conv.node)) * inputs * taps, conv.dtype)
    copies_us = 2 * (conv.moving_us(conv.input) + conv.moving_us(conv.node))
    copies_us += _FILTER_PASSES * fold * conv.moving_us(conv.weight)
    gain_us = conv.passes * ((_LEAST_SLOWNESS - 2) * ideal_us - copies_us - 3 * rates.KERNEL_US)
    operands = conv.input, conv.weight, conv.bias, *conv.padding[0], conv.groups, fold, conv.dtype
    summary = f"a grouped convolution of {taps} taps runs on {fold} positions at a time"
    return Replacement(
        conv.node, GraphCall(folded_convolution, operands), summary, gain_us, finish=keep_layout
    )


def _folded_taps(taps: int, fold: int) -> int:
    return math.ceil((taps + fold - 1) / fold)


@graph_function
def folded_convolution(
    signal: Any, weight: Any, bias: Any, before: int, after: int, groups: int, fold: int, dtype: Any
) -> Any:
    (batch, _, given), (channels, inputs, taps) = signal.shape, map(hint, weight.shape)
    length, short = given + before + after - taps + 1, _folded_taps(taps, fold)
    rows = length // fold + 2  # always too many, so that no guard asks whether the length divides
    signal = F.pad(signal.to(dtype), (before, (rows + short - 2) * fold - before - given))
    signal = signal.reshape(batch, groups, inputs, -1, fold).permute(0, 3, 1, 4, 2)
    # The last row is added here, as Inductor takes a mere view of height 1 for channels-first.
    image = F.pad(signal.reshape(batch, 1, -1, groups * fold * inputs).movedim(3, 1), (0, 1))
    # Each position of a row gets the filter, shifted by as much.
    weight = weight.unflatten(0, (groups, -1)).mT
    filters = torch.stack([F.pad(weight, (0, 0, at, short * fold - taps - at)) for at in range(fold)], 1)
    filters = filters.reshape(fold * channels, 1, short, fold * inputs).movedim(3, 1)
    result = channels_last_convolution(
        image, filters, None, [1, 1], [(0, 0)] * 2, [1, 1], None, groups, dtype
    )
    result = result.movedim(1, 3).reshape(batch, rows, groups, fold, channels // groups).transpose(2, 3)
    result = result.reshape(batch, rows * fold, channels)[:, :length].mT
    return result if bias is None else result + bias.to(dtype)[:, None]
