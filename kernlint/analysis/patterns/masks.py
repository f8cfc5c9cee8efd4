"""What a query x key mask hides, worked out at sample positions."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.attention import AttentionCall, attention_calls
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.analysis.patterns.ops import COMPARISONS, Pattern
from kernlint.analysis.patterns.points import value_at
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Sizes, Tensor

MaskKind = Literal["causal", "open", "positional", "documents", "given"]
_MASKED_OUT = -1e4
_MOST_BUFFERS_BEHIND = 16
_BLOCK = 128  # queries and keys that a kernel skips together
# Two Fibonacci numbers, which spread that many samples evenly over a square.
_SAMPLES, _SAMPLE_STEP = 89, 55
_LOADED = Pattern(loaded=True, varies=True)
_SAME_DOCUMENT = Pattern(["eq"], (_LOADED, _LOADED))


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


def dense_masks(flow: Flow, shortest: float) -> Iterator[MaskUse]:
    known: dict[object, tuple[MaskKind | None, float]] = {}
    for attention in attention_calls(flow):
        if (mask := attention.mask) and mask.shape:
            store = flow[mask].store  # each layer may launch the same kernel for a mask of its own
            key = (store.kernel.name, mask.shape, *(t.buffer for t in store.sources)) if store else mask
            if key not in known:
                kind = _kind(flow, mask, shortest)
                known[key] = kind, _skippable_share(flow, mask) if kind else 0
            kind, share = known[key]
            if kind:
                yield MaskUse(attention, flow[mask], mask.shape, kind, share)


def _kind(flow: Flow, mask: Tensor, shortest: float) -> MaskKind | None:
    """None for a mask that is broadcast or short, or that holds padding or a bias."""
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
        return "documents" if store and store.expression.find(_SAME_DOCUMENT) else None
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
