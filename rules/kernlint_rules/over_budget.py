"""The program exceeds a limit that the project has set.

## What it does

Nothing, until a budget is set. It then reports an error when a step's time, its peak memory or its number of
launches is above it. A baseline never excuses this finding: raise the budget instead.

## Why it is bad

Time, memory and launches grow a little with each change, and no one change trips another rule.

## Example

```toml
[tool.kernlint.budgets]
peak-memory = "40 GiB"
process-memory = "70 GiB"
step-time = "250 ms"
launches = 600
```

`kernlint check` applies these to each target and dump. For one run, pass
`--option over-budget.launches=600`.

## Remedies

`kernlint diff` against an earlier capture shows what grew.

## When it can be wrong

`peak-memory` covers the tensors that compiled graphs see, at the lower end of the estimate.
`process-memory` adds optimizer state, eager code and library workspaces, and needs a capture. The
allocator's reserve comes on top of both, so leave room for it. `step-time` is the time that a report opens
with, which is an estimate unless there is a trace. Launches count kernels, library calls and eager operators.
A dump shows no eager work, and each of its graphs counts once.
Where sizes or times are unknown, only what is known counts, a note says so, and `check` exits 2.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kernlint.analysis.step.eager import eager_operators
from kernlint.analysis.step.step import outside_graphs
from kernlint.model.finding import Occurrence
from kernlint.rule import (
    Cost,
    Finding,
    GraphAnalysis,
    Option,
    Options,
    ProgramAnalysis,
    Remedy,
    finding,
    rule,
)
from kernlint.text import format_bytes, format_time

_REMEDY = Remedy("source", "find what grew with `kernlint diff`, or raise the budget")
_OPTIONS = {
    "peak-memory": Option(None, "The most bytes that the graphs' tensors may hold at once."),
    "process-memory": Option(None, "The most bytes that the whole process may hold in a captured step."),
    "step-time": Option(None, "The most microseconds that a step may take."),
    "launches": Option(None, "The most kernel launches, library calls and eager operators in a step."),
}


@rule("over-budget", scope="program", options=_OPTIONS)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step, analyses = program.step, program.analyses
    if whole := program.whole_step:
        place = outside_graphs(whole.location)
        unknown = place if whole.peak_is_lower_bound else None
        yield from _memory("process-memory", options, whole.peak_bytes, place, unknown)
    yield from _time(program, options["step-time"])
    yield from _launches(program, options["launches"])
    if not analyses:
        return
    peak, place = step.graphs_peak_bytes or 0, max(analyses, key=lambda analysis: analysis.least_peak).at()
    yield from _memory("peak-memory", options, peak, place, step.unsized.at() if step.unsized else None)
    if not whole:  # a dump shows only the graphs' share
        yield from _memory("process-memory", options, peak, place, place)


def _place(program: ProgramAnalysis, weight: Callable[[GraphAnalysis], float]) -> Occurrence | None:
    """The costliest line of a captured step, or else the graph with the most `weight` in a step."""
    if whole := program.whole_step:
        lines = (line for file in whole.by_line.children for line in file.children)
        costliest = max(lines, key=lambda line: line.time_us or 0, default=None)
        return outside_graphs(whole.location, costliest.line if costliest else None)
    heaviest = max(program.analyses, key=lambda a: weight(a) * program.step.calls(a.graph.id), default=None)
    return heaviest.at() if heaviest else None


def _time(program: ProgramAnalysis, budget: float | None) -> Iterator[Finding]:
    if budget is None or not (place := _place(program, lambda analysis: analysis.time_us)):
        return
    step, whole = program.step, program.whole_step
    is_measured = step.evidence == "measured"
    time = step.wall_us if is_measured or step.has_known_card else None
    data = {"budget": "step-time", "limit": budget, "value": time}
    is_whole = is_measured or not (step.untimed or (whole and whole.time["eager"] is None))
    if time and time > budget:
        message = f"a step takes {'at least ' * (not is_whole)}{format_time(time)} ({step.evidence})"
        yield finding(
            "error",
            "high" if is_measured else "medium",
            f"{message}; the budget is {format_time(budget)}",
            cause="step-time",
            at=place,
            cost=Cost(time - budget, evidence=step.evidence),
            offers=[_REMEDY],
            data=data,
            evidence=step.evidence,
        )
    elif not (time and is_whole):
        known = f"a step takes at least {format_time(time)}" if time else "a step's time is unknown"
        message = f"the time budget could not be checked in full: {known}"
        yield finding("note", "high", message, cause="unknown time", at=place, data=data)


def _launches(program: ProgramAnalysis, budget: float | None) -> Iterator[Finding]:
    if budget is None or not (place := _place(program, lambda analysis: len(analysis.times))):
        return
    step = program.step
    launches = step.launches + step.library_calls + eager_operators(step)
    data = {"budget": "launches", "limit": budget, "value": launches}
    if launches > budget:
        message = f"a step makes {launches} launches; the budget is {budget:.0f}"
        yield finding("error", "high", message, cause="launches", at=place, offers=[_REMEDY], data=data)
    elif unread := next(
        (a for a in program.analyses if not (a.graph.has_wrapper and a.graph.complete)), None
    ):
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
