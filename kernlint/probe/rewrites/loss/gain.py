"""What the rewrite of one site gains, counted in passes over its logits and its weight."""

from __future__ import annotations

import torch
from torch.fx import Node

from .. import nodes, rates
from ..nodes import example
from ..replacement import LeftAlone
from . import exponentials
from .formula import Formula
from .layer import OutputLayer

_HOST_US = 10 * rates.CUSTOM_OP_US  # it launches about a dozen kernels


def predict(
    layer: OutputLayer,
    formula: Formula,
    loss: Node,
    rows: int,
    *,
    is_total: bool,
    gathers: bool,
    is_returned: bool,
) -> tuple[float, bool]:
    """The gain, and whether it needs the logits' gradient kept whole."""
    weight, trains = example(layer.weight), example(loss).requires_grad
    classes, width = map(nodes.hint, reversed(weight.shape) if layer.transposed else weight.shape)
    logits_us = rates.moving_us(rows * classes * layer.dtype.itemsize)
    weight_us = rates.moving_us(classes * width * layer.dtype.itemsize)
    # Inductor's code reduces the logits, and reads and writes them for the gradient. It adds zeros as the
    # gradient of returned logits, and scatters into zeros as that of a gather.
    scattering = 2.5 * gathers * example(loss).itemsize / layer.dtype.itemsize
    before = 1.5 + trains * (2 + 1.5 * is_returned + scattering)
    reading, writing = (
        (0.5, 0.2) if exponentials.suits(example(layer.hidden), layer.dtype, formula) else (1.2, 1.3)
    )
    gain_us = (before - reading - trains * writing) * logits_us - is_returned * weight_us - _HOST_US
    learns = trains and any(each.requires_grad for each in nodes.tensors_in([layer.weight, layer.bias]))
    product_us = rates.multiplying_us(2 * rows * classes * width, layer.dtype)
    # The products give the host time to run ahead. Only half of it counts, as the step may wait on its host.
    hidden_us = min(_HOST_US, (1 + trains + learns) * product_us / 2)
    if not learns:
        return gain_us + hidden_us, False
    chunked_us = gain_us - 2.3 * weight_us  # to add up the weight's gradient, and to scale it
    if is_total:
        return chunked_us + hidden_us, False
    again_us = product_us + reading * logits_us + _HOST_US
    if gain_us < 0 or chunked_us - again_us > rates.CUSTOM_OP_US:
        return chunked_us - again_us, False
    if layer.dtype == torch.float16:  # its range cannot hold a kept gradient's factors
        raise LeftAlone(
            "each row has its own gradient, and making the logits twice would cost more than it saves"
        )
    return gain_us, True
