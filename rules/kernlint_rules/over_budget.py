"""The program exceeds a limit that the project has set.

## What it does

Nothing, until a budget is set. It then reports an error when the estimated peak memory or the number of
launches is above it. A baseline never excuses this finding: raise the budget instead.

## Why it is bad

Memory and launches grow a little with each change, and no one change trips another rule.

## Example

```toml
[tool.kernlint.budgets]
peak-memory = "40 GiB"
launches = 600
```

`kernlint check` applies these to each target and dump. For one run, pass
`--option over-budget.launches=600`.

## Remedies

`kernlint diff` against an earlier capture shows what grew.

## When it can be wrong

The peak covers the tensors that compiled graphs see, at the lower end of the estimate. Eager code,
library workspaces and the allocator's reserve come on top, so leave room for them. Launches count
kernels and library calls; each graph counts once, unless a capture says how often a step calls it.
Where sizes are unknown, only what is known counts, and a note says so.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, ProgramAnalysis, Remedy, rule
from kernlint.text import format_bytes

_REMEDY = Remedy("source", "find what grew with `kernlint diff`, or raise the budget")


@rule(
    "over-budget",
    scope="program",
    options={
        "peak-memory": Option(None, "The most bytes that may be live at once."),
        "launches": Option(None, "The most kernel launches and library calls in a step."),
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    if (budget := options["peak-memory"]) is not None:
        worst = max(program.analyses, key=_peak)
        if (peak := _peak(worst)) > budget:
            message = f"peak memory is {format_bytes(peak)}; the budget is {format_bytes(budget)}"
            yield _finding(worst, "peak-memory", message, peak, budget, Cost(memory_bytes=int(peak - budget)))
        elif unsized := [a for a in program.analyses if not a.memory or a.memory.peak_bytes is None]:
            message = (
                f"the memory budget could not be checked in full: the peak is at least {format_bytes(peak)}"
            )
            unchecked = _finding(unsized[0], "peak-memory", message, peak, budget, Cost())
            yield replace(unchecked, severity="note", cause="unknown peak", remedies=())
    if (budget := options["launches"]) is not None:
        counts = {a: len(a.times) * program.weight(a.graph.id) for a in program.analyses}
        if (launches := round(sum(counts.values()))) > budget:
            message = f"a step makes {launches} launches; the budget is {budget:.0f}"
            yield _finding(max(counts, key=counts.__getitem__), "launches", message, launches, budget, Cost())


def _peak(analysis: GraphAnalysis) -> int:
    """What is live for certain, even where some sizes are unknown."""
    own = analysis.memory.at_least if analysis.memory else 0
    return max(own, analysis.step_memory.peaks[analysis.graph.id]) if analysis.step_memory else own


def _finding(
    analysis: GraphAnalysis, name: str, message: str, value: int, budget: float, cost: Cost
) -> Finding:
    return Finding(
        rule="over-budget",
        severity="error",
        confidence="high",
        evidence="estimated",
        message=message,
        cause=name,
        occurrences=(analysis.at(),),
        cost=cost,
        remedies=(_REMEDY,),
        data={"budget": name, "limit": budget, "value": value},
    )
