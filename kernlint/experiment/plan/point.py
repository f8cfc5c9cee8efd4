"""What a plan keeps of one capture."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernlint.analysis.cost.collectives import UNMEASURED
from kernlint.analysis.step.footprint import Footprint, footprint, group_sizes
from kernlint.analysis.step.whole import WholeStep
from kernlint.capturing.result import Captured
from kernlint.engine.result import Report
from kernlint.errors import KernlintError
from kernlint.probe.changes.change import Change

_LEAST_SAVED = 0.02  # of the peak
_MOST_HOLDERS = 3


class Point(NamedTuple):
    footprint: Footprint
    why_lower_bound: str | None
    at_peak: Mapping[str, int]
    peak_phase: str
    holders: Sequence[tuple[str, int]]
    step_us: float | None
    communication_us: float | None  # the part of that which nothing hides
    mfu: float | None
    ranks: int
    cure: Change  # the rewrites that its findings offer against its peak
    remedies: Sequence[str]  # what else would help, if it does not fit
    errors: Sequence[str]  # other than its memory
    assumptions: Sequence[str]


def point_of(report: Report, captured: Captured) -> Point:
    if (step := report.program.whole_step) is None:
        raise KernlintError("the capture holds no step, so its memory is unknown; --step names one")
    memory, is_timed = step.memory, step.has_known_card and step.is_one_round
    full = [finding for finding in report.findings if finding.rule == "out-of-memory"]
    wasteful = (f for f in report.findings if (f.cost.memory_bytes or 0) >= _LEAST_SAVED * step.peak_bytes)
    rewrites = {name for finding in wasteful for each in finding.remedies for name in each.rewrite or ()}
    errors = (finding for finding in report.findings if finding.severity == "error" and finding not in full)
    return Point(
        footprint=footprint(step),
        why_lower_bound=memory.why_lower_bound or next((loss.reason for loss in report.losses), None),
        at_peak={str(category): size for category, size in memory.at_peak.items() if size},
        peak_phase=memory.peak_phase,
        holders=[
            (f"{h.count} of " * (h.count > 1) + str(h), h.bytes) for h in memory.holders[:_MOST_HOLDERS]
        ],
        step_us=step.wall_us if is_timed else None,
        communication_us=step.by_kind["communication"] if is_timed else None,
        mfu=step.mfu if is_timed else None,
        ranks=max(filter(None, group_sizes(step)), default=1),
        cure=Change(rewrite=sorted(rewrites)),
        remedies=[remedy.summary for finding in full for remedy in finding.remedies],
        errors=[f"{finding.rule}: {finding.message}" for finding in errors],
        assumptions=[*_assumptions(step), *report.assumptions, *captured.assumptions],
    )


def _assumptions(step: WholeStep) -> Iterator[str]:
    if step.collectives:
        yield UNMEASURED
    if step.untimed:
        yield f"a step's time leaves out {step.untimed_summary}"
