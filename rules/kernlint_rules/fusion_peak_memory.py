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
would fall by 5%.

## Remedies

- Set `realize_acc_reads_size_threshold` to the size of one term, so that each partial sum is stored, and
  `max_fusion_size=1`, so that they are not fused again. That stops all other fusion too, so it is offered
  only where this kernel is most of the generated work.
- Compile one term's step, `total + f(x, w)`, and loop outside it.

## Not reported

Terms that are inputs, outputs or saved for backward, operands that are multiplied together as in a gate,
and sums away from the peak.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from kernlint.analysis.grouping import grouped
from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.model.finding import SHARE_WITHOUT_A_REMEDY, Occurrence, Offer, Refusal
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_FEWEST_TERMS = 3
_ACCUMULATES = ("add", "sub", "maximum", "minimum")
_THRESHOLD = "realize_acc_reads_size_threshold"
_LOOP_OUTSIDE = Remedy(
    "source",
    "compile the step that adds one term, and loop over the terms outside it",
    caveat="It trades time for memory: each partial sum is written and read again.",
)


class Sum(NamedTuple):
    work: Work
    values: list[Value]
    terms: int
    needed: int  # of the values, at one time, if it were summed term by term

    def at(self) -> Occurrence:
        return self.work.at()


@rule(
    "fusion-peak-memory",
    options={
        "min-mib": Option(8, "Leave out terms smaller than this many MiB."),
        "min-share": Option(SHARE_WITHOUT_A_REMEDY, "Warn only if the peak would fall by this share."),
    },
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow, peak = analysis.flow, analysis.peak_bytes
    for cause, sums in by_cause(_fused_sums(flow, options["min-mib"]), lambda s: s.values[0].form).items():
        sums.sort(key=lambda one: -len(one.values))
        drop = flow.drop_without(value for one in sums for value in one.values[one.needed :])
        if not (drop and peak):
            continue
        _, values, terms, needed = sums[0]
        size, is_shared = values[0].size, any(len(set(value.readers)) > 1 for value in values)
        extra = 2 * (terms - 2) * size
        yield finding(
            "warning" if drop >= options["min-share"] * peak else "note",
            "medium" if is_shared else "high",
            f"one kernel sums {len(values)} buffers of {format_bytes(size)}, so all are in memory at once",
            cause=cause,
            at=(one.at() for one in sums),
            cost=Cost(memory_bytes=drop),
            details=(
                f"it is the last to read them; added term by term, {needed} would be alive at a time",
                f"storing the partial sums costs time: up to {format_bytes(extra)} more to move",
            ),
            offers=(_settings(analysis, sums, size), _LOOP_OUTSIDE),
            data={"buffers": [value.buffer.name for value in values], "terms": terms, "bytes": size},
            tentative=True,
        )


def _settings(analysis: GraphAnalysis, sums: list[Sum], size: int) -> Offer:
    if 2 * sum(one.work.us for one in sums) < sum(w.us for w in analysis.flow.work.values() if w.kernel):
        return Refusal(
            f"{_THRESHOLD}: it needs max_fusion_size=1, which would split this graph's other kernels too"
        )
    return knobs.offer(
        {_THRESHOLD: size, "max_fusion_size": 1},
        f"{_THRESHOLD}={size} and max_fusion_size=1, so that each term is added and freed in turn",
        analysis.release,
    )


def _fused_sums(flow: Flow, mib: float) -> Iterator[Sum]:
    temporaries = (
        value
        for value in flow.large(mib)
        if value.is_temporary and value.writers and value.last_use.index > value.writers[-1].index
    )
    for (work, _), values in grouped(temporaries, lambda value: (value.last_use, value.size)).items():
        if len(values) >= _FEWEST_TERMS and (found := _sum(work, values)):
            yield found


def _sum(work: Work, values: list[Value]) -> Sum | None:
    kernel, launch = work.kernel, work.launch
    if not kernel or not launch or kernel.opaque or not work.is_generated:
        return None
    # Sets of these values, as bits. One that is updated in place arrives under its next name.
    bits = {name.id: 1 << n for n, value in enumerate(values) for name in (value, value.updated_into) if name}
    behind = [0] * len(kernel.ops)
    for load in kernel.loads:
        if tensor := launch.tensor(load):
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
    summed = [value for value in values if bits[value.id] & whole]
    if terms < _FEWEST_TERMS or not _is_summed_by_every_reader(summed):
        return None
    needed = 1 + max(min(left.bit_count(), right.bit_count()) for left, right in parts)
    return Sum(work, sorted(summed, key=lambda value: value.updated_into is None), terms, needed)


def _is_summed_by_every_reader(values: list[Value]) -> bool:
    """A term can go early only if whatever reads it also reads the terms before it."""
    readers = [set(value.readers) for value in sorted(values, key=lambda value: value.writers[-1].index)]
    return all(work.is_generated for work in readers[0]) and all(b <= a for a, b in pairwise(readers))
