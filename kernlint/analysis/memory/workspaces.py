"""Memory that libraries take from torch's allocator, which no tensor shows."""

from __future__ import annotations

import re
from collections.abc import Iterable

from kernlint.analysis.arithmetic import ConvolutionShape, call_shape
from kernlint.analysis.rewritten import rewritten_work
from kernlint.model.device import Card
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.graph import Call, Tensor, total_bytes

_MIB = 1 << 20
_CHANNELS_OF_A_PICTURE = 3  # too few for tensor cores, as is the one of a depthwise convolution
_NARROW_OUTPUT, _NARROW_BATCH = 32, 2  # for which cuDNN on Hopper leaves its tensor cores idle
_USES_CUBLAS = re.compile(
    r"(?:^|\.)(?:_\w+_)?(?:(?:add|badd)?b?mm|addbmm|(?:add)?mv|dot|linear(?:_loss\w*)?|matmul)$"
)
_USES_CUBLAS_LT = re.compile(r"(?:addmm|_scaled_mm)$")


def cublas_bytes(calls: Iterable[Call], card: Card | None) -> int:
    """What torch sets aside, for good, for a thread that makes these calls."""
    targets = {call.target for call in calls}
    plain = (32 * _MIB if card and card.cc >= 90 else 8 * _MIB + _MIB // 8) * any(
        map(_USES_CUBLAS.search, targets)
    )
    return plain + _MIB * any(map(_USES_CUBLAS_LT.search, targets))


def scratch_bytes(call: Call) -> int:
    """What a library call holds only while it runs."""
    name = call.target.rpartition(".")[2]
    if work := rewritten_work(call):
        return work.scratch_bytes
    if "attention_backward" in name and len(call.reads) > 2:
        return _for_attention_backward(call.reads[1], call.reads[2])
    if name.startswith("convolution") and isinstance(shape := call_shape(call), ConvolutionShape):
        return _for_convolution(call, shape)
    return total_bytes(call.writes) if name == "sort" else 0


def _for_attention_backward(query: Tensor, key: Tensor) -> int:
    """The queries' gradient is summed in fp32. Shared keys and values first get one for each query head."""
    heads, shared = ((tensor.shape or ())[1:2] for tensor in (query, key))
    group = (heads[0] or 1) // (shared[0] or 1) if heads and shared else 1
    return 4 * (query.elements or 0) + (2 * group * (key.bytes or 0) if group > 1 else 0)


def _for_convolution(call: Call, shape: ConvolutionShape) -> int:
    """Copies into the layout that the kernel wants. benchmarks/process_peak/scratch.py measures them."""
    *images, weight = call.reads[: 2 + shape.backward]
    channels_last = _has_channels_last(images[-1]) or _has_channels_last(weight)
    by_aten = total_bytes(image for image in images if channels_last and not _has_channels_last(image))
    if shape.dtype not in HALF_PRECISION or shape.pointwise or shape.inputs <= _CHANNELS_OF_A_PICTURE:
        return by_aten
    # cuDNN's kernels for tensor cores have the channels last, and its others have them first.
    batch = (images[0].shape or (1,))[0] or 1
    is_narrow = shape.outputs == _NARROW_OUTPUT and batch <= _NARROW_BATCH and not shape.backward
    return by_aten + (total_bytes((*images, weight, *call.writes[:1])) if channels_last == is_narrow else 0)


def _has_channels_last(tensor: Tensor) -> bool:
    return (tensor.strides or ())[1:2] == (1,) and (tensor.shape or ())[1:2] != (1,)
