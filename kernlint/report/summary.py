"""The sentences that open a report and describe a finding, for every format that people read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from kernlint.analysis.diff.records import GraphSummary
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.result import Report
from kernlint.model.finding import SEVERITIES, Cost, Finding, Occurrence, Remedy
from kernlint.model.graph import Buffer, Graph
from kernlint.model.source import Loss, Skipped
from kernlint.report.figures import format_peak, format_share
from kernlint.text import format_bytes, format_time, plural, short_name

_MOST_NAMED = 3
_LOSSES: dict[Loss | None, str] = {
    "code": "code was lost",
    "lines": "lines were wrapped or cut",
    "rule": "a rule crashed",
    "capture": "the capture broke off",
    "program": "the program failed",
    "unchecked": "something could not be checked",
}


def graph_label(graph: Graph | GraphSummary) -> str:
    return " ".join(filter(None, (graph.id, graph.phase)))


def buffer_label(analysis: GraphAnalysis, buffer: Buffer) -> str:
    """With the user's own name for it, where a capture knows that."""
    known = analysis.name_of(buffer)
    return f"{buffer.name} [{known}]" if known else buffer.name


def subject_of(place: Occurrence, program: ProgramAnalysis | None = None) -> str:
    if place.buffer and place.graph and program:
        analysis = program[place.graph]
        named = [buffer for buffer in analysis.graph.buffers if buffer.name == place.buffer]
        here = [buffer for buffer in named if buffer.location == place.location] or named
        return buffer_label(analysis, here[0]) if here else place.buffer
    return place.buffer or short_name(place.kernel or "")


def describe_losses(skipped: Sequence[Skipped]) -> str:
    """`a rule crashed, and code was lost`. Empty for a complete run."""
    return ", and ".join(dict.fromkeys(_LOSSES[item.loss] for item in skipped if item.loss))


def incomplete_mark(skipped: Sequence[Skipped]) -> str:
    """What a report's first line starts with."""
    losses = describe_losses(skipped)
    return f"incomplete ({losses}): " if losses else ""


def headline(report: Report) -> str:
    if not report.graphs and not report.findings:
        return f"{incomplete_mark(report.skipped)}no generated code was found, so nothing was checked"
    counts = Counter(finding.severity for finding in report.findings)
    found = ", ".join(plural(counts[level], level) for level in reversed(SEVERITIES) if counts[level])
    partly = "" if report.complete else " in what could be read"
    return f"{incomplete_mark(report.skipped)}{found or 'no findings'}{partly}"


def count_input(report: Report) -> str:
    graphs = report.graphs
    ranks = {rank for graph in graphs for rank in graph.ranks}
    sizes = [plural(len(graphs), "graph"), plural(sum(len(graph.kernels) for graph in graphs), "kernel")]
    return ", ".join(sizes + [plural(len(ranks), "rank")] * (len(ranks) > 1))


def describe_input(report: Report) -> str:
    """`2 graphs, 56 kernels; torch 2.11; h200`"""
    releases = [f"torch {graph.release}" for graph in report.graphs]
    cards = [a.card.name if a.card else a.graph.device.type for a in report.analyses if a.graph.device]
    parts = ([count_input(report)], releases, cards)
    return "; ".join(", ".join(dict.fromkeys(part)) for part in parts if part)


def describe_time(program: ProgramAnalysis) -> Iterator[str]:
    """By graph, and what a trace holds beside them. A graph that no step calls is left out."""
    in_a_step = {a: a.time_us * program.weight(a.graph.id) for a in program.analyses if a.rates.known}
    timed = sorted((a for a in in_a_step if in_a_step[a]), key=lambda a: -in_a_step[a])
    if timed:
        shown = "; ".join(_graph_time(a, program.weight(a.graph.id)) for a in timed[:_MOST_NAMED])
        rest = len(timed) - _MOST_NAMED
        yield shown + (f"; and {plural(rest, 'shorter graph')}" if rest > 0 else "")
    if (profile := program.profile) and profile.total_us:
        outside = profile.total_us - profile.generated_us
        yield (
            f"{format_time(profile.total_us)} in the trace, of which {format_time(outside)} "
            f"({outside / profile.total_us:.0%}) is outside generated kernels (measured)"
        )
        if profile.unattributed_us:
            yield f"{format_time(profile.unattributed_us)} of generated kernels could not be tied to a graph"


