"""What changed between two dumps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernlint.analysis.diff import unknowns
from kernlint.analysis.diff.findings import FindingRecord, compare_findings, record_of
from kernlint.analysis.diff.groups import GraphKernel, KernelGroup
from kernlint.analysis.diff.match import match_kernels, pair_graphs
from kernlint.analysis.diff.records import (
    CallChange,
    ChangeKind,
    Diff,
    GraphChange,
    GraphSummary,
    KernelChange,
    KernelSummary,
    Side,
    Totals,
    total,
)
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.pairs import missing_backward
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.resources import running
from kernlint.analysis.step.step import Step, StepPhase
from kernlint.analysis.step.work import graph_work
from kernlint.inductor.launch_configs import describe
from kernlint.model.config import Resources
from kernlint.model.finding import Finding
from kernlint.model.graph import Graph
from kernlint.model.source import Skipped

# Two traces of the same code differ by less than this.
_NOISE_SHARE = 0.1
_NOISE_US = 5
# A predicted loss decides a change's place in the list from this share of a step.
_NOTABLE_SHARE = 0.02
_COMPARED = ("kind", "launches", "loads", "bytes_moved", "spills")
_COMPARED_IN_GRAPHS = ("kernels", "launches", "library_calls", "bytes_moved", "peak_bytes")
# By the kernels on each side, with 2 for several. Changes are listed in this order.
_KINDS: dict[tuple[int, int], ChangeKind] = {
    (2, 1): "fused",
    (1, 2): "split",
    (2, 2): "regrouped",
    (1, 1): "changed",
    (0, 1): "added",
    (1, 0): "removed",
}


class Analyzed(NamedTuple):
    name: str
    program: ProgramAnalysis
    findings: Sequence[Finding]
    skipped: Sequence[Skipped]
    assumptions: Sequence[str] = ()


def diff(old: Analyzed, new: Analyzed) -> Diff:
    pairs = pair_graphs(*([analysis.graph for analysis in side.program.analyses] for side in (old, new)))
    kernels, reworded, unchanged = [], 0, 0
    groups = match_kernels(pairs)
    for group in groups:
        change = _kernel_change(group, old.program, new.program)
        same_text = len({placed.kernel.digest for placed in (*group.old, *group.new)}) == 1
        if change.change != "changed" or _differs(change.old[0], change.new[0], same_text):
            kernels.append(change)
        elif not same_text:
            reworded += 1
        else:
            unchanged += 1
    findings = compare_findings(
        _records(old, [group.old for group in groups]), _records(new, [group.new for group in groups])
    )
    graphs = (GraphChange(_graph(before, old.program), _graph(after, new.program)) for before, after in pairs)
    return Diff(
        old=_side(old),
        new=_side(new),
        new_findings=tuple(new.findings[index] for index in findings.new),
        worse_findings=tuple(
            replace(new.findings[index], details=(*new.findings[index].details, f"worse than before: {how}"))
            for index, how in findings.worse.items()
        ),
        gone_findings=tuple(old.findings[index] for index in findings.gone),
        kernels=tuple(sorted(kernels, key=lambda change: _rank(change, new.program.step.gpu_us))),
        calls=tuple(sorted(_call_changes(old.program, new.program), key=_call_rank)),
        graphs=tuple(change for change in graphs if _graph_differs(change)),
        unchanged_kernels=unchanged,
        reworded_kernels=reworded,
        assumptions=tuple(dict.fromkeys((*old.assumptions, *new.assumptions))),
    )


def _records(side: Analyzed, groups: list[list[GraphKernel]]) -> list[FindingRecord]:
    """Here a finding's origin is the group of its kernel, which says more than a baseline can remember."""
    origins = {(p.graph.id, p.kernel.name): str(index) for index, group in enumerate(groups) for p in group}
    return [replace(record_of(f, None), origin=origins.get((f.graph, f.kernel or ""))) for f in side.findings]


def _kernel_change(group: KernelGroup, old: ProgramAnalysis, new: ProgramAnalysis) -> KernelChange:
    return KernelChange(
        _KINDS[min(len(group.old), 2), min(len(group.new), 2)],
        tuple(_kernel(placed, old[placed.graph.id]) for placed in group.old),
        tuple(_kernel(placed, new[placed.graph.id]) for placed in group.new),
    )


