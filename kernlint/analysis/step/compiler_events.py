"""What it costs that torch.compile did less than it was asked to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from kernlint.analysis.eager.fusion import can_fuse
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.step.stalls import waits_for_gpu
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.work import StepWork
from kernlint.analysis.timing import EFFICIENCY
from kernlint.inductor.warnings import is_untraced, reads_a_value
from kernlint.model.finding import MATERIAL_TIME_US, Cost, Occurrence
from kernlint.model.graph import Launch, total_bytes
from kernlint.model.process import CompilerEvent, CompilerEventKind


@dataclass(frozen=True, slots=True)
class Slowdown:
    """What a step loses. Counts are None where no step was watched."""

    time_us: float | None = None  # of wall time
    step_us: float | None = None
    extra_calls: int | None = None  # of compiled graphs
    eager_ops: int | None = None
    unfused_bytes: int | None = None  # written only to be read back
    is_timed: bool = False  # the card is known, so the times may be shown

    @property
    def cost(self) -> Cost:
        return Cost(round(self.time_us, 1) if self.is_timed and self.time_us and self.time_us >= 1 else None)

    def reaches(self, share: float) -> bool:
        return (self.time_us or 0) >= max(share * (self.step_us or 0), MATERIAL_TIME_US)


def event_groups(program: ProgramAnalysis, *kinds: CompilerEventKind) -> Iterable[list[CompilerEvent]]:
    """Those of one line and reason together: every rank has them, and every function around the line."""
    events = (event for event in program.compiler_events if event.kind in kinds)
    return grouped(events, lambda event: (event.line, _subject(event))).values()


def _subject(event: CompilerEvent) -> str | None:
    """The reason of a recompile limit holds the latest value, so it is never the same twice."""
    return event.function if event.kind == "recompile-limit" else event.reason


def place_of(event: CompilerEvent) -> Occurrence:
    return outside_graphs(event.location, event.line)


def cause_of(program: ProgramAnalysis, event: CompilerEvent) -> str:
    """The same while the line's text is, wherever it moves. Lines with equal text go by their order."""

    def wording(one: CompilerEvent) -> str:
        return f"{_subject(one)}: {(one.line and one.line.code) or ''}"

    lines = list(dict.fromkeys(one.line for one in program.compiler_events if wording(one) == wording(event)))
    return f"{wording(event)} #{lines.index(event.line)}"


def waiting_for_launches(program: ProgramAnalysis, group: Sequence[CompilerEvent]) -> Slowdown:
    """What replaying these events' graphs would save."""
    graphs = {analysis for event in group for analysis in program.graphs_of(event)}
    if not graphs:
        return Slowdown()
    launching = sum(program.step.call_count(analysis.graph.id) * analysis.issuing_us for analysis in graphs)
    timed = all(analysis.rates.known for analysis in graphs)
    return Slowdown(min(launching, program.step.waiting_us), program.step.wall_us, is_timed=timed)


def lost_by(program: ProgramAnalysis, group: Sequence[CompilerEvent]) -> Slowdown:
    """What one graph in place of these breaks and eager functions would save."""
    step = program.whole_step
    if is_untraced(group[0].reason) or (step and not step.is_one_round):
        return Slowdown()
    if step is None or not any(
        process.steps and group[0] in process.compiler_events for process in program.processes
    ):
        return _from_a_log(program, group[0])
    resumed = {compile_id for event in group for compile_id in event.resumed}
    elsewhere = {compile_id for event in program.compiler_events for compile_id in event.resumed} - resumed
    functions = {event.eager_function for event in group} - {None}

    def is_extra(work: StepWork) -> bool:
        compile_id = getattr(work.event, "compile_id", None)
        return compile_id in resumed or (
            work.place.eager_function in functions and compile_id not in elsewhere
        )

    call_us = step.cost.constants.host.graph_us
    calls = eager = passed = waits = saved_host = saved_gpu = 0.0
    for within in step.rounds:
        every, frequency = list(within.work.values()), within.frequency
        extra = list(filter(is_extra, every))
        calls += frequency * sum(work.analysis is not None for work in extra)
        eager += frequency * sum(work.analysis is None for work in extra)
        passed += frequency * sum(_passed_bytes(*pair) for pair in pairwise(every) if is_extra(pair[1]))
        waits += frequency * sum(waits_for_gpu(work) for work in every if work.place.line == group[0].line)
        host = sum(work.host_us if work.call else call_us for work in extra)
        if functions and not any(work.analysis and not is_extra(work) for work in every):
            host = max(host - call_us, 0)  # one graph would remain
        saved_host += frequency * host
        saved_gpu += frequency * _fusible_us(extra)
    saved_gpu += step.rates.roofline_for_bytes(2 * passed) / EFFICIENCY
    saved = step.wall_saving(saved_host, saved_gpu)
    if reads_a_value(group[0].reason):
        saved = max(saved, waits * call_us)  # the GPU idles until the next graph has been called
    # What only some steps do must not be rounded to nothing.
    calls, eager, passed = (max(round(count), count > 0) for count in (calls, eager, passed))
    return Slowdown(saved, step.wall_us, int(calls), int(eager), int(passed), step.rates.known)


def _from_a_log(program: ProgramAnalysis, event: CompilerEvent) -> Slowdown:
    """A log does not say how often a graph runs, so each that was compiled after the break counts once."""
    graphs = [a for a in program.analyses if a.graph.location.path == event.location.path]
    later = [analysis for analysis in graphs if analysis.graph.location.line > event.location.line]
    extra = len(later) - len({analysis.graph.phase for analysis in later})
    if extra <= 0:
        return Slowdown()
    step, cost = program.step_of(later[0].graph.id), later[0].cost
    saved = step.wall_saving(extra * cost.constants.host.graph_us, 0)
    return Slowdown(saved, step.wall_us, is_timed=graphs[0].rates.known)


def _passed_bytes(before: StepWork, after: StepWork) -> int:
    """What a generated kernel of one graph writes, and only generated kernels of the next one read."""
    if before.analysis is None or after.analysis is None or before.phase != after.phase:
        return 0
    first, second = before.analysis, after.analysis

    def are_generated(analysis: GraphAnalysis, indices: Sequence[int]) -> bool:
        return bool(indices) and all(isinstance(analysis.graph.actions[index], Launch) for index in indices)

    returned = zip(first.graph.outputs, getattr(before.event, "outputs", ()), strict=False)
    written = {block for t, block in returned if t and are_generated(first, first.dataflow.writers(t.buffer))}
    given = zip(second.graph.inputs.values(), getattr(after.event, "inputs", ()), strict=False)
    passed = (tensor for tensor, block in given if tensor and block is not None and block in written)
    return total_bytes(t for t in passed if are_generated(second, second.dataflow.readers(t.buffer)))


def _fusible_us(extra: Sequence[StepWork]) -> float:
    """Eager operators in a row would be one kernel, which is taken to cost what the slowest of them does."""
    times = [[work.us for work in run] for fuses, run in groupby(extra, can_fuse) if fuses]
    return sum(sum(run) - max(run) for run in times)
