"""Builds the records of a diff from the reports on two dumps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernlint._version import __version__
from kernlint.analysis.diff import steps, unknowns
from kernlint.analysis.diff.findings import FindingRecord, compare_findings, record_of
from kernlint.analysis.diff.groups import GraphKernel, KernelGroup
from kernlint.analysis.diff.match import match_kernels, pair_graphs
from kernlint.analysis.memory.pairs import missing_backward
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.resources import running
from kernlint.analysis.step.eager import eager_operators
from kernlint.analysis.step.step import Step, StepPhase
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import graph_work
from kernlint.engine.result import Report
from kernlint.inductor.launch_configs import describe
from kernlint.model.graph import Graph
from kernlint.report.diff import records
from kernlint.report.diff.records import CallChange, GraphChange, KernelChange, KernelSummary, KernelTotals
from kernlint.report.document import reported_finding
from kernlint.report.formats import total
from kernlint.report.records import ReportedFinding, ReportedSkip, copied

# Two traces of the same code differ by less than this.
_NOISE_SHARE = 0.1
_NOISE_US = 5
# A predicted loss decides a change's place in the list from this share of a step.
_NOTABLE_SHARE = 0.02
_COMPARED = ("kind", "launches", "loads", "bytes_moved", "spills")
_COMPARED_IN_GRAPHS = ("kernels", "launches", "library_calls", "bytes_moved", "peak_bytes")
_COMPARED_IN_STEPS = ("total_us", "predicted_us", "peak_bytes", "eager_ops")
_SAME_STEP = 0.002
_STATES = ("new", "worse", "resolved", "unchecked")
# By the kernels on each side, with 2 for several. Changes are listed in this order.
_KINDS: dict[tuple[int, int], records.ChangeKind] = {
    (2, 1): "fused",
    (1, 2): "split",
    (2, 2): "regrouped",
    (1, 1): "changed",
    (0, 1): "added",
    (1, 0): "removed",
}


def diff_of(old: Report, new: Report, names: Sequence[str]) -> records.Diff:
    pairs = pair_graphs(old.graphs, new.graphs)
    groups = match_kernels(pairs)
    kernels, reworded, unchanged = [], 0, 0
    for group in groups:
        change = _kernel_change(group, old.program, new.program)
        same_text = len({placed.kernel.digest for placed in (*group.old, *group.new)}) == 1
        if change.change != "changed" or _differs(change.old[0], change.new[0], same_text):
            kernels.append(change)
        elif not same_text:
            reworded += 1
        else:
            unchanged += 1
    wholes = old.program.whole_step, new.program.whole_step
    captured = [steps.summary_of(step) for step in wholes if step] if all(wholes) else []
    findings = list(_findings(old, new, groups, bool(captured) and steps.has_shrunk(*captured)))
    findings.sort(key=lambda finding: _STATES.index(finding.state))
    before, after = map(_side, names, (old, new))
    graphs = (GraphChange(_graph(then, old.program), _graph(now, new.program)) for then, now in pairs)
    return records.Diff(
        schema_version=records.SCHEMA_VERSION,
        kernlint_version=__version__,
        complete=old.complete and new.complete,
        old=before,
        new=after,
        findings={state: [finding for finding in findings if finding.state == state] for state in _STATES},
        by_line=[*_step_changes(*wholes, steps.lines_of)],
        by_module=[*_step_changes(*wholes, steps.modules_of)],
        by_phase=[*_step_changes(*wholes, steps.phases_of)],
        kernels=sorted(kernels, key=lambda change: _rank(change, new.program.step.gpu_us)),
        unchanged_kernels=unchanged,
        reworded_kernels=reworded,
        calls=sorted(_call_changes(old.program, new.program), key=_call_rank),
        graphs=[*filter(_graph_differs, graphs)],
        assumptions=[*dict.fromkeys(old.assumptions + new.assumptions)],
        all_findings=findings,
        skipped=[*before.skipped, *after.skipped],
        not_compared=[*steps.not_compared(*captured)] if captured else [],
        totals_differ=bool(captured) and _steps_differ(before.totals, after.totals),
    )


def _step_changes(
    old: WholeStep | None, new: WholeStep | None, parts_of: Callable[[WholeStep], dict[str, steps.StepPart]]
) -> Iterator[records.StepChange]:
    if not (old and new):
        return
    for change in steps.compare_parts(parts_of(old), parts_of(new)):
        part, (then, now) = change.new or change.old, change.figures
        assert part is not None
        yield records.StepChange(
            part.name,
            part.line,
            "changed" if change.old and change.new else "added" if change.new else "removed",
            None if old.by_line.time_us is None else then.time_us,
            None if new.by_line.time_us is None else now.time_us,
            then.memory_bytes,
            now.memory_bytes,
        )


def _steps_differ(old: records.Totals, new: records.Totals) -> bool:
    figures = ((getattr(old, name) or 0, getattr(new, name) or 0) for name in _COMPARED_IN_STEPS)
    return not all(math.isclose(then, now, rel_tol=_SAME_STEP) for then, now in figures)


def _findings(
    old: Report, new: Report, groups: list[KernelGroup], has_shrunk: bool
) -> Iterator[ReportedFinding]:
    then, now = _records(old, [each.old for each in groups]), _records(new, [each.new for each in groups])
    changes = compare_findings(then, now, has_shrunk)
    yield from (reported_finding(new.findings[index], state="new") for index in changes.new)
    for index, how in changes.worse.items():
        details = (*new.findings[index].details, f"worse than before: {how}")
        yield reported_finding(replace(new.findings[index], details=details), state="worse")
    # One that is gone may only have gone unseen, with its code.
    backward = {graph.id for graph in old.graphs if graph.phase == "backward"}
    unseen = backward if missing_backward(new.program.pairs) else set()
    for finding in (old.findings[index] for index in changes.gone):
        was_checked = old.complete and new.complete and finding.graph not in unseen
        yield reported_finding(finding, state="resolved" if was_checked else "unchecked")


def _records(side: Report, groups: list[list[GraphKernel]]) -> list[FindingRecord]:
    """Here a finding's origin is the group of its kernel, which says more than a baseline can remember."""
    origins = {(p.graph.id, p.kernel.name): str(index) for index, group in enumerate(groups) for p in group}
    return [replace(record_of(f, None), origin=origins.get((f.graph, f.kernel or ""))) for f in side.findings]


