"""A long reduction runs in a few blocks, and leaves most of the GPU idle.

## What it does

It finds a looped reduction with fewer blocks than half the card's SMs, whose rows are long enough for that
to matter.

## Why it is bad

Each block goes through its row one pass after another, and waits for memory in every pass. Inductor
normally splits such a reduction in two stages, but not `argmax` or `argmin` in older releases, and not where
the first input that it saw was small.

## Example

```python
x.argmax(-1)  # x is 4 x 8,388,608
```

This takes 1.98 ms on an H200. Taking the maximum of 1,024 parts of each row first takes 0.055 ms.

## Remedies

- Reduce in two stages in the source: `x.unflatten(-1, (parts, -1))`, reduce, then reduce the results.
- `triton.cooperative_reductions=True` shares each row between blocks. Time both. Inductor takes up to 8 rows
  of at least 32,768 times their number, and up to 16 of at least 2,097,152.
- With dynamic shapes, compile with a representative input first.

## Not reported

The second stage of a split reduction, and other short rows where the launch itself dominates; scans.
"""

import math
from collections.abc import Iterator

from kernlint.analysis.launches import kernel_cause, launch_groups
from kernlint.inductor.heuristics.looped import shares_rows
from kernlint.inductor.metadata import metadata
from kernlint.remedy.proposals.kernel import for_kernel
from kernlint.rule import Finding, GraphAnalysis, Options, Refusal, Remedy, finding, rule
from kernlint.text import plural
from kernlint_rules._remedies import setting

_FEWEST_PASSES = 64
_SCANS = ("associative_scan", "cumsum", "cumprod")
_COOPERATIVE = "triton.cooperative_reductions"
_TOO_MANY_ROWS = f"{_COOPERATIVE}: Inductor uses them only for at most 16 rows of a great and static length"


@rule("underparallel-reduction", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    sms = analysis.cost.machine.sms
    for group in launch_groups(analysis, "reduction"):
        kernel, work = group.kernel, group.work
        if not work or metadata(kernel).cooperative or any(r.function in _SCANS for r in kernel.reductions):
            continue
        rows = math.prod(length for axis, length in work.lengths.items() if not axis.startswith("r"))
        if rows >= sms / 2:
            continue
        passes = min((demand.passes for _, demand in analysis.cost.demands(kernel, group.launch)), default=0)
        if passes < _FEWEST_PASSES or not group.is_slowed_by(cost := group.saving("parallelism")):
            continue
        length = math.prod(work.lengths.values()) // rows
        parts = min(1 << (8 * sms // rows).bit_length(), 1 << math.isqrt(length).bit_length() - 1)
        symbolic, card = group.launch.symbolic, f", on a card with {sms} SMs"
        in_stages = f"reduce in two stages: first about {parts} parts of each row, then their results"
        shared = setting(analysis, _COOPERATIVE, True, "shares each row between blocks; time both")
        yield finding(
            "warning",
            "high",
            f"a reduction over {plural(rows, 'row')} of {length:,} runs in at most {plural(rows, 'block')}",
            cause=kernel_cause(kernel),
            at=group.at(),
            cost=cost,
            details=[
                f"each makes {passes:,} passes one after another{card if analysis.rates.known else ''}",
                group.origin,
            ],
            offers=[
                *for_kernel(analysis, kernel, "parallelism"),
                Remedy("source", in_stages),
                Remedy("source", "compile with a representative input first") if symbolic else None,
                shared
                if shares_rows(rows, length) and "r0_numel" not in symbolic
                else Refusal(_TOO_MANY_ROWS),
            ],
            data={"rows": rows, "row_length": length, "passes": passes},
        )
