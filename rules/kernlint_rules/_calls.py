"""What kind of work a wrapper's library call is, and where it runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.model.graph import Call, Graph, Tensor

# The position of the mask among each fused attention op's arguments.
_MASK_AT = {
    "aten._scaled_dot_product_flash_attention": None,
    "aten._scaled_dot_product_cudnn_attention": 3,
    "aten._scaled_dot_product_efficient_attention": 3,
    "aten._scaled_dot_product_fused_attention_overrideable": 3,
}
_NORMS = {
    "aten._fused_rms_norm": "RMSNorm",
    "aten.rms_norm": "RMSNorm",
    "aten.native_layer_norm": "LayerNorm",
    "aten.layer_norm": "LayerNorm",
}
_SIZED_BY_DATA = frozenset(
    f"aten.{name}"
    for name in "nonzero masked_select _unique _unique2 unique_dim unique_consecutive bincount".split()
)
_INDEXING = ("aten.index", "aten.index_put", "aten.index_put_", "aten._index_put_impl_")


class Attention(NamedTuple):
    """A forward call of fused attention. Its tensors are batch x heads x length x width."""

    step: int
    call: Call
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None


def calls(graph: Graph) -> Iterator[tuple[int, Call]]:
    """The calls that do work, with their steps."""
    return ((i, step) for i, step in enumerate(graph.steps) if isinstance(step, Call) and not step.is_view)


def attention_calls(graph: Graph) -> Iterator[Attention]:
    for step, call in calls(graph):
        if call.target in _MASK_AT and sum(isinstance(arg, Tensor) for arg in call.args[:3]) == 3:
            at = _MASK_AT[call.target]
            mask = call.args[at] if at and len(call.args) > at else call.kwargs.get("attn_bias")
            query, key, value = call.args[:3]
            yield Attention(step, call, query, key, value, mask if isinstance(mask, Tensor) else None)


def norm_kind(call: Call) -> str | None:
    return _NORMS.get(call.target.removesuffix("_backward"))


def is_aten(call: Call) -> bool:
    return call.kind == "op" and call.target.startswith(("aten.", "prims."))


def is_sized_by_data(call: Call) -> bool:
    """Whether the host must read a count from the device before the call can go on."""
    if call.target in _INDEXING:
        indices = call.args[1] if call.args[1:] and isinstance(call.args[1], tuple) else ()
        if any(isinstance(index, Tensor) and index.dtype in ("bool", "uint8") for index in indices):
            return True
    return call.sized_by_data or call.target in _SIZED_BY_DATA


def on_gpu(graph: Graph, tensor: Tensor) -> bool:
    device = graph.buffers[tensor.buffer].device
    return has_gpu(graph) if device is None else device not in ("cpu", "meta")


def has_gpu(graph: Graph) -> bool:
    if graph.device is not None:
        return graph.device.type != "cpu"
    return any(buffer.device not in (None, "cpu", "meta") for buffer in graph.buffers)
