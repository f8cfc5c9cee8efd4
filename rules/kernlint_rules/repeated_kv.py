"""Keys and values are copied once for every query head that shares them.

## What it does

It finds attention whose keys or values were written with each head repeated, as `repeat_interleave` or
`expand` and `reshape` do for grouped-query attention.

## Why it is bad

The copies are several times the size of the keys and values, and are written and read again in every layer.
The flash and cuDNN kernels can share heads themselves.

## Example

```python
k, v = k.repeat_interleave(8, 1), v.repeat_interleave(8, 1)
F.scaled_dot_product_attention(q, k, v)
```

With 32 query heads, 4 key heads and 16 x 4,096 keys this took 577 us and 1,184 MiB on an H200. With
`enable_gqa=True` and no copies it took 209 us and 160 MiB.

## Remedies

- Pass the keys and values as they are, with `enable_gqa=True` (torch 2.5 and later).
- With a mask, or in fp32, `enable_gqa` can fall back to unfused attention, which is far slower. Then this is
  a note: remove the mask first, or use `flex_attention` with `enable_gqa=True`.
- Attention written as matmuls is a note too: reshape the queries so that the heads of a group become rows.

## Not reported

Repeats along the batch, and heads tiled in the order that `repeat` gives, which `enable_gqa` does not
reproduce.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.arithmetic import matmul_operands
from kernlint.model.graph import Call, Tensor
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, plural
from kernlint_rules._calls import Attention, attention_calls, calls
from kernlint_rules._points import offset_at, point_of
from kernlint_rules._stores import Store, drop_if_read_in_place, only_store, share_of_time

NAME = "repeated-kv"
_ENABLE_GQA_SINCE = (2, 5)
_SHARES_HEADS = ("aten._scaled_dot_product_flash_attention", "aten._scaled_dot_product_cudnn_attention")
_MOST_HEADS = 256
_Reader = Literal["fused", "masked", "other kernel", "matmul"]
_REMEDIES: dict[_Reader, str] = {
    "fused": "pass the keys and values unrepeated, with enable_gqa=True",
    "masked": "pass them unrepeated with enable_gqa=True once the mask is gone, or to flex_attention",
    "other kernel": "pass them unrepeated with enable_gqa=True in half precision, or to flex_attention",
    "matmul": "leave them unrepeated, and reshape the queries so that a group's heads become rows",
}


class _Repeat(NamedTuple):
    store: Store
    call: Call
    size: int
    factor: int


@rule(NAME, options={"min-mib": Option(1, "Leave out copies smaller than this many MiB.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    groups: dict[tuple[_Reader, int], list[_Repeat]] = defaultdict(list)
    seen: set[int] = set()
    for reader, call, tensor, axis in _operands(analysis):
        size = tensor.bytes
        if size and size >= options["min-mib"] * 2**20 and tensor.buffer not in seen:
            seen.add(tensor.buffer)
            store = only_store(analysis, tensor.buffer)
            factor = _repeat_factor(store, tensor, axis) if store else 1
            # A matrix that is the same for the whole batch is a weight, not a head.
            is_weight = reader == "matmul" and (factor,) == (tensor.shape or ())[:1]
            if store and factor > 1 and not is_weight:
                groups[reader, factor].append(_Repeat(store, call, size, factor))
    for (reader, factor), repeats in groups.items():
        yield _finding(analysis, reader, factor, repeats)


def _operands(analysis: GraphAnalysis) -> Iterator[tuple[_Reader, Call, Tensor, int]]:
    """Each tensor that may be keys or values, with its axis of heads."""
    for attention in attention_calls(analysis.graph):
        for tensor in (attention.key, attention.value):
            if len(tensor.shape or ()) == 4:
                yield _reader(attention), attention.call, tensor, 1
    if analysis.graph.phase != "backward" and any(
        "softmax" in op for kernel in analysis.graph.kernels for op in kernel.source_ops
    ):
        for _, call in calls(analysis.graph):
            if (operands := matmul_operands(call)) and len(operands[1].shape or ()) == 3:
                yield "matmul", call, operands[1], 0


def _reader(attention: Attention) -> _Reader:
    if attention.mask:
        return "masked"
    return "fused" if attention.call.target in _SHARES_HEADS else "other kernel"


def _repeat_factor(store: Store, tensor: Tensor, axis: int) -> int:
    """How many heads in a row are computed from the very same elements."""
    if not tensor.shape or not tensor.strides or len(tensor.strides) <= axis:
        return 1
    heads, stride, loads = tensor.shape[axis], tensor.strides[axis], store.loads(addresses=True)
    if not heads or not stride or not loads:
        return 1

    def elements_read(head: int) -> list[int | None]:
        point = point_of(store, (tensor.offset or 0) + head * stride)
        return [None if point is None else offset_at(store, load, point) for load in loads]

    first = elements_read(0)
    if None in first:
        return 1
    factor = next((head for head in range(1, min(heads, _MOST_HEADS)) if elements_read(head) != first), heads)
    is_regular = (
        factor > 1 and heads % factor == 0 and elements_read(heads - factor) == elements_read(heads - 1)
    )
    return factor if is_regular else 1


def _cost(analysis: GraphAnalysis, repeats: list[_Repeat]) -> Cost:
    """A plain copy goes altogether. A kernel that also computes, as a rotary embedding does, writes less."""
    time, copies, smaller = 0.0, [], {}
    for repeat in repeats:
        load, once = repeat.store.copied(), repeat.size // repeat.factor
        is_copy = load is not None and load.dtype == repeat.store.target.dtype
        time += share_of_time(analysis, repeat.store.step, repeat.size + (once if is_copy else -once))
        smaller[repeat.store.target.buffer] = once
        copies += [repeat.store] * is_copy
    if len(copies) == len(repeats):
        return Cost(time, drop_if_read_in_place(analysis, copies))
    return Cost(time, analysis.peak_drop(smaller))


def _finding(analysis: GraphAnalysis, reader: _Reader, factor: int, repeats: list[_Repeat]) -> Finding:
    first, total = repeats[0], sum(repeat.size for repeat in repeats)
    is_too_old = reader != "matmul" and analysis.release.newest < _ENABLE_GQA_SINCE
    not_remedies = []
    if is_too_old:
        not_remedies.append(f"enable_gqa needs torch 2.5; this dump is from {analysis.release}")
    elif reader in ("masked", "other kernel"):
        not_remedies.append(
            "enable_gqa=True alone: with a mask or in fp32 it can fall back to unfused attention"
        )
    return Finding(
        rule=NAME,
        severity="warning" if reader == "fused" and not is_too_old else "note",
        confidence="high" if reader == "fused" else "medium",
        evidence="estimated",
        message=f"attention reads keys and values whose heads were copied {factor} times",
        cause=f"{reader} x{factor}",
        occurrences=tuple(
            analysis.at(
                r.store.kernel, analysis.graph.buffers[r.store.target.buffer], r.store.launch.location
            )
            for r in repeats
        ),
        cost=_cost(analysis, repeats),
        details=(
            f"{format_bytes(total)} in {plural(len(repeats), 'buffer')}, "
            f"where {format_bytes(total / factor)} would do",
            f"read by {first.call.target} (line {first.call.location.line})",
        ),
        remedies=(Remedy("source", "upgrade torch, then " * is_too_old + _REMEDIES[reader]),),
        not_remedies=tuple(not_remedies),
        data={"factor": factor, "bytes": total, "reader": first.call.target},
    )
