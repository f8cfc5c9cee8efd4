"""Attention is given a query x key mask that it could do without.

## What it does

It finds a fused attention call whose mask the graph builds in full, and works out the mask at sample
positions. The cost is the time that the forward and backward calls spend on reading it, and on blocks of
scores that it hides whatever the inputs are. A boolean mask that arrives whole is a note, since a dump does
not show its contents. Where under 40% of the blocks could be skipped, it warns from 5% of the step.

## Why it is bad

A mask rules out the flash kernel. The kernel that runs instead reads the mask for every head, and computes
every block of scores, even those that are masked out entirely.

## Example

```python
at = torch.arange(length, device="cuda")
F.scaled_dot_product_attention(q, k, v, at[:, None] >= at)
```

With 4 x 16 heads of 4,096 tokens this took 1.65 ms and 384 MiB on an H200. `is_causal=True` took 0.47 ms
and 256 MiB.

## Remedies

- `kernlint.apply(rewrite=["attention"])`, which skips what any mask hides, padding too.
- For a causal mask, pass `is_causal=True` and no mask.
- For a window, packed documents or any other rule, use `flex_attention` with a block mask, which skips
  masked blocks.
- Under `torch.compile`, Hugging Face's models build such a mask in case sequences are packed. Choose
  `attn_implementation="flex_attention"` or `"flash_attention_2"`.

## Not reported

Masks of padding alone, learned biases, and masks that are broadcast over queries.
"""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.attention import AttentionCall, attention_calls
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.analysis.patterns.ops import COMPARISONS, Pattern
from kernlint.analysis.patterns.points import value_at
from kernlint.model.dtypes import is_float
from kernlint.model.finding import Confidence, Occurrence
from kernlint.model.graph import Sizes, Tensor
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape

MaskKind = Literal["causal", "open", "positional", "documents", "padded", "given"]
_MASKED_OUT = -1e4
_MOST_BUFFERS_BEHIND = 16
_BLOCK = 128  # queries and keys that a kernel skips together
# Two Fibonacci numbers, which spread that many samples evenly over a square.
_SAMPLES, _SAMPLE_STEP = 89, 55
_LOADED = Pattern(loaded=True, varies=True)
_SAME_DOCUMENT = Pattern(["eq"], (_LOADED, _LOADED))
_WORTH_SKIPPING = 0.4  # of the scores; flex_attention is slower than cuDNN on those that it does compute
_FLEX = "use flex_attention with a block mask"
_CAUSAL = "pass is_causal=True and no mask"
_WORDING: dict[str, tuple[str, str, Confidence]] = {
    "causal": ("is causal", _CAUSAL, "high"),
    "open": ("hides nothing", "pass no mask", "high"),
    "positional": ("depends on no input", f"{_CAUSAL} if it is causal; else {_FLEX}", "medium"),
    "documents": ("keeps documents apart", f"{_FLEX}, or attention over packed sequences", "medium"),
    "padded": (
        "hides padding and later tokens",
        f"{_FLEX}; or, with padding on the right, {_CAUSAL}",
        "medium",
    ),
    "given": ("arrives as an input", f"if it is always causal, {_CAUSAL}; else {_FLEX}", "low"),
}


class MaskUse(NamedTuple):
    attention: AttentionCall
    mask: Value
    shape: Sizes
    kind: MaskKind
    skippable: float  # the share of the scores in blocks that are hidden whatever the inputs are

    def at(self) -> Occurrence:
        return self.attention.work.at(self.mask)

    @property
    def lost_us(self) -> float:
        """What the call and its gradient spend on reading the mask, and on scores that it hides."""
        query, keys, cost = self.attention.query, self.shape[-1] or 0, self.mask.flow.cost
        batch, heads, queries, width = (size or 0 for size in (1, 1, *(query.shape or (0, 0)))[-4:])
        model = partial(cost.attention, batch, heads, queries, keys, width, query.dtype)
        # Layers may share a mask, and each has a gradient call of its own.
        gradient_us = sum(work.us for saved in self.mask.saved_as for work in saved.readers if work.call)
        needs_mask, lost = self.kind not in ("causal", "open"), 0.0
        for backward, us in ((False, self.attention.work.us), (True, gradient_us / len(self.mask.readers))):
            after = model(self.kind == "causal", backward, needs_mask) * (1 - self.skippable * needs_mask)
            lost += us * max(1 - after / model(False, backward, True), 0)
        return lost