def _kernel(placed: GraphKernel, analysis: GraphAnalysis) -> KernelSummary:
    kernel = placed.kernel
    times, figures = analysis.kernel_times(kernel), running(analysis.configs(kernel))
    share = placed.launches / len(times) if times else 1
    moved = total(time.bytes_moved for time in times)
    measured = total(time.measured_us for time in times) if analysis.profile else None
    predicted = total(time.predicted_us for time in times) if analysis.rates.known else None
    longest = max(times, key=lambda time: time.predicted_us or 0, default=None)
    return KernelSummary(
        graph=placed.graph.id,
        name=kernel.name,
        kind=kernel.kind,
        location=kernel.location,
        source_ops=kernel.source_ops,
        launches=placed.launches,
        loads=kernel.load_count,
        bytes_moved=moved and round(moved * share),
        time_us=measured and measured * share,
        predicted_us=predicted and predicted * share,
        limited_by=longest.limited_by if longest and predicted else None,
        config=describe(figures.config) if figures else None,
        resources=figures.resources if figures else Resources(),
        spills=figures.spills if figures else None,
        unknown=unknowns.of_kernel(analysis, kernel),
    )


def _time_differs(before: float | None, after: float | None) -> bool:
    if before is None or after is None:
        return False
    return abs(after - before) > max(_NOISE_SHARE * before, _NOISE_US)


def _differs(old: KernelSummary, new: KernelSummary, same_text: bool) -> bool:
    moved = any(getattr(old, name) != getattr(new, name) for name in _COMPARED)
    # Two runs of one kernel can pick different candidates, and an estimate differs from a measurement.
    evidence = old.resources.evidence
    if evidence == new.resources.evidence and not (same_text and evidence == "measured"):
        moved |= (old.config, old.resources.registers) != (new.config, new.resources.registers)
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
        return False, -lost, -(after.resources.spill_words or 0), -size
    return True, -max(lost, 0), [*_KINDS.values()].index(change.change), -size


def _totals(step: Step, peak: int | None, peak_is_lower_bound: bool) -> Totals:
    unknown = unknowns.of_step(step, peak_is_lower_bound)
    launches = (
        (a, time) for a in step.analyses for kernel in a.graph.kernels for time in a.kernel_times(kernel)
    )
    measured = [step.calls(a.graph.id) * time.us for a, time in launches if time.measured_us is not None]
    return Totals(
        kernels=sum(len(analysis.graph.kernels) for analysis in step.analyses),
        launches=step.launches,
        library_calls=step.library_calls,
        bytes_moved=step.bytes_moved,
        peak_bytes=peak or (None if peak_is_lower_bound else 0),
        peak_is_lower_bound=bool(peak) and peak_is_lower_bound,
        predicted_us=None if "predicted_us" in unknown else step.predicted_us or 0,
        time_us=sum(measured) if measured else None,
        unknown=unknown,
        step_us=step.gpu_us if step.evidence == "measured" else None,
    )


def _side(side: Analyzed) -> Side:
    program, step = side.program, side.program.step
    return Side(
        side.name,
        torch=", ".join(dict.fromkeys(str(analysis.release) for analysis in program.analyses)),
        card=", ".join(dict.fromkeys(a.card.name for a in program.analyses if a.card)) or None,
        totals=_totals(step, step.peak_bytes, step.peak_is_lower_bound),
        skipped=tuple(side.skipped),
        graphs=tuple(analysis.graph for analysis in program.analyses),
        lacks_backward=bool(missing_backward(program.pairs)),
        whole_step=program.whole_step is not None,
    )


def _graph(graph: Graph | None, program: ProgramAnalysis) -> GraphSummary | None:
    if graph is None:
        return None
    analysis = program[graph.id]
    once = Step([StepPhase("call", 1, [graph_work(analysis, "call")])], [analysis])
    totals = _totals(once, analysis.memory.at_least if analysis.memory else None, once.peak_is_lower_bound)
    return GraphSummary(graph.id, graph.phase, graph.compile_id, graph.location, totals)


def _graph_differs(change: GraphChange) -> bool:
    if change.old is None or change.new is None:
        return True
    old, new = change.old.totals, change.new.totals
    moved = any(getattr(old, name) != getattr(new, name) for name in _COMPARED_IN_GRAPHS)
    return (
        moved or _time_differs(old.time_us, new.time_us) or _time_differs(old.predicted_us, new.predicted_us)
    )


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
