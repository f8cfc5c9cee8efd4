"""Attention is given a query x key mask that it could do without.

## What it does

It finds a fused attention call whose mask the graph builds in full, and works out the mask at sample
positions. A mask that is plainly causal is a warning. One that follows from positions in another way, such
as a sliding window, is a note, and so is a boolean one that arrives whole, since a dump does not show its
contents.

## Why it is bad

A mask rules out the flash kernel. The kernel that runs instead reads the mask for every head, and computes
every block of scores, even those that are masked out entirely.

## Example

```python
at = torch.arange(length, device="cuda")
F.scaled_dot_product_attention(q, k, v, at[:, None] >= at)
```

With 4 x 16 heads of 4,096 tokens this took 1.65 ms and 384 MiB on an H200. `is_causal=True` took 0.47 ms
and 256 MiB. The estimated saving uses that pair's proportions, and leaves out the backward pass.

## Remedies

- For a causal mask, pass `is_causal=True` and no mask.
- For any other rule of positions, use `flex_attention` with a block mask, which skips masked blocks.

## Not reported

Padding masks, document masks and learned biases, which depend on the graph's inputs, and masks that are
broadcast over queries.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from kernlint.model.graph import Tensor
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape
from kernlint_rules._calls import Attention, attention_calls
from kernlint_rules._points import COMPARISONS, value_at
from kernlint_rules._stores import drop_without, is_given, only_store, share_of_time

NAME = "dense-attention-mask"
# From the pair on this page: masked attention against its estimated time, and the share that is_causal saves.
_MASKED_SLOWDOWN = 2.3
_CAUSAL_SAVES = 0.7
_MASKED_OUT = -1e4
_MOST_BUFFERS_BEHIND = 16
_Pattern = Literal["causal", "open", "positional", "given"]
_WORDING: dict[_Pattern, tuple[str, str]] = {
    "causal": ("is causal", "pass is_causal=True and no mask"),
    "open": ("hides nothing", "pass no mask"),
    "positional": (
        "depends on no input",
        "pass is_causal=True and no mask if it is causal; else use flex_attention with a block mask",
    ),
    "given": (
        "arrives as an input",
        "if it is always causal, pass is_causal=True and no mask; for another fixed rule use flex_attention",
    ),
}


@rule(NAME, options={"min-length": Option(128, "Leave out attention over fewer queries or keys than this.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    users: dict[Tensor, list[Attention]] = defaultdict(list)
    for attention in attention_calls(analysis.graph):
        if attention.mask and _is_dense(attention.mask, max(options["min-length"], 2)):
            users[attention.mask].append(attention)
    repeats: dict[tuple[_Pattern, str], dict[Tensor, list[Attention]]] = defaultdict(dict)
    for mask, attentions in users.items():
        if pattern := _pattern(analysis, mask):
            repeats[pattern, format_shape((mask.shape or ())[-2:])][mask] = attentions
    for (pattern, size), masks in repeats.items():
        yield _finding(analysis, pattern, size, masks)


def _is_dense(mask: Tensor, shortest: float) -> bool:
    if not (mask.shape and mask.strides and len(mask.shape) == len(mask.strides) >= 2):
        return False
    return all(mask.strides[-2:]) and all(size and size >= shortest for size in mask.shape[-2:])


def _pattern(analysis: GraphAnalysis, mask: Tensor) -> _Pattern | None:
    inputs = _inputs_behind(analysis, mask)
    if inputs is None:
        return None
    queries, keys = (size or 0 for size in (mask.shape or ())[-2:])
    if inputs:
        is_whole = all(t.dtype == "bool" and (t.elements or 0) >= queries * keys for t in inputs)
        return "given" if is_whole else None
    is_open = True
    is_causal = queries == keys
    for row, column, offset in _samples(mask, queries, keys):
        value = value_at(analysis, mask.buffer, offset)
        is_open &= value == 0
        is_causal &= value is not None and (value == 0 if column <= row else value <= _MASKED_OUT)
        if not (is_open or is_causal):
            return "positional"
    if _may_differ_at_other_sizes(analysis, mask, is_causal):
        return "positional"
    return "causal" if is_causal else "open"


def _may_differ_at_other_sizes(analysis: GraphAnalysis, mask: Tensor, is_causal: bool) -> bool:
    """A window that is longer than the example sizes hides nothing at them, but has its own comparison."""
    store = only_store(analysis, mask.buffer)
    if store is None or not store.launch.symbolic:
        return False
    ops = (store.kernel.ops[op] for op in store.value_ops())
    return sum(op.opcode in COMPARISONS and len(op.variables) > 1 for op in ops) > is_causal


def _inputs_behind(analysis: GraphAnalysis, mask: Tensor) -> list[Tensor] | None:
    """The graph's inputs that the mask is computed from. None if that cannot be followed."""
    inputs, seen, pending = [], set(), [mask]
    while pending:
        tensor = pending.pop()
        if tensor.buffer in seen:
            continue
        seen.add(tensor.buffer)
        if is_given(analysis, tensor.buffer):
            inputs.append(tensor)
            continue
        store = only_store(analysis, tensor.buffer)
        if (
            store is None
            or len(seen) > _MOST_BUFFERS_BEHIND
            or analysis.dataflow.updated_from(tensor.buffer) is not None
        ):
            return None
        pending += filter(None, map(store.tensor, store.loads(addresses=True)))
    return inputs


