"""A rows x classes buffer is stored where a few values a row would do.

## What it does

It finds a wide matrix that holds only labels: a one-hot encoding, or zeros with a few values scattered into
each row. As a note, it also finds logits that are stored whole only to be reduced to a value a row.

## Why it is bad

With a vocabulary for classes, such a buffer is often the largest in the program. It is written and read in
full, and a matmul with it spends nearly all its work on zeros.

## Example

```python
F.one_hot(y, len(w)).to(w.dtype) @ w
```

With 8,192 labels and 50,304 classes this took 948 us and 904 MiB on an H200. `w[y]` took 5 us and 86 MiB.

## Remedies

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

from kernlint.analysis.patterns.flow import Value
from kernlint.analysis.patterns.labels import MatrixKind, matrix_kind, time_for_matrix
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural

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
    for (kind, shape), values in by_cause(wide, lambda v: (matrix_kind(v), v.buffer.shape)).items():
        if kind is None:
            continue
        first, is_logits = values[0], kind == "logits"
        (remedy, applies), (reader, *others) = _remedy(kind, first), first.consumers
        drop = analysis.peak_drop({value.id: value.size // _CHUNKS if is_logits else 0 for value in values})
        yield finding(
            "warning" if applies else "note",
            "high" if applies and kind == "one-hot" else "medium",
            f"a {_WHAT[kind]} takes {format_bytes(first.size)} ({format_shape(shape)})",
            cause=f"{kind} {format_shape(shape)}",
            at=(value.at() for value in values),
            cost=Cost(None if is_logits else sum(map(time_for_matrix, values)), drop),
            details=[
                f"written at line {first.writers[0].location.line}, and read by {reader}"
                + (f" and {plural(len(others), 'other step')}" if others else "")
            ],
            offers=[remedy],
            data={"kind": kind, "bytes": first.size, "shape": shape},
        )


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
