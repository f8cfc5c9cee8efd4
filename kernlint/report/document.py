"""Builds the records of a report from its analysis."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from kernlint._version import __version__
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.step.gains import Gain
from kernlint.analysis.step.step import Step
from kernlint.analysis.step.tree import Part
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.trace.join import Profile
from kernlint.engine.grading import matters
from kernlint.engine.result import Report
from kernlint.model.finding import Finding, Occurrence, Remedy
from kernlint.model.graph import Buffer
from kernlint.project.review import Review
from kernlint.report import records
from kernlint.report.kernel_records import reported_kernel
from kernlint.report.records import copied
from kernlint.report.rewrites import reported_rewrites
from kernlint.report.summary import buffer_label, describe_cost
from kernlint.text import plural, short_name

_MOST_GAINS = 10
_LONG_WAIT = 0.1  # of a step


def document_of(source: Report | Review) -> records.Document:
    review = source if isinstance(source, Review) else Review(source)
    report, program = review.report, review.report.program
    lacks_code = any(item.loss not in ("rule", "unchecked") for item in report.losses)
    several = [_program(name, each, lacks_code) for name, each in report.programs.items()]
    only = None if several else _program(None, program, lacks_code)
    return records.Document(
        schema_version=records.SCHEMA_VERSION,
        kernlint_version=__version__,
        complete=report.complete,
        step_time=only.step_time if only else None,
        most_to_gain=only.most_to_gain if only else [],
        whole_step=only.whole_step if only else None,
        programs=several,
        graphs=[_graph(analysis, program.step) for analysis in report.analyses],
        steps=[
            records.ReportedTrainingStep(step.graphs, {"low": step.low, "high": step.high}, "estimated")
            for step in program.steps
        ],
        profile=_profile(program.profile) if program.profile else None,
        findings=[reported_finding(finding, program, review.worse) for finding in report.findings],
        rewrites=reported_rewrites(program),
        rewrites_in_force=sorted({name for each in report.graphs if each.run for name in each.run.rewrites}),
        skipped=[copied(records.ReportedSkip, item) for item in report.skipped],
        assumptions=report.assumptions,
        baseline=None if review.accepted is None else copied(records.ReportedBaseline, review),
        ignored_findings=report.ignored,
        timed_programs=[only] if only and (only.graphs or only.whole_step) else several,
        rules=report.rules,
        left_out=review.left_out,
    )


def _program(name: str | None, program: ProgramAnalysis, lacks_code: bool) -> records.ReportedProgram:
    step, whole = program.step, program.whole_step
    # Without a known card or a trace, times serve only to rank.
    is_timed = (step.has_known_card or step.evidence == "measured") and step.gpu_us > 0
    return records.ReportedProgram(
        name=name,
        graphs=[analysis.graph.id for analysis in program.analyses],
        step_time=_step_time(step, lacks_code) if is_timed else None,
        most_to_gain=[*map(_gain, program.gains[:_MOST_GAINS])] if is_timed else [],
        whole_step=_whole_step(whole) if whole else None,
        basis=", ".join(_basis(program, step)) if is_timed else _why_untimed(program),
    )


def _step_time(step: Step, lacks_code: bool) -> records.ReportedStepTime:
    return copied(
        records.ReportedStepTime,
        step,
        total_us=step.wall_us,
        split_us={**step.by_kind, "waiting": step.waiting_us},
        is_lower_bound=step.untimed > 0
        or _lacks_eager_work(step)
        or (lacks_code and step.evidence != "measured"),
    )


def _lacks_eager_work(step: Step) -> bool:
    return isinstance(step, WholeStep) and not step.is_one_round and step.evidence != "measured"


def _basis(program: ProgramAnalysis, step: Step) -> Iterator[str]:
    yield step.evidence
    if step.evidence != "measured" and isinstance(step, WholeStep) and len(step.rounds) > 1:
        yield f"the average of {plural(step.steps_counted, 'step')}"
    if step.evidence == "measured" and step.waiting_us > _LONG_WAIT * step.wall_us:
        yield "under a profiler, which slows the host"
    if step.evidence != "measured" and not all(analysis.graph.has_wrapper for analysis in program.analyses):
        yield "if it launches each kernel once"
    elif len(program.analyses) > 1 and all(analysis.calls is None for analysis in program.analyses):
        yield "if it calls each graph once"
    if _lacks_eager_work(step):
        yield "without eager work, since no step was seen to end: give capture --step"
    if step.untimed:
        yield f"without {step.untimed_summary}"


def _why_untimed(program: ProgramAnalysis) -> str:
    if program.step.has_known_card:
        return "nothing that it runs has a known size"
    if any(a.graph.device and a.graph.device.type != "cuda" for a in program.analyses):
        return "times are predicted only for NVIDIA cards"
    return "it needs a card that kernlint knows, with --gpu, or a trace, with --profile"


def _gain(gain: Gain) -> records.ReportedGain:
    at = gain.analysis.at(gain.kernel)
    place = {"graph": at.graph, "kernel": at.kernel, "location": at.location, "user_line": at.user_line}
    times = {"time_us": gain.us, "floor_us": gain.roofline_us, "gain_us": gain.waste_us}
    return copied(records.ReportedGain, gain, **place, **times)


def _whole_step(whole: WholeStep) -> records.ReportedStep:
    holders = [copied(records.ReportedHolder, holder) for holder in whole.memory.holders]
    series = [copied(records.ReportedMoment, moment) for moment in whole.memory.series]
    return records.ReportedStep(
        time_us=whole.time,
        flops=whole.flops,
        mfu=whole.mfu,
        may_meet_larger_sizes=whole.may_meet_larger_sizes,
        steps_watched=whole.steps_watched,
        steps_counted=whole.steps_counted,
        phases=[copied(records.ReportedPhase, phase) for phase in whole.phase_totals],
        memory=copied(records.ReportedMemory, whole.memory, holders=holders, series=series),
        by_module=_part(whole.by_module),
        by_line=_part(whole.by_line),
        eager_ops=[copied(records.ReportedEagerOp, op) for op in whole.eager_ops],
        collectives=[copied(records.ReportedCollective, each) for each in whole.collectives],
    )


def _part(part: Part) -> records.ReportedPart:
    return copied(records.ReportedPart, part, children=[*map(_part, part.children)])


def _graph(analysis: GraphAnalysis, step: Step) -> records.ReportedGraph:
    graph, run, memory = analysis.graph, analysis.graph.run, analysis.memory
    buffers = {(buffer.name, buffer.dtype, buffer.shape): buffer for buffer in graph.buffers if buffer.name}
    read_us = analysis.time_us if analysis.rates.known else None
    peak = (memory.at_least or memory.peak_bytes) if memory else None  # a lower bound of 0 says nothing
    is_lower_bound, alive, counted = None, None, run.calls_per_step if run else None
    if memory and peak is not None:
        is_lower_bound = memory.peak_bytes is None
        held = [(graph.buffers[life.buffer], life.bytes) for life in memory.alive_at(memory.peak_step)]
        alive = [records.ReportedLiveBuffer(b.name, size, buffer_label(analysis, b)) for b, size in held]
    return copied(
        records.ReportedGraph,
        graph,
        compile_site=run and run.compile_site,
        torch=str(graph.release),
        device=graph.device and graph.device.type,
        gpu=analysis.card and analysis.card.name,
        calls_per_step=step.call_count(graph.id) if counted and not analysis.profile else counted,
        calls_in_trace=analysis.profile and analysis.profile.calls,
        time_us=read_us if graph.complete else None,
        predicted_us=analysis.predicted_us if analysis.rates.known and graph.complete else None,
        untimed=len(analysis.untimed),
        compile_seconds=run and run.compile_seconds,
        peak_bytes=peak,
        peak_is_lower_bound=is_lower_bound,
        alive_at_peak=alive,
        kernels=[reported_kernel(analysis, kernel) for kernel in graph.kernels],
        buffers=[_buffer(analysis, buffer) for buffer in buffers.values()],
        weight=step.calls(graph.id),
        call_count=step.call_count(graph.id),
        read_us=read_us,
        measured_us=sum(time.measured_us or 0 for time in analysis.times.values()),
        is_captured=run is not None,
        without_gpu=bool(run and run.without_gpu),
    )


def _buffer(analysis: GraphAnalysis, buffer: Buffer) -> records.ReportedBuffer:
    name = analysis.name_of(buffer)
    return copied(records.ReportedBuffer, buffer, known_as=name and copied(records.ReportedBufferName, name))


def _profile(profile: Profile) -> records.ReportedProfile:
    return copied(
        records.ReportedProfile,
        profile,
        path=profile.trace.path,
        steps=profile.trace.steps,
        gpu_time_us=profile.total_us,
        outside_generated_us=profile.total_us - profile.generated_us,
        other=[copied(records.ReportedOtherWork, work) for work in profile.other],
    )


def reported_finding(
    finding: Finding,
    program: ProgramAnalysis | None = None,
    worse: Collection[str] = (),
    state: str | None = None,
) -> records.ReportedFinding:
    """`worse` has the fingerprints of those that a baseline has as less bad. A diff gives only `state`."""
    is_note_on_a_graph = finding.severity == "note" and finding.graph
    is_costly_note = program and is_note_on_a_graph and matters({finding.graph: finding.cost}, program)
    return copied(
        records.ReportedFinding,
        finding,
        occurrences=[copied(records.ReportedOccurrence, place) for place in finding.occurrences],
        cost=copied(records.ReportedCost, finding.cost),
        remedies=[*map(_remedy, finding.remedies)],
        subject=_subject(finding.occurrences[0], program),
        cost_text=describe_cost(finding, program),
        is_costly_note=bool(is_costly_note),
        is_worse=finding.fingerprint in worse,
        state=state,
        original=finding,
    )


def _subject(place: Occurrence, program: ProgramAnalysis | None) -> str:
    if place.buffer and place.graph and program:
        analysis = program[place.graph]
        named = [buffer for buffer in analysis.graph.buffers if buffer.name == place.buffer]
        here = [buffer for buffer in named if buffer.location == place.location] or named
        return buffer_label(analysis, here[0]) if here else place.buffer
    return place.buffer or short_name(place.kernel or "")


def _remedy(remedy: Remedy) -> records.ReportedRemedy:
    config = copied(records.ReportedLaunchConfig, remedy.config) if remedy.config else None
    lowering = remedy.lowering and vars(remedy.lowering)
    return copied(records.ReportedRemedy, remedy, config=config, lowering=lowering)