def _graph_time(analysis: GraphAnalysis, calls: float) -> str:
    measured = sum(time.measured_us or 0 for time in analysis.times.values()) / analysis.time_us
    evidence = "measured" if measured > 0.995 else "estimated"
    if 0 < measured <= 0.995:
        evidence = f"{format_share(measured)} measured, the rest estimated"
    time = "at least " * bool(analysis.untimed) + format_time(analysis.time_us)
    repeats = f", {calls:.3g} calls a step" * (calls != 1)
    return f"{graph_label(analysis.graph)} {time} a call{repeats} ({evidence})"


def describe_memory(program: ProgramAnalysis) -> Iterator[str]:
    if whole := program.whole_step:
        process = whole.memory
        peak = format_peak(process.peak_bytes, not process.complete)
        room = f" on a card of {format_bytes(process.card_bytes)}" if process.card_bytes else ""
        yield f"the process peaks at {peak}{room}, in {process.peak_in} ({process.evidence})"
        held = sorted(process.at_peak.items(), key=lambda pair: -pair[1])
        yield ", ".join(f"{category} {format_bytes(size)}" for category, size in held if size)
        if process.allocator_peak_bytes:
            yield f"torch's allocator peaked at {format_bytes(process.allocator_peak_bytes)} (measured)"
    elif step := max(program.steps, key=lambda step: step.high, default=None):
        low, high = format_bytes(step.low), format_bytes(step.high)
        yield f"a training step peaks at {low if low == high else f'{low} to {high}'} (estimated)"
    timelines = [(analysis, analysis.memory) for analysis in program.analyses if analysis.memory]
    if timelines and not whole:
        analysis, memory = max(timelines, key=lambda pair: pair[1].at_least)
        largest = ", ".join(
            f"{buffer_label(analysis, analysis.graph.buffers[life.buffer])} {format_bytes(life.bytes)}"
            for life in memory.alive_at(memory.peak_step)[:_MOST_NAMED]
            if life.bytes
        )
        if memory.at_least:
            peak = format_peak(memory.at_least, memory.peak_bytes is None)
            yield f"{graph_label(analysis.graph)} peaks at {peak} (estimated); largest: {largest}"


def describe_remedy(remedy: Remedy) -> str:
    """A lowering has no name among torch's settings, so its call is spelt out."""
    if not remedy.lowering:
        return remedy.summary
    arguments = ", ".join(f"{name}={ops!r}" for name, ops in remedy.change.apply_keywords.items())
    return f"{remedy.summary}: kernlint.apply({arguments})"


def describe_cost(finding: Finding, program: ProgramAnalysis | None = None) -> str:
    """A finding that lies in no graph is costed for a step."""
    cost, per = finding.cost, "a call" if finding.graph else "a step"
    calls = program.weight(finding.graph) if program and finding.graph else 1
    if cost.time_us and calls != 1:
        per += f", {format_time(cost.time_us * calls)} a step" if calls else ", in a graph that no step calls"
    return describe_total(cost, per) or (
        "unknown" if cost.time_us is None else "no time that can be told apart"
    )


def describe_total(cost: Cost, per: str = "a step") -> str | None:
    parts = [f"about {format_time(cost.time_us)} {per}"] if cost.time_us else []
    parts += [f"{format_bytes(cost.memory_bytes)} of peak memory"] if cost.memory_bytes else []
    if cost.evidence == "measured" and cost.time_us:
        return " and ".join(
            [f"{parts[0]} (from measured time)", *(f"{part} (estimated)" for part in parts[1:])]
        )
    return f"{' and '.join(parts)} (estimated)" if parts else None
