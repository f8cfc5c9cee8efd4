"""A rows x classes buffer is stored where a few values a row would do.

## What it does

It finds a wide matrix that holds only labels: a one-hot encoding, or zeros with a few values scattered into
each row. It also finds logits that are stored whole only to be reduced to a value a row.

## Why it is bad

With a vocabulary for classes, such a buffer is often the largest in the program. It is written and read in
full, and a matmul with it spends nearly all its work on zeros.

## Example

```python
F.one_hot(y, len(w)).to(w.dtype) @ w
```

With 8,192 labels and 50,304 classes this took 948 us and 904 MiB on an H200. `w[y]` took 5 us and 86 MiB.

## Remedies

- For an output layer and its loss, `kernlint.apply(rewrite=["loss"])`.
- Keep labels as integers: index or use `F.embedding` in place of the matmul, and `gather` or
  `F.cross_entropy` in place of a product with the matrix.
- The gradient of `gather` is such a matrix. For log-probabilities of labels, use
  `-F.cross_entropy(logits, labels, reduction="none")`, whose gradient is not stored.
- Compute logits and their loss for a chunk of rows at a time.

## Not reported

Logits that are returned or saved for backward, the gradients of embeddings and pools, a matrix that the graph
returns, and a buffer for which `materialized-fp32` would save more time.
"""

from collections.abc import Iterator
from typing import Literal

from kernlint.analysis.addresses import offset_at
from kernlint.analysis.patterns.flow import Store, Value
from kernlint.analysis.patterns.logits import stored_logits
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, RESHAPES, Pattern
from kernlint.model.graph import total_bytes
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural

MatrixKind = Literal["one-hot", "scattered", "logits"]
_SPARSE = 64  # at most one element in this many carries anything
_LOGITS_SHARE_OF_PEAK = 0.25

_CONSTANT = Pattern(["const", "cast", "broadcast_to"])
_LABEL = Pattern(["load"], integer=True, through=("cast", *RESHAPES))
_LABEL_AT_POSITION = Pattern(["eq"], (_LABEL, Pattern(loaded=False, varies=True)), commutes=True)
_ONE_HOT = (POSITION, Pattern([*PASSES_THROUGH, "where", "mul"]), Pattern(["eq"], (_LABEL,), commutes=True))
_CHUNKS = 8
_WHAT = {
    "one-hot": "one-hot matrix",
    "scattered": "matrix of zeros with a few values a row",
    "logits": "product that is only reduced",
}
_TRADE = "It trades time for memory: each chunk reads the weights again."
_IN_CHUNKS = f"compute the product and its loss in chunks of rows; the cost assumes {_CHUNKS} chunks"
_PICKED = '-F.cross_entropy(logits, labels, reduction="none")'
_INTEGERS = "keep the labels as integers, and use gather or F.cross_entropy in place of the matrix"
_COMPARE = "if this gradient is your own code, build it as torch.where(positions == labels[:, None], ...)"
_INDEX = "replace the matmul with indexing: w[labels] or F.embedding, or index_add_ for a sum by label"


@rule(
    "large-intermediate",
    replaces="buffer",
    options={
        "min-mib": Option(32, "Leave out buffers smaller than this many MiB."),
        "min-classes": Option(256, "Leave out matrices with fewer columns than this."),
    },
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    def is_wide(value: Value) -> bool:
        return any((count or 0) >= options["min-classes"] for count in (value.buffer.shape or ())[1:])

    wide = analysis.flow.find(lambda value: value if is_wide(value) else None, options["min-mib"])
    for (kind, shape), values in by_cause(wide, lambda v: (_matrix_kind(v), v.buffer.shape)).items():
        if kind is None:
            continue
        first, is_logits = values[0], kind == "logits"
        (remedy, applies), (reader, *others) = _remedy(kind, first), first.consumers
        drop = analysis.peak_drop({value.id: value.size // _CHUNKS if is_logits else 0 for value in values})
        yield finding(
            "warning",
            "high" if applies and kind == "one-hot" else "medium",
            f"a {_WHAT[kind]} takes {format_bytes(first.size)} ({format_shape(shape)})",
            cause=f"{kind} {format_shape(shape)}",
            at=(value.at() for value in values),
            cost=Cost(None if is_logits else sum(map(_time_for_matrix, values)), drop),
            details=[
                f"written at line {first.writers[0].location.line}, and read by {reader}"
                + (f" and {plural(len(others), 'other step')}" if others else "")
            ],
            offers=(_rewrite(first), remedy),
            data={"kind": kind, "bytes": first.size, "shape": shape},
            tentative=not applies,
        )


def _rewrite(matrix: Value) -> Remedy | None:
    """Where it is an output layer's logits, or enters their gradient."""
    analysis = matrix.flow.analysis
    found = stored_logits((analysis.forward or analysis).flow, mib=0)
    if any(work in logits.kernels for logits in found for work in matrix.readers):
        return knobs.rewrite(
            "loss", "compute the layer and its loss a chunk of rows at a time", analysis.graph
        )
    return None


def _remedy(kind: MatrixKind, value: Value) -> tuple[Remedy, bool]:
    """What to do, and whether it is known to apply."""
    if kind == "logits":
        return Remedy("source", _IN_CHUNKS, caveat=_TRADE), False
    if any(work.matmul for work in value.readers):
        return Remedy("source", _INDEX), True
    if value.flow.graph.phase == "backward":
        return Remedy("source", f"replace log_softmax and gather with {_PICKED}", code=_PICKED), True
    if kind == "scattered" and any(work.comes_from("exp") for work in value.readers):
        # A softmax's gradient written out, as torch's loss parallelism does.
        return Remedy("source", _COMPARE), False
    return Remedy("source", _INTEGERS), all(work.is_generated for work in value.readers)


def _matrix_kind(value: Value) -> MatrixKind | None:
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


def _time_for_matrix(value: Value) -> float:
    """Writing and reading it, and what its matmuls take beyond a lookup."""
    time = value.writers[0].time_for(value.size)
    for work in dict.fromkeys(value.consumers):
        lookup = value.flow.cost.pass_over(2 * total_bytes(work.writes))
        time += max(work.us - lookup, 0) if work.matmul else work.time_for(value.size)
    return time