def _samples(mask: Tensor, queries: int, keys: int) -> Iterator[tuple[int, int, int]]:
    """Places at the edges and around the diagonal, in the first and the last of the batch and heads."""
    *outer, row_stride, column_stride = (stride or 0 for stride in mask.strides or ())
    last = sum(((size or 1) - 1) * stride for size, stride in zip(mask.shape or (), outer, strict=False))
    for start, row in ((0, 0), (last, 1), (0, queries // 3), (last, queries - 2), (0, queries - 1)):
        for column in sorted({0, row // 16, row // 3, row // 2, row - 1, row, row + 1, keys - 1}):
            if 0 <= column < keys:
                yield row, column, (mask.offset or 0) + start + row * row_stride + column * column_stride


def _time_saved(analysis: GraphAnalysis, masks: dict[Tensor, list[Attention]]) -> float:
    times = [analysis.times[attention.step] for attentions in masks.values() for attention in attentions]
    masked = sum(time.us if time.measured_us else time.us * _MASKED_SLOWDOWN for time in times)
    written = {step: mask.bytes or 0 for mask in masks for step in analysis.dataflow.writers(mask.buffer)}
    return masked * _CAUSAL_SAVES + sum(share_of_time(analysis, *each) for each in written.items())


def _finding(
    analysis: GraphAnalysis, pattern: _Pattern, size: str, masks: dict[Tensor, list[Attention]]
) -> Finding:
    mask = next(iter(masks))
    buffer, (what, remedy) = analysis.graph.buffers[mask.buffer], _WORDING[pattern]
    attentions = [attention for each in masks.values() for attention in each]
    made = [mask.buffer for mask in masks if not is_given(analysis, mask.buffer)]
    return Finding(
        rule=NAME,
        severity="warning" if pattern == "causal" else "note",
        confidence="high"
        if pattern in ("causal", "open")
        else "medium"
        if pattern == "positional"
        else "low",
        evidence="estimated",
        message=f"attention reads a dense {size} mask that {what}",
        cause=f"{pattern} {size}",
        occurrences=tuple(
            analysis.at(None, analysis.graph.buffers[mask.buffer], attention.call.location)
            for mask, each in masks.items()
            for attention in each
        ),
        cost=Cost(
            _time_saved(analysis, masks) if pattern == "causal" else None, drop_without(analysis, made)
        ),
        details=(
            f"{buffer.name} takes {format_bytes(buffer.bytes)} (line {buffer.location.line})",
            f"read by {attentions[0].call.target}, which cannot skip masked blocks",
        ),
        remedies=(Remedy("source", remedy),),
        data={"pattern": pattern, "shape": mask.shape, "bytes": buffer.bytes, "calls": len(attentions)},
    )