def _kernel_change(group: KernelGroup, before: ProgramAnalysis, after: ProgramAnalysis) -> KernelChange:
    old, new = [_kernel(each, before) for each in group.old], [_kernel(each, after) for each in group.new]
    return KernelChange(
        change=_KINDS[min(len(old), 2), min(len(new), 2)],
        old=old,
        new=new,
        new_spill=any(kernel.spills for kernel in new) and not any(kernel.spills for kernel in old),
        before=_together(old),
        after=_together(new),
        evidence=[*dict.fromkeys(kernel.evidence for kernel in old + new)],
    )


def _kernel(placed: GraphKernel, program: ProgramAnalysis) -> KernelSummary:
    kernel, analysis = placed.kernel, program[placed.graph.id]
    times, likely = analysis.kernel_times(kernel), running(analysis.configs(kernel))
    share = placed.launches / len(times) if times else 1
    moved = total(time.bytes_moved for time in times)
    measured = total(time.measured_us for time in times) if analysis.profile else None
    predicted = total(time.predicted_us for time in times) if analysis.rates.known else None
    longest = max(times, key=lambda time: time.predicted_us or 0, default=None)
    return copied(
        KernelSummary,
        kernel,
        graph=placed.graph.id,
        launches=placed.launches,
        loads=kernel.load_count,
        bytes_moved=moved and round(moved * share),
        time_us=measured and measured * share,
        predicted_us=predicted and predicted * share,
        unknown=unknowns.of_kernel(analysis, kernel),
        config=likely and describe(likely.config),
        limited_by=longest.limited_by if longest and predicted else None,
        registers=likely and likely.registers,
        spill_words=likely and likely.spill_words,
        spills=likely and likely.spills,
        evidence=likely.evidence if likely else "estimated",
        original=kernel,
    )


def _together(kernels: Sequence[KernelSummary]) -> KernelTotals:
    return KernelTotals(
        launches=sum(kernel.launches for kernel in kernels),
        loads=total(kernel.loads for kernel in kernels),
        bytes_moved=total(kernel.bytes_moved for kernel in kernels),
        time_us=total(kernel.time_us for kernel in kernels),
        predicted_us=total(kernel.predicted_us for kernel in kernels),
        unknown={name: reason for kernel in kernels for name, reason in kernel.unknown.items()},
        registers=max((each.registers for each in kernels if each.registers is not None), default=None),
        spill_words=max((each.spill_words for each in kernels if each.spill_words is not None), default=None),
    )


def _time_differs(before: float | None, after: float | None) -> bool:
    if before is None or after is None:
        return False
    return abs(after - before) > max(_NOISE_SHARE * before, _NOISE_US)


def _differs(old: KernelSummary, new: KernelSummary, same_text: bool) -> bool:
    moved = any(getattr(old, name) != getattr(new, name) for name in _COMPARED)
    # Two runs of one kernel can pick different candidates, and an estimate differs from a measurement.
    if old.evidence == new.evidence and not (same_text and old.evidence == "measured"):
        moved |= (old.config, old.registers) != (new.config, new.registers)
    # The same text is predicted differently only on another card, which the totals show.
    moved |= not same_text and _time_differs(old.predicted_us, new.predicted_us)
    return moved or _time_differs(old.time_us, new.time_us)


