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

from collections.abc import Iterator

from kernlint.analysis.patterns.sums import Sum, fused_sums
from kernlint.model.finding import Offer, Refusal
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_THRESHOLD = "realize_acc_reads_size_threshold"
_LOOP_OUTSIDE = Remedy(
    "source",
    "compile the step that adds one term, and loop over the terms outside it",
    caveat="It trades time for memory: each partial sum is written and read again.",
)


@rule(
    "fusion-peak-memory",
    options={
        "min-mib": Option(8, "Leave out terms smaller than this many MiB."),
        "min-share": Option(0.1, "Warn only if the peak would fall by this share."),
    },
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow, peak = analysis.flow, analysis.peak_bytes
    for cause, sums in by_cause(fused_sums(flow, options["min-mib"]), lambda s: s.values[0].form).items():
        sums.sort(key=lambda one: -len(one.values))
        drop = flow.drop_without(value for one in sums for value in one.values[one.needed :])
        if not (drop and peak):
            continue
        _, values, terms, needed = sums[0]
        size, is_shared = values[0].size, any(len(set(value.readers)) > 1 for value in values)
        extra = 2 * (terms - 2) * size
        yield finding(
            "warning" if drop >= options["min-share"] * peak and not is_shared else "note",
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