@rule(
    "dense-attention-mask",
    replaces="subgraph",
    options={"min-length": Option(128, "Leave out attention over fewer queries or keys than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = _dense_masks(analysis.flow, options["min-length"])
    for (kind, size), uses in by_cause(found, lambda use: (use.kind, format_shape(use.shape[-2:]))).items():
        first, mask, (what, remedy, confidence) = uses[0], uses[0].mask, _WORDING[kind]
        made = {use.mask for use in uses if not use.mask.is_given}
        written = sum(work.time_for(each.size) for each in made for work in each.writers)
        can_go = kind in ("causal", "open")
        lost = written + sum(use.lost_us for use in uses) if can_go or first.skippable else None
        hidden = f"the mask hides at least {first.skippable:.0%} of the blocks, which are computed anyway"
        yield finding(
            "warning",
            confidence,
            f"attention reads a dense {size} mask that {what}",
            cause=f"{kind} {size}",
            at=(use.at() for use in uses),
            cost=Cost(lost, analysis.flow.drop_without(made)),
            details=(
                f"{mask} takes {format_bytes(mask.size)} (line {mask.buffer.location.line})",
                f"read by {first.attention.work.name}, which cannot skip masked blocks",
                hidden if first.skippable else None,
            ),
            offers=(
                knobs.rewrite("attention", "use a kernel that skips what is masked", analysis.graph),
                Remedy("source", remedy),
            ),
            tentative=not can_go and first.skippable < _WORTH_SKIPPING,
            data={
                "pattern": kind,
                "shape": first.shape,
                "bytes": mask.buffer.bytes,
                "calls": len(uses),
                "skippable_share": round(first.skippable, 2),
            },
        )


def _dense_masks(flow: Flow, shortest: float) -> Iterator[MaskUse]:
    known: dict[object, tuple[MaskKind | None, float]] = {}
    for attention in attention_calls(flow):
        if (mask := attention.mask) and mask.shape:
            store = flow[mask].store  # each layer may launch the same kernel for a mask of its own
            key = (store.kernel.name, mask.shape, *(t.buffer for t in store.sources)) if store else mask
            if key not in known:
                kind = _kind(flow, mask, shortest)
                known[key] = kind, _skippable_share(flow, mask) if kind else 0
            kind, share = known[key]
            if kind and (kind != "padded" or share >= _WORTH_SKIPPING):
                yield MaskUse(attention, flow[mask], mask.shape, kind, share)


def _kind(flow: Flow, mask: Tensor, shortest: float) -> MaskKind | None:
    """None for a mask that is broadcast or short, or that holds a bias."""
    if not (mask.shape and mask.strides and len(mask.shape) == len(mask.strides) >= 2):
        return None
    queries, keys = (size or 0 for size in mask.shape[-2:])
    inputs = _inputs_behind(flow, mask)
    if not all(mask.strides[-2:]) or min(queries, keys) < max(shortest, 2):
        return None
    store = flow[mask].store
    if inputs is None or inputs:
        if inputs and all(t.dtype == "bool" and (t.elements or 0) >= queries * keys for t in inputs):
            return "given"
        if store and store.expression.find(_SAME_DOCUMENT):
            return "documents"
        return (
            "padded"
            if inputs and all((t.elements or 0) < queries * keys and not is_float(t.dtype) for t in inputs)
            else None
        )
    is_open, is_causal = True, queries == keys
    for row, column, offset in _samples(mask, queries, keys):
        value = value_at(flow[mask], offset)
        is_open &= value == 0
        is_causal &= value is not None and (value == 0 if column <= row else value <= _MASKED_OUT)
        if not (is_open or is_causal):
            return "positional"
    # A window that is longer than the example sizes hides nothing at them, but has its own comparison.
    tests = store.expression.find(Pattern(COMPARISONS)) if store and store.launch.symbolic else ()
    if sum(len(test.variables) > 1 for test in tests) > is_causal:
        return "positional"
    return "causal" if is_causal else "open"


def _skippable_share(flow: Flow, mask: Tensor) -> float:
    (queries, keys), (row_stride, column_stride) = (
        [size or 0 for size in (sizes or ())[-2:]] for sizes in (mask.shape, mask.strides)
    )

    def hides(row: int, column: int) -> bool:
        value = value_at(flow[mask], (mask.offset or 0) + row * row_stride + column * column_stride)
        return value is not None and value <= _MASKED_OUT

    def hides_block(row: int, column: int) -> bool:
        rows, columns = (
            (at - at % _BLOCK, min(at | _BLOCK - 1, n - 1)) for at, n in ((row, queries), (column, keys))
        )
        return all(hides(*corner) for corner in ((rows[1], columns[0]), (rows[0], columns[1]), (row, column)))

    points = (((n + 0.5) / _SAMPLES, (n * _SAMPLE_STEP % _SAMPLES + 0.5) / _SAMPLES) for n in range(_SAMPLES))
    return sum(hides_block(int(y * queries), int(x * keys)) for y, x in points) / _SAMPLES


def _inputs_behind(flow: Flow, mask: Tensor) -> list[Tensor] | None:
    """The graph's inputs that the mask is computed from. None if that cannot be followed."""
    inputs, seen, pending = [], set(), [mask]
    while pending:
        tensor = pending.pop()
        if (value := flow[tensor]) in seen:
            continue
        seen.add(value)
        if value.is_given:
            inputs.append(tensor)
        elif value.store is None or len(seen) > _MOST_BUFFERS_BEHIND or value.updated_from:
            return None
        else:
            pending += filter(None, map(value.store.launch.tensor, value.store.all_loads))
    return inputs


def _samples(mask: Tensor, queries: int, keys: int) -> Iterator[tuple[int, int, int]]:
    """Places at the edges and around the diagonal, in the first and the last of the batch and heads."""
    *outer, row_stride, column_stride = (stride or 0 for stride in mask.strides or ())
    last = sum(((size or 1) - 1) * stride for size, stride in zip(mask.shape or (), outer, strict=False))
    for start, row in ((0, 0), (last, 1), (0, queries // 3), (last, queries - 2), (0, queries - 1)):
        for column in sorted({0, row // 16, row // 3, row // 2, row - 1, row, row + 1, keys - 1}):
            if 0 <= column < keys:
                yield row, column, (mask.offset or 0) + start + row * row_stride + column * column_stride
