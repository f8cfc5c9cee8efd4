"""A large fp32 temporary in a half-precision computation.

## What it does

It finds a float32 buffer that exists only to carry values from one place to another: stored in one loop
of a kernel and reloaded in the next, or passed between kernels, while the tensors around it are
bfloat16 or float16.

## Why it is bad

Inductor computes in fp32 and normally keeps those values in registers. It stores ("realizes") one that
has several users and takes more than `realize_reads_threshold` reads, however small those are. The
copy is twice the size of its neighbours, and is written and read again.

## Example

```python
loss = F.cross_entropy(head(x).float(), labels) * scale
```

`scale` is the fifth buffer behind the gradient of the logits, so that gradient is stored in fp32. With
200,003 classes on an H200, `realize_reads_threshold=6` took the peak from 7.37 to 4.70 GiB
at no loss of speed.

## Remedies

- Where the buffer holds a cheap pointwise value, raise `realize_reads_threshold`, and
  `realize_acc_reads_threshold` if it is exceeded too. kernlint counts the reads behind the value. A dump
  does not say why a value was stored, and a threshold that is raised too little can move the temporary or
  raise the peak, so `kernlint verify` also tries a higher one.
- Where a library call needs the buffer, no threshold applies. Pass it the half-precision tensor, or work in
  chunks.

## Not reported

Inputs, outputs, tensors saved for backward, small statistics, partial sums, buffers that gather atomic
updates, and fp32 buffers with no half-precision tensor of their size behind them or after them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.graph import Buffer, Call, Launch, Tensor
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape, plural, short_name
from kernlint_rules._realization import (
    READS,
    StoredValue,
    higher_threshold_offer,
    stored_value,
    threshold_offer,
)

NAME = "materialized-fp32"
_MOST_READERS_NAMED = 3


@dataclass(frozen=True)
class _Temporary:
    buffer: Buffer
    size: int
    writer: int
    kernel: Kernel
    value: StoredValue
    readers: tuple[int, ...]
    chain: tuple[int, ...]  # the buffer, and those that it becomes in place


@rule(
    NAME,
    options={"min-mib": Option(32, "Leave out buffers smaller than this many MiB.")},
    yields_to=("aten-fallback",),
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if not analysis.graph.complete:
        return  # without the return statement, an output looks like a temporary
    repeats: dict[str, list[_Temporary]] = defaultdict(list)
    for buffer in analysis.graph.buffers:
        is_large = buffer.dtype == "float32" and (buffer.bytes or 0) >= options["min-mib"] * 2**20
        if is_large and (temporary := _temporary(analysis, buffer)):
            ops = " ".join(sorted(temporary.kernel.source_ops))
            repeats[f"{(buffer.shape or ())[-1:]} {ops}"].append(temporary)
    for cause, temporaries in repeats.items():
        yield _finding(analysis, cause, temporaries)


def _temporary(analysis: GraphAnalysis, buffer: Buffer) -> _Temporary | None:
    graph, flow = analysis.graph, analysis.dataflow
    writers = flow.writers(buffer.id)
    if (
        buffer.origin not in ("allocation", "reuse")
        or len(writers) != 1
        or flow.updated_from(buffer.id) is not None
    ):
        return None
    chain = [buffer.id]
    while (successor := flow.updated_into(chain[-1])) is not None:
        chain.append(successor)
    readers = tuple(sorted({reader for link in chain for reader in flow.readers(link)}))
    launch, kernel = graph.steps[writers[0]], analysis.kernel_at(writers[0])
    if flow.outputs.intersection(chain) or not readers or kernel is None or not isinstance(launch, Launch):
        return None
    value = stored_value(kernel, launch, buffer.id)
    if (
        value is None
        or not value.is_elementwise
        or any(_adds_into(analysis, step, chain) for step in readers)
    ):
        return None
    size = Tensor(buffer.id, buffer.dtype, buffer.shape, buffer.strides).bytes or 0
    behind = [launch.tensors[pointer] for pointer in value.pointers if pointer in launch.tensors]
    after = [tensor for reader in readers for tensor in flow.writes(reader)]
    large = [tensor.dtype for tensor in (*behind, *after) if (tensor.elements or 0) * 8 >= size]
    if not HALF_PRECISION.intersection(large):
        return None
    return _Temporary(buffer, size, writers[0], kernel, value, readers, tuple(chain))


def _adds_into(analysis: GraphAnalysis, step: int, chain: list[int]) -> bool:
    """Whether a step changes only part of the buffer, as a scatter does. Then it is no mere copy."""
    work, kernel = analysis.graph.steps[step], analysis.kernel_at(step)
    if isinstance(work, Launch) and kernel:
        partial = {store.pointer for store in kernel.stores if store.kind == "atomic" or store.indirect}
        return any(tensor.buffer in chain for name, tensor in work.tensors.items() if name in partial)
    return any(tensor.buffer in chain for tensor in analysis.dataflow.writes(step))


def _step_name(analysis: GraphAnalysis, index: int) -> str:
    step = analysis.graph.steps[index]
    return step.target if isinstance(step, Call) else step.kernel if isinstance(step, Launch) else ""


def _reader_name(analysis: GraphAnalysis, temporary: _Temporary, reader: int) -> str:
    if reader == temporary.writer:
        return "a later loop of the same kernel"
    return f"{short_name(_step_name(analysis, reader))} (line {analysis.graph.steps[reader].location.line})"


def _finding(analysis: GraphAnalysis, cause: str, temporaries: list[_Temporary]) -> Finding:
    first = temporaries[0]
    buffer, value = first.buffer, first.value
    needed_by_library = any(analysis.kernel_at(reader) is None for reader in first.readers)
    values = [temporary.value for temporary in temporaries]
    offer = None if needed_by_library else threshold_offer(analysis, values)
    # A threshold removes the buffer, at the price of reading its sources again. A cast halves it.
    removable = isinstance(offer, Remedy)
    saved = sum(_bytes_saved(temporary, removable) for temporary in temporaries)
    sizes = {link: 0 if removable or value.is_cast else t.size // 2 for t in temporaries for link in t.chain}
    names = list(dict.fromkeys(_reader_name(analysis, first, reader) for reader in first.readers))
    more = f" and {len(names) - _MOST_READERS_NAMED} more" if len(names) > _MOST_READERS_NAMED else ""
    details = [
        f"written by {short_name(first.kernel.name)} (line {first.kernel.location.line})",
        f"read by {', '.join(names[:_MOST_READERS_NAMED])}{more}",
        f"its value takes {plural(value.reads, 'read')} to compute"
        + (f"; it is made {len(temporaries)} times a call" if len(temporaries) > 1 else ""),
    ]
    if needed_by_library:
        source = "give the library call the half-precision tensor and cast inside it, or work in chunks"
        offer = "realize_reads_threshold: a library call can only read a buffer that is stored"
    else:
        source = (
            "cast the value to half precision before its uses, if that precision is enough, or work in chunks"
        )
    # Only the read thresholds are known to pay. Otherwise only an upcast can go and keep the results.
    raises_reads = isinstance(offer, Remedy) and READS in (offer.options or ())
    stays_in_kernel = first.readers == (first.writer,)
    higher = higher_threshold_offer(analysis, values) if raises_reads and not stays_in_kernel else None
    remedies, not_remedies = knobs.sort_offers(offer, higher, Remedy("source", source))
    return Finding(
        rule=NAME,
        severity="warning" if raises_reads or value.is_cast else "note",
        confidence="high" if value.is_cast or (removable and stays_in_kernel) else "medium",
        evidence="estimated",
        message=f"an fp32 temporary of {format_shape(buffer.shape)} takes {format_bytes(first.size)} "
        "in a half-precision computation",
        cause=cause,
        occurrences=tuple(analysis.at(t.kernel, t.buffer) for t in temporaries),
        cost=Cost(analysis.rates.time_for_bytes(saved), analysis.peak_drop(sizes)),
        details=tuple(details),
        remedies=remedies,
        not_remedies=not_remedies,
        data={
            "bytes": buffer.bytes,
            "shape": buffer.shape,
            "writer": first.kernel.name,
            "readers": [_step_name(analysis, reader) for reader in first.readers],
            "reads": value.reads,
        },
    )


def _bytes_saved(temporary: _Temporary, removable: bool) -> int:
    rereads = sum(reader != temporary.writer for reader in temporary.readers)  # its own may hit the cache
    traffic = temporary.size * (1 + rereads)
    if not (removable or temporary.value.is_cast):
        return traffic // 2
    return max(traffic - temporary.value.source_bytes * rereads, 0)
