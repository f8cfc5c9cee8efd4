"""Calls of fused attention, and keys and values whose heads were repeated for them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.flow import Flow, Store, Work
from kernlint.analysis.patterns.points import read_for
from kernlint.analysis.patterns.regions import drop_if_read_in_place
from kernlint.inductor.features import GQA_IN_EFFICIENT_ATTENTION
from kernlint.model.finding import Cost, Occurrence
from kernlint.model.graph import Tensor

# The position of the mask among each fused attention op's arguments.
_MASK_AT = {
    "aten._scaled_dot_product_flash_attention": None,
    "aten._scaled_dot_product_cudnn_attention": 3,
    "aten._scaled_dot_product_efficient_attention": 3,
    "aten._scaled_dot_product_fused_attention_overrideable": 3,
}
_SHARES_HEADS = ("aten._scaled_dot_product_flash_attention", "aten._scaled_dot_product_cudnn_attention")
WIDEST_SHARED_HEAD = 256  # that the flash and cuDNN kernels take
_MOST_HEADS = 256
Reader = Literal["fused", "masked", "other kernel", "matmul"]


class AttentionCall(NamedTuple):
    """A forward call of fused attention. Its tensors are batch x heads x length x width."""

    work: Work
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None


class Repeat(NamedTuple):
    """Keys or values that were stored with each head `factor` times in a row."""

    kind: Reader
    store: Store
    reader: Work
    size: int
    factor: int

    def at(self) -> Occurrence:
        return self.store.at(("expand", "repeat", "index_select", "clone"))


def attention_calls(flow: Flow) -> Iterator[AttentionCall]:
    for work, call in flow.calls:
        if call.target in _MASK_AT and sum(isinstance(arg, Tensor) for arg in call.args[:3]) == 3:
            at = _MASK_AT[call.target]
            mask = call.args[at] if at and len(call.args) > at else call.kwargs.get("attn_bias")
            query, key, value = call.args[:3]
            yield AttentionCall(work, query, key, value, mask if isinstance(mask, Tensor) else None)


def repeats(flow: Flow, mib: float) -> Iterator[Repeat]:
    seen: set[int] = set()
    for kind, reader, tensor, axis in _keys_and_values(flow):
        size, store = tensor.bytes, flow[tensor].store
        if store and size and size >= mib * 2**20 and tensor.buffer not in seen:
            seen.add(tensor.buffer)
            factor = repeat_factor(store, tensor, axis)
            # A matrix that is the same for the whole batch is a weight, not a head.
            is_weight = kind == "matmul" and (factor,) == (tensor.shape or ())[:1]
            if factor > 1 and not is_weight:
                yield Repeat(kind, store, reader, size, factor)


def _keys_and_values(flow: Flow) -> Iterator[tuple[Reader, Work, Tensor, int]]:
    """Each tensor that may be one, with its axis of heads."""
    any_kernel_shares = GQA_IN_EFFICIENT_ATTENTION.surely_in(flow.graph.release)
    for work, _, key, value, mask in attention_calls(flow):
        kind: Reader = "masked" if mask else "fused" if work.name in _SHARES_HEADS else "other kernel"
        if ((key.shape or (0,))[-1] or 0) > WIDEST_SHARED_HEAD and not any_kernel_shares:
            continue  # only the repeats keep such heads in a fused kernel
        yield from ((kind, work, tensor, 1) for tensor in (key, value) if len(tensor.shape or ()) == 4)
    if flow.graph.phase != "backward" and any(w.comes_from("softmax") for w in flow.work.values()):
        for work, _ in flow.calls:
            if (operands := work.matmul) and len(operands[1].shape or ()) == 3:
                yield "matmul", work, operands[1], 0


def repeat_factor(store: Store, tensor: Tensor, axis: int) -> int:
    """How many heads in a row are computed from the very same elements."""
    if not tensor.shape or not tensor.strides or len(tensor.strides) <= axis:
        return 1
    heads, stride, loads = tensor.shape[axis], tensor.strides[axis], store.all_loads
    if not heads or not stride or not loads:
        return 1

    def elements_read(head: int) -> list[int | None]:
        return [read_for(store, load, (tensor.offset or 0) + head * stride) for load in loads]

    first = elements_read(0)
    if None in first:
        return 1
    factor = next((head for head in range(1, min(heads, _MOST_HEADS)) if elements_read(head) != first), heads)
    is_regular = (
        factor > 1 and heads % factor == 0 and elements_read(heads - factor) == elements_read(heads - 1)
    )
    return factor if is_regular else 1


def cost_of_repeats(found: list[Repeat]) -> Cost:
    """A plain copy goes altogether. A kernel that also computes, as a rotary embedding does, writes less."""
    time, copies, smaller = 0.0, [], {}
    for _, store, _, size, factor in found:
        load, once = store.copied, size // factor
        is_copy = load is not None and load.dtype == store.target.dtype
        time += store.work.time_for(size + (once if is_copy else -once))
        smaller[store.target.buffer] = once
        copies += [store] * is_copy
    if len(copies) == len(found):
        return Cost(time, drop_if_read_in_place(copies))
    return Cost(time, found[0].reader.flow.analysis.peak_drop(smaller))
