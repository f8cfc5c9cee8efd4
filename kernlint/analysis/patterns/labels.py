"""Rows x classes matrices that carry only a few values a row."""

from typing import Literal

from kernlint.analysis.addresses import offset_at
from kernlint.analysis.patterns.flow import Store, Value
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, RESHAPES, Pattern
from kernlint.model.graph import total_bytes

MatrixKind = Literal["one-hot", "scattered", "logits"]
_SPARSE = 64  # at most one element in this many carries anything
_LOGITS_SHARE_OF_PEAK = 0.25

_CONSTANT = Pattern(["const", "cast", "broadcast_to"])
_LABEL = Pattern(["load"], integer=True, through=("cast", *RESHAPES))
_LABEL_AT_POSITION = Pattern(["eq"], (_LABEL, Pattern(loaded=False, varies=True)), commutes=True)
_ONE_HOT = (POSITION, Pattern([*PASSES_THROUGH, "where", "mul"]), Pattern(["eq"], (_LABEL,), commutes=True))


def matrix_kind(value: Value) -> MatrixKind | None:
    readers, phase = value.consumers, value.flow.graph.phase
    is_saved = phase == "forward" and any(work.matmul for work in readers)
    if not (value.is_allocated and value.writers and readers) or (value.is_output and not is_saved):
        return None
    if value.writers[0].matmul:
        return "logits" if _is_only_reduced(value) else None
    first, *later = (next(iter(work.stores_into(value)), None) for work in value.writers)
    if first is None:
        return None
    if not later:
        return "one-hot" if _is_one_hot(first) else None
    # In a backward graph, such a scatter is also the gradient of a maximum or a pool, which has no remedy.
    if phase == "backward" and not any(work.comes_from("log_softmax") for work in readers):
        return None
    scatters_labels = all(store and _scatters_along_rows(store) for store in later)
    return "scattered" if scatters_labels and first.expression.only(_CONSTANT) else None


def _is_sparse(store: Store, count: int | None) -> bool:
    return count is not None and count * _SPARSE <= (store.target.elements or 0)


def _is_one_hot(store: Store) -> bool:
    """Whether the value is decided by `label == position`, and by nothing that is as large as itself."""
    return (
        store.kernel.kind == "pointwise"
        and not store.is_scatter
        and all(_is_sparse(store, store.points(load)) for load in store.expression.loads)
        and store.expression.only(*_ONE_HOT)
        and bool(store.expression.find(_LABEL_AT_POSITION))
    )


def _scatters_along_rows(store: Store) -> bool:
    """A label picks a column. An embedding's gradient, whose index picks a whole row, is no such scatter."""
    first, second = (offset_at(store.access, {}, store.sizes, loaded) for loaded in (0, 1))
    is_matrix = sum(size != 1 for size in store.target.shape or ()) > 1
    is_along = first is not None and second == first + 1
    return is_matrix and is_along and _is_sparse(store, store.points(store.access))


def _is_only_reduced(value: Value) -> bool:
    readers = value.consumers
    return (
        not value.is_output
        and value.size >= _LOGITS_SHARE_OF_PEAK * (value.flow.analysis.peak_bytes or 0)
        and any(work.comes_from("softmax") for work in readers)
        and all(work.is_generated for work in readers)
        and all(t.bytes is not None and t.bytes * _SPARSE <= value.size for w in readers for t in w.writes)
    )


def time_for_matrix(value: Value) -> float:
    """Writing and reading it, and what its matmuls take beyond a lookup."""
    time = value.writers[0].time_for(value.size)
    for work in dict.fromkeys(value.consumers):
        lookup = value.flow.cost.pass_over(2 * total_bytes(work.writes))
        time += max(work.us - lookup, 0) if work.matmul else work.time_for(value.size)
    return time
