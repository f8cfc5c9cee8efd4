"""The matmuls, attention and convolutions that a call is made of. Most calls that have any have one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from kernlint.analysis.arithmetic import AttentionShape, MatmulShape, Shape, call_shape, known_shape
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Tensor, tensors_in

_CELL_US = 5, 20  # for the gates at one position, forward and backward, as on an H100


class ShapedPart(NamedTuple):
    shape: Shape
    bytes: float  # that one of them moves
    times: int = 1
    tf32: bool | None = None  # set where the precision of matmuls has no say
    beside_us: float = 0  # of small kernels that go with it


def call_parts(call: Call, size: int) -> list[ShapedPart]:
    """Empty for any other call. `size` is the bytes of its tensors."""
    name = call.target.removeprefix("aten.")
    if shape := call_shape(call):
        return [ShapedPart(shape, size)]
    if name in ("_cudnn_rnn", "_cudnn_rnn_backward") and len(call.args) > 4:
        return _recurrent(call, name.endswith("backward"))
    if name == "_native_multi_head_attention" and len(call.args) > 7:
        return _transformer(call.args[0], call.args[4], call.args[5:9])
    if name == "_transformer_encoder_layer_fwd" and len(call.args) > 17:
        return _transformer(call.args[0], call.args[2], call.args[3:18])
    return []


def _matmul(m: int, n: int, k: int, dtype: str | None) -> ShapedPart:
    return ShapedPart(MatmulShape(m, n, k, dtype), (m * k + k * n + m * n) * (item_bytes(dtype) or 2))


def _matrices(arguments: Any) -> list[tuple[int, ...]]:
    return [shape for shape in map(known_shape, tensors_in(arguments)) if len(shape) == 2]


def _recurrent(call: Call, backward: bool) -> list[ShapedPart]:
    """A layer's input is projected for all positions at once, and its state for one after another."""
    source, weights, _, _, state = call.args[:5]
    rows, batch = math.prod(known_shape(source)[:-1]), known_shape(state)[1:2]
    if not known_shape(source) or not batch or not batch[0]:
        return []
    parts, width = [], known_shape(state)[-1]
    for at, (outputs, inputs) in enumerate(matrices := _matrices(weights)):
        each = 3 if len(matrices) > 2 and matrices[2][0] == width else 2  # a third projects the state
        whole = _matmul(rows, outputs, inputs, source.dtype)
        stepwise = _matmul(batch[0], outputs, inputs, source.dtype)._replace(
            times=rows // batch[0], beside_us=_CELL_US[backward]
        )
        parts += [stepwise if at % each else whole, *[whole] * backward]
    return [part._replace(tf32=True) for part in parts]


def _transformer(source: Any, heads: Any, weights: tuple[Any, ...]) -> list[ShapedPart]:
    if (
        not isinstance(source, Tensor)
        or len(known_shape(source)) != 3
        or not isinstance(heads, int)
        or heads < 1
    ):
        return []
    batch, length, width = known_shape(source)
    attention = AttentionShape(
        batch * heads, length, length, width // heads, source.dtype, backend="efficient"
    )
    products = (
        _matmul(batch * length, outputs, inputs, source.dtype) for outputs, inputs in _matrices(weights)
    )
    return [ShapedPart(attention, 4 * (source.bytes or 0)), *products]
