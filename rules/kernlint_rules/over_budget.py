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
process-memory = "70 GiB"
launches = 600
```

`kernlint check` applies these to each target and dump. For one run, pass
`--option over-budget.launches=600`.

## Remedies

`kernlint diff` against an earlier capture shows what grew.

## When it can be wrong

`peak-memory` covers the tensors that compiled graphs see, at the lower end of the estimate.
`process-memory` adds optimizer state, eager code and library workspaces, and needs a capture. The
allocator's reserve comes on top of both, so leave room for it. Launches count
kernels and library calls; each graph counts once, unless a capture says how often a step calls it.
Where sizes are unknown, only what is known counts, a note says so, and `check` exits 2.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.step.step import outside_graphs
from kernlint.model.finding import Occurrence
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes

_REMEDY = Remedy("source", "find what grew with `kernlint diff`, or raise the budget")
_OPTIONS = {
    "peak-memory": Option(None, "The most bytes that the graphs' tensors may hold at once."),
    "process-memory": Option(None, "The most bytes that the whole process may hold in a captured step."),
    "launches": Option(None, "The most kernel launches and library calls in a step."),
}


@rule("over-budget", scope="program", options=_OPTIONS)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step, analyses = program.step, program.analyses
    if whole := program.whole_step:
        place = outside_graphs(whole.location)
        unknown = place if whole.peak_is_lower_bound else None
        yield from _memory("process-memory", options, whole.peak_bytes, place, unknown)
    if not analyses:
        return
    peak, place = step.graphs_peak_bytes or 0, max(analyses, key=lambda analysis: analysis.least_peak).at()
    yield from _memory("peak-memory", options, peak, place, step.unsized.at() if step.unsized else None)
    if not whole:  # a dump shows only the graphs' share
        yield from _memory("process-memory", options, peak, place, place)
    if (budget := options["launches"]) is not None:
        launches = step.launches + step.library_calls
        data = {"budget": "launches", "limit": budget, "value": launches}
        if launches > budget:
            message = f"a step makes {launches} launches; the budget is {budget:.0f}"
            place = max(analyses, key=lambda a: len(a.times) * step.calls(a.graph.id)).at()
            yield finding("error", "high", message, cause="launches", at=place, offers=[_REMEDY], data=data)
        elif unread := next((a for a in analyses if not (a.graph.has_wrapper and a.graph.complete)), None):
            message = f"the launch budget could not be checked in full: a step makes at least {launches}"
            yield finding("note", "high", message, cause="unknown launches", at=unread.at(), data=data)


def _memory(
    name: str, options: Options, peak: int, place: Occurrence, unknown: Occurrence | None
) -> Iterator[Finding]:
    """`unknown` is where something was left out of the peak."""
    if (budget := options[name]) is None:
        return
    data = {"budget": name, "limit": budget, "value": peak}
    if peak > budget:
        what = "peak memory" if name == "peak-memory" else "the process's peak memory"
        message = f"{what} is {format_bytes(peak)}; the budget is {format_bytes(budget)}"
        cost = Cost(memory_bytes=int(peak - budget))
        yield finding("error", "high", message, cause=name, at=place, cost=cost, offers=[_REMEDY], data=data)
    elif unknown:
        message = f"the memory budget could not be checked in full: the peak is at least {format_bytes(peak)}"
        cause = "unknown peak" if name == "peak-memory" else "unknown peak of the process"
        yield finding("note", "high", message, cause=cause, at=unknown, data=data)
