"""Fusing a long sum keeps all its terms in memory at once.

## What it does

It finds a kernel that adds up three or more large temporaries and is the last to read them, at a moment
when they make the graph's peak.

## Why it is bad

Run step by step, a sum needs its running total and one term. Inductor fuses the additions into one kernel,
which cannot start before every term exists. That is faster, and can need several times the memory.

## Example

```python
sum((x @ w).tanh() for w in weights)
```

Eight terms of 256 MiB peaked at 2,088 MiB on an H200. With the settings below the peak was 552 MiB, and the
time rose from 1.59 to 1.95 ms. Because it trades time for memory, this is a warning only where the peak
would fall by a tenth.

## Remedies

- Set `realize_acc_reads_size_threshold` to the size of one term, so that each partial sum is stored, and
  `max_fusion_size=1`, so that they are not fused again. That stops all other fusion too, so it is offered
  only where this kernel is most of the generated work.
- Compile one term's step, `total + f(x, w)`, and loop outside it.

## Not reported

Terms that are inputs, outputs or saved for backward, operands that are multiplied together as in a gate,
and sums away from the peak. Where earlier kernels also add up the same terms, as in a residual stream, it
is a note.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.model.graph import Buffer, Launch
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape
from kernlint_rules._stores import drop_without, is_generated, is_given

NAME = "fusion-peak-memory"
_FEWEST_TERMS = 3
_ACCUMULATES = ("add", "sub", "maximum", "minimum")
_THRESHOLD = "realize_acc_reads_size_threshold"


class _Sum(NamedTuple):
    step: int
    kernel: Kernel
    buffers: list[Buffer]
    terms: int
    needed: int  # of the buffers, at one time, if it were summed term by term


@rule(
    NAME,
    options={
        "min-mib": Option(8, "Leave out terms smaller than this many MiB."),
        "min-share": Option(0.1, "Warn only if the peak would fall by this share."),
    },
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if not analysis.peak_bytes:
        return
    flow = analysis.dataflow
    last_read: dict[tuple[int, int], list[Buffer]] = defaultdict(list)
    for buffer in analysis.graph.buffers:
        if (buffer.bytes or 0) >= max(options["min-mib"] * 2**20, 1) and (readers := flow.readers(buffer.id)):
            step, writers = max(readers), flow.writers(buffer.id)
            is_temporary = not is_given(analysis, buffer.id) and buffer.id not in flow.outputs
            if is_temporary and writers and writers[-1] < step:
                last_read[step, buffer.bytes or 0].append(buffer)
    repeats: dict[str, list[_Sum]] = defaultdict(list)
    for (step, _), buffers in last_read.items():
        if len(buffers) >= _FEWEST_TERMS and (found := _sum(analysis, step, buffers)):
            repeats[f"{found.buffers[0].dtype} {format_shape(found.buffers[0].shape)}"].append(found)
    for cause, sums in repeats.items():
        sums.sort(key=lambda one: -len(one.buffers))
        if drop := drop_without(analysis, (b.id for one in sums for b in one.buffers[one.needed :])):
            yield _finding(analysis, cause, sums, drop, drop >= options["min-share"] * analysis.peak_bytes)


def _sum(analysis: GraphAnalysis, step: int, buffers: list[Buffer]) -> _Sum | None:
    launch, kernel, flow = analysis.graph.steps[step], analysis.kernel_at(step), analysis.dataflow
    if kernel is None or kernel.opaque or not isinstance(launch, Launch) or not is_generated(analysis, step):
        return None
    # Sets of these buffers, as bits. One that is updated in place arrives under its next name.
    bits = {name: 1 << n for n, b in enumerate(buffers) for name in (b.id, flow.updated_into(b.id))}
    behind = [0] * len(kernel.ops)
    for load in kernel.loads:
        if tensor := launch.tensors.get(load.pointer or ""):
            behind[load.op] = bits.get(tensor.buffer, 0)
    additions = set()
    for op in kernel.ops:
        for operand in op.inputs:
            behind[op.id] |= behind[operand]
        if op.opcode in _ACCUMULATES and len(op.inputs) == 2:
            left, right = (behind[operand] for operand in op.inputs)
            if left and right and not left & right:
                additions.add((left, right))
    whole = max((left | right for left, right in additions), key=int.bit_count, default=0)
    parts = [(left, right) for left, right in additions if not (left | right) & ~whole]
    terms = len({left | right for left, right in parts}) + 1
    summed = [buffer for buffer in buffers if bits[buffer.id] & whole]
    if terms < _FEWEST_TERMS or not _is_summed_by_every_reader(analysis, summed):
        return None
    needed = 1 + max(min(left.bit_count(), right.bit_count()) for left, right in parts)
    summed.sort(key=lambda buffer: flow.updated_into(buffer.id) is None)
    return _Sum(step, kernel, summed, terms, needed)


def _is_summed_by_every_reader(analysis: GraphAnalysis, buffers: list[Buffer]) -> bool:
    """A term can go early only if whatever reads it also reads the terms before it."""
    flow = analysis.dataflow
    readers = [set(flow.readers(b.id)) for b in sorted(buffers, key=lambda b: flow.writers(b.id)[-1])]
    return all(is_generated(analysis, step) for step in readers[0]) and all(
        later <= earlier for earlier, later in zip(readers, readers[1:], strict=False)
    )


def _settings(analysis: GraphAnalysis, sums: list[_Sum], size: int) -> Remedy | str:
    generated = sum(time.us for step, time in analysis.times.items() if analysis.kernel_at(step))
    if 2 * sum(analysis.times[one.step].us for one in sums) < generated:
        return f"{_THRESHOLD}: it needs max_fusion_size=1, which would split this graph's other kernels too"
    return knobs.offer(
        {_THRESHOLD: size, "max_fusion_size": 1},
        f"{_THRESHOLD}={size} and max_fusion_size=1, so that each term is added and freed in turn",
        analysis.release,
    )


def _finding(analysis: GraphAnalysis, cause: str, sums: list[_Sum], drop: int, is_large: bool) -> Finding:
    first = sums[0]
    size, count = first.buffers[0].bytes or 0, len(first.buffers)
    is_shared = any(len(set(analysis.dataflow.readers(buffer.id))) > 1 for buffer in first.buffers)
    remedies, not_remedies = knobs.sort_offers(
        _settings(analysis, sums, size),
        Remedy("source", "compile the step that adds one term, and loop over the terms outside it"),
    )
    extra = 2 * (first.terms - 2) * size
    return Finding(
        rule=NAME,
        severity="warning" if is_large and not is_shared else "note",
        confidence="medium" if is_shared else "high",
        evidence="estimated",
        message=f"one kernel sums {count} buffers of {format_bytes(size)}, so all are in memory at once",
        cause=cause,
        occurrences=tuple(
            analysis.at(one.kernel, location=analysis.graph.steps[one.step].location) for one in sums
        ),
        cost=Cost(memory_bytes=drop),
        details=(
            f"it is the last to read them; added term by term, {first.needed} would be alive at a time",
            f"storing the partial sums costs time: up to {format_bytes(extra)} more to move",
        ),
        remedies=remedies,
        not_remedies=not_remedies,
        data={"buffers": [buffer.name for buffer in first.buffers], "terms": first.terms, "bytes": size},
    )
