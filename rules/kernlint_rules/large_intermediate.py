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
returns, and a buffer that `materialized-fp32` reports.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.arithmetic import matmul_operands
from kernlint.analysis.traffic import distinct_points, launch_values
from kernlint.model.dtypes import is_float
from kernlint.model.graph import Buffer, Call
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape, plural, short_name
from kernlint_rules._points import offset_at
from kernlint_rules._stores import PASSES_THROUGH, Store, is_generated, share_of_time, stores_at

NAME = "large-intermediate"
_SPARSE = 64  # at most one element in this many carries anything
_LOGITS_SHARE_OF_PEAK = 0.25
_CHUNKS = 8
_Kind = Literal["one-hot", "scattered", "logits"]
_WHAT = {
    "one-hot": "one-hot matrix",
    "scattered": "matrix of zeros with a few values a row",
    "logits": "product that is only reduced",
}


class _Matrix(NamedTuple):
    kind: _Kind
    buffer: Buffer
    size: int


@rule(
    NAME,
    options={
        "min-mib": Option(32, "Leave out buffers smaller than this many MiB."),
        "min-classes": Option(256, "Leave out matrices with fewer columns than this."),
    },
    yields_to=("materialized-fp32",),
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if not analysis.graph.complete:
        return  # without the return statement, an output looks like a temporary
    repeats: dict[str, list[_Matrix]] = defaultdict(list)
    for buffer in analysis.graph.buffers:
        size = buffer.bytes or 0
        if size < max(options["min-mib"] * 2**20, 1) or buffer.origin not in ("allocation", "reuse"):
            continue
        is_wide = any((count or 0) >= options["min-classes"] for count in (buffer.shape or ())[1:])
        if is_wide and (kind := _kind(analysis, buffer)):
            repeats[f"{kind} {format_shape(buffer.shape)}"].append(_Matrix(kind, buffer, size))
    for cause, matrices in repeats.items():
        yield _finding(analysis, cause, matrices)


def _kind(analysis: GraphAnalysis, buffer: Buffer) -> _Kind | None:
    flow = analysis.dataflow
    writers = flow.writers(buffer.id)
    readers = [step for step in flow.readers(buffer.id) if step not in writers]
    is_saved = analysis.graph.phase == "forward" and any(_is_matmul(analysis, step) for step in readers)
    if not writers or not readers or (buffer.id in flow.outputs and not is_saved):
        return None
    if _is_matmul(analysis, writers[0]):
        return "logits" if _is_only_reduced(analysis, buffer, readers) else None
    stores = [next(stores_at(analysis, step, buffer.id), None) for step in writers]
    if stores[0] is None:
        return None
    if len(stores) == 1:
        return "one-hot" if _is_one_hot(stores[0]) else None
    # In a backward graph, such a scatter is also the gradient of a maximum or a pool, which has no remedy.
    if analysis.graph.phase == "backward" and not _is_read_by(analysis, readers, "log_softmax"):
        return None
    scatters_labels = all(store and _scatters_along_rows(store) for store in stores[1:])
    return "scattered" if scatters_labels and _is_constant(stores[0]) else None


def _is_matmul(analysis: GraphAnalysis, step: int) -> bool:
    call = analysis.graph.steps[step]
    return isinstance(call, Call) and matmul_operands(call) is not None


def _is_read_by(analysis: GraphAnalysis, readers: list[int], source_op: str) -> bool:
    kernels = filter(None, map(analysis.kernel_at, readers))
    return any(source_op in op for kernel in kernels for op in kernel.source_ops)


def _is_sparse(store: Store, count: int | None) -> bool:
    return count is not None and count * _SPARSE <= (store.target.elements or 0)


def _is_constant(store: Store) -> bool:
    return all(store.kernel.ops[op].opcode in ("const", "cast", "broadcast_to") for op in store.value_ops())


def _is_one_hot(store: Store) -> bool:
    """Whether the value is decided by `label == position`, and by nothing that is as large as itself."""
    if store.kernel.kind != "pointwise" or store.is_scatter:
        return False
    loads, ops = store.loads(), store.kernel.ops
    values = launch_values(store.kernel, store.launch)
    if not loads or not all(_is_sparse(store, distinct_points(load.variables, values)) for load in loads):
        return False
    data: set[int] = set()
    labels = {load.op for load in loads if not is_float(load.dtype)}
    compares = False
    for op in (ops[index] for index in sorted(store.value_ops())):
        if op.opcode == "load" or not data.isdisjoint(op.inputs):
            data.add(op.id)
            if op.opcode in PASSES_THROUGH and not labels.isdisjoint(op.inputs):
                labels.add(op.id)
            elif op.opcode == "eq" and not labels.isdisjoint(op.inputs):
                compares |= any(side not in data and ops[side].variables for side in op.inputs)
            elif op.opcode not in PASSES_THROUGH and op.opcode not in ("where", "mul"):
                return False
    return compares


def _scatters_along_rows(store: Store) -> bool:
    """A label picks a column. An embedding's gradient, whose index picks a whole row, is no such scatter."""
    first, second = (offset_at(store, store.access, {}, loaded) for loaded in (0, 1))
    count = distinct_points(store.access.variables, launch_values(store.kernel, store.launch))
    is_matrix = sum(size != 1 for size in store.target.shape or ()) > 1
    return is_matrix and first is not None and second == first + 1 and _is_sparse(store, count)


def _is_only_reduced(analysis: GraphAnalysis, buffer: Buffer, readers: list[int]) -> bool:
    size = buffer.bytes or 0
    if buffer.id in analysis.dataflow.outputs or size < _LOGITS_SHARE_OF_PEAK * (analysis.peak_bytes or 0):
        return False
    written = (tensor for step in readers for tensor in analysis.dataflow.writes(step))
    return (
        _is_read_by(analysis, readers, "softmax")
        and all(is_generated(analysis, step) for step in readers)
        and all(tensor.bytes is not None and tensor.bytes * _SPARSE <= size for tensor in written)
    )


def _time_saved(analysis: GraphAnalysis, matrix: _Matrix) -> float:
    flow = analysis.dataflow
    writers = flow.writers(matrix.buffer.id)
    time = share_of_time(analysis, writers[0], matrix.size)
    for step in set(flow.readers(matrix.buffer.id)) - set(writers):
        if _is_matmul(analysis, step):
            lookup = analysis.rates.time_for_bytes(2 * sum(t.bytes or 0 for t in flow.writes(step)))
            time += max(analysis.times[step].us - lookup, 0)
        else:
            time += share_of_time(analysis, step, matrix.size)
    return time


def _remedy(analysis: GraphAnalysis, matrix: _Matrix) -> tuple[str, bool]:
    """What to do, and whether it is known to apply."""
    readers = analysis.dataflow.readers(matrix.buffer.id)
    if matrix.kind == "logits":
        return f"compute the product and its loss in chunks of rows; the cost assumes {_CHUNKS} chunks", False
    if any(_is_matmul(analysis, step) for step in readers):
        return (
            "replace the matmul with indexing: w[labels] or F.embedding, or index_add_ for a sum by label",
            True,
        )
    if analysis.graph.phase == "backward":
        return 'replace log_softmax and gather with -F.cross_entropy(logits, labels, reduction="none")', True
    is_fusable = all(is_generated(analysis, step) for step in readers)
    return "keep the labels as integers, and use gather or F.cross_entropy in place of the matrix", is_fusable


def _finding(analysis: GraphAnalysis, cause: str, matrices: list[_Matrix]) -> Finding:
    first, flow, steps = matrices[0], analysis.dataflow, analysis.graph.steps
    is_logits, shape = first.kind == "logits", format_shape(first.buffer.shape)
    remedy, applies = _remedy(analysis, first)
    writers = flow.writers(first.buffer.id)
    readers = [steps[step] for step in flow.readers(first.buffer.id) if step not in writers]
    reader = readers[0].target if isinstance(readers[0], Call) else getattr(readers[0], "kernel", "")
    sizes = {m.buffer.id: m.size // _CHUNKS if is_logits else 0 for m in matrices}
    return Finding(
        rule=NAME,
        severity="warning" if applies else "note",
        confidence="high" if applies and first.kind == "one-hot" else "medium",
        evidence="estimated",
        message=f"a {_WHAT[first.kind]} takes {format_bytes(first.size)} ({shape})",
        cause=cause,
        occurrences=tuple(
            analysis.at(analysis.kernel_at(flow.writers(m.buffer.id)[0]), m.buffer) for m in matrices
        ),
        cost=Cost(
            None if is_logits else sum(_time_saved(analysis, matrix) for matrix in matrices),
            analysis.peak_drop(sizes),
        ),
        details=(
            f"written at line {steps[writers[0]].location.line}, and read by {short_name(reader)} "
            f"(line {readers[0].location.line})"
            + (f" and {plural(len(readers) - 1, 'other step')}" if readers[1:] else ""),
        ),
        remedies=(Remedy("source", remedy),),
        data={"kind": first.kind, "bytes": first.size, "shape": first.buffer.shape},
    )