def _rank(change: KernelChange, whole_us: float) -> tuple[bool, float, int, float]:
    """New spills, then the time lost, then by kind and by the bytes involved."""
    before, after = change.before, change.after
    is_measured = before.time_us is not None and after.time_us is not None
    then, now = (side.time_us if is_measured else side.predicted_us for side in (before, after))
    lost = (now or 0) - (then or 0) if _time_differs(then, now) else 0
    if not is_measured and lost < _NOTABLE_SHARE * whole_us:
        lost = 0
    size = max(before.bytes_moved or 0, after.bytes_moved or 0)
    if change.new_spill:
        return False, -lost, -(after.spill_words or 0), -size
    return True, -max(lost, 0), [*_KINDS.values()].index(change.change), -size


def _totals(step: Step, peak: int | None) -> records.Totals:
    unknown = unknowns.of_step(step)
    launches = (
        (a, time) for a in step.analyses for kernel in a.graph.kernels for time in a.kernel_times(kernel)
    )
    measured = [step.calls(a.graph.id) * time.us for a, time in launches if time.measured_us is not None]
    whole = step if isinstance(step, WholeStep) else None
    return records.Totals(
        kernels=sum(len(analysis.graph.kernels) for analysis in step.analyses),
        launches=step.launches,
        library_calls=step.library_calls + eager_operators(step),
        bytes_moved=step.bytes_moved,
        peak_bytes=peak or (None if step.peak_is_lower_bound else 0),
        peak_is_lower_bound=bool(peak) and step.peak_is_lower_bound,
        predicted_us=None if "predicted_us" in unknown else step.predicted_us or 0,
        time_us=sum(measured) if measured else None,
        unknown=unknown,
        step_us=step.gpu_us if step.evidence == "measured" else None,
        total_us=step.wall_us if whole and whole.time["compiled"] is not None else None,
        eager_ops=eager_operators(step) if whole and whole.time["eager"] is not None else None,
    )


def _side(name: str, report: Report) -> records.Side:
    program, step = report.program, report.program.step
    return copied(
        records.Side,
        report,
        name=name,
        torch=", ".join(dict.fromkeys(str(graph.release) for graph in report.graphs)),
        gpu=", ".join(dict.fromkeys(a.card.name for a in report.analyses if a.card)) or None,
        whole_step=program.whole_step is not None,
        totals=_totals(step, step.peak_bytes),
        skipped=[copied(ReportedSkip, item) for item in report.skipped],
        lacks_backward=bool(missing_backward(program.pairs)),
    )


def _graph(graph: Graph | None, program: ProgramAnalysis) -> records.GraphSummary | None:
    if graph is None:
        return None
    analysis = program[graph.id]
    once = Step([StepPhase("call", 1, [graph_work(analysis, "call")])], [analysis])
    peak = analysis.memory.at_least if analysis.memory else None
    calls = None if analysis.calls is None else program.step.call_count(graph.id)
    return copied(records.GraphSummary, graph, calls_per_step=calls, totals=_totals(once, peak))


def _graph_differs(change: GraphChange) -> bool:
    if change.old is None or change.new is None:
        return True
    old, new = change.old.totals, change.new.totals
    moved = any(getattr(old, name) != getattr(new, name) for name in _COMPARED_IN_GRAPHS)
    calls = change.old.calls_per_step, change.new.calls_per_step
    moved |= None not in calls and not math.isclose(calls[0] or 0, calls[1] or 0, rel_tol=_SAME_STEP)
    moved |= _time_differs(old.time_us, new.time_us)
    return moved or _time_differs(old.predicted_us, new.predicted_us)


def _call_times(program: ProgramAnalysis) -> dict[str, list[float | None]]:
    times = defaultdict(list)
    for analysis in program.analyses:
        for index, call in analysis.library_calls.items():
            times[call.target].append(analysis.times[index].measured_us)
    return times


def _call_changes(old: ProgramAnalysis, new: ProgramAnalysis) -> Iterator[CallChange]:
    before, after = _call_times(old), _call_times(new)
    for target in sorted(before.keys() | after.keys()):
        then = total(before[target]) if old.profile else None
        now = total(after[target]) if new.profile else None
        if len(before[target]) != len(after[target]) or _time_differs(then, now):
            yield CallChange(target, len(before[target]), len(after[target]), then, now)


def _call_rank(change: CallChange) -> tuple[float, int]:
    return (change.old_time_us or 0) - (change.new_time_us or 0), change.old_count - change.new_count
