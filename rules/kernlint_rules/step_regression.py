"""A whole step takes clearly more time or memory than it did.

## What it does

It compares a captured step with an earlier one: OLD in `diff`, or the baseline's in `check` and
`analyze --baseline`. It reports a time or a peak that has grown by over a tenth, at the lines that grew most.
Both count compiled graphs, eager operators, the optimizer and communication that nothing hides.

## Why it is bad

A change can make a step slower with no fault in any kernel: it calls a graph more often, or adds eager code.

## Example

```python
sum(model(view).sum() for view in views).backward()  # one view before, and now four
```

The graphs are the same, and the step takes four times as long.

## Remedies

- Look at the lines that it names. `kernlint diff` on two captures lists every line and module.
- If the change is meant, accept it with `--write-baseline`.

## Not reported

Dumps, which do not show a whole step. Growth under 32 MiB, or under 10 us of GPU time and 0.5 ms with the
wait for the host. Times for different cards, and figures of which the earlier one leaves out more: the report
says so. `--select` does not turn this rule off, and `--ignore` does.
"""

from collections.abc import Iterator

from kernlint.analysis.diff import steps
from kernlint.analysis.diff.steps import PartChange, StepPart
from kernlint.analysis.step.step import outside_graphs
from kernlint.model.finding import MATERIAL_BYTES, MATERIAL_TIME_US
from kernlint.model.step_summary import StepSummary
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes, format_time

_LEAST_WALL_US = 500  # a few lines of logging add as much to a step that waits for its host
_MOST_LINES = 5
_LEAST_PART = 0.05  # of the growth, for a line to be named
_REMEDY = Remedy("source", "undo what grew at these lines; if it is meant, make this the new baseline")


@rule(
    "step-regression",
    scope="program",
    needs_material_cost=False,
    options={
        "time-share": Option(0.1, "Report a step whose time has grown by more than this share."),
        "peak-share": Option(0.1, "Report a step whose peak has grown by more than this share."),
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step, then = program.whole_step, program.earlier_step
    if not (step and then):
        return
    now = steps.summary_of(step)
    slower, larger = _slower(then, now, options["time-share"]), _larger(then, now, options["peak-share"])
    if not (slower or larger):
        return
    cost = Cost(slower and slower[2] - slower[1], larger and larger[1] - larger[0], now.evidence)
    earlier = {key: StepPart(figures) for key, figures in then.lines.items()}
    causes = _causes(steps.compare_parts(earlier, steps.lines_of(step)), cost)
    grew = (
        slower and f"{slower[0]} grew from {format_time(slower[1])} to {format_time(slower[2])}",
        larger and f"peak memory grew from {format_bytes(larger[0])} to {format_bytes(larger[1])}",
    )
    lines = [change.new.line for change in causes if change.new and change.new.line]
    yield finding(
        "warning",
        "high" if larger or now.evidence == "measured" else "medium",
        f"a step's {', and its '.join(filter(None, grew))}",
        cause="step",
        at=[outside_graphs(step.location, line) for line in lines] or outside_graphs(step.location),
        cost=cost,
        details=[_describe(change, cost) for change in causes],
        offers=[_REMEDY],
        data={
            "time_us": {"old": then.time_us, "new": now.time_us},
            "gpu_us": {"old": then.gpu_us, "new": now.gpu_us},
            "peak_bytes": {"old": then.peak_bytes, "new": now.peak_bytes},
        },
        evidence=now.evidence,
    )


def _slower(then: StepSummary, now: StepSummary, share: float) -> tuple[str, float, float] | None:
    """GPU time counts even where the host hides it, since hosts differ. It does not where the step gains."""
    if steps.why_times_differ_anyway(then, now):
        return None
    before, after, gpu_before, gpu_after = (
        us or 0 for us in (then.time_us, now.time_us, then.gpu_us, now.gpu_us)
    )
    if after - before > max(share * before, _LEAST_WALL_US):
        return "time", before, after
    if after >= before and gpu_after - gpu_before > max(share * before, MATERIAL_TIME_US):
        return "GPU time", gpu_before, gpu_after
    return None


def _larger(then: StepSummary, now: StepSummary, share: float) -> tuple[int, int] | None:
    before, after = then.peak_bytes or 0, now.peak_bytes or 0
    has_grown = after - before > max(share * before, MATERIAL_BYTES)
    return (before, after) if has_grown and not steps.why_peaks_differ_anyway(then, now) else None


def _causes(changes: list[PartChange], cost: Cost) -> list[PartChange]:
    """The lines that grew most in what is reported."""
    most = [max((change.growth[at] for change in changes), default=0) for at in (0, 1)]

    def part(change: PartChange) -> float:
        figures = zip(change.growth, most, (cost.time_us, cost.memory_bytes), strict=True)
        return sum(own / largest for own, largest, is_reported in figures if is_reported and own > 0)

    return sorted((each for each in changes if part(each) >= _LEAST_PART), key=part, reverse=True)[
        :_MOST_LINES
    ]


def _describe(change: PartChange, cost: Cost) -> str | None:
    time_us, size = change.growth
    growth = [f"{format_time(time_us)} more"] * (time_us > 0)
    growth += [f"{format_bytes(size)} more at the peak"] * (size > 0 and bool(cost.memory_bytes))
    return (
        change.new and f"{change.new.line.brief if change.new.line else change.new.name}: {', '.join(growth)}"
    )
