"""The sentences that open a report and describe a finding, for every format that people read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from kernlint.analysis.cost.collectives import UNMEASURED
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.finding import SEVERITIES, Cost, Finding
from kernlint.model.graph import Buffer, Graph
from kernlint.model.source import GapKind, Skipped
from kernlint.report.diff.records import GraphSummary
from kernlint.report.formats import format_peak, format_share
from kernlint.report.records import (
    Document,
    ReportedFinding,
    ReportedGraph,
    ReportedMemory,
    ReportedRemedy,
    ReportedSkip,
)
from kernlint.text import format_bytes, format_flops, format_time, plural

_MOST_NAMED = 3
_SAME_SIZE = 0.02
_USUAL_PHASES = ("forward", "backward", "optimizer")
_GAPS: dict[GapKind | None, str] = {
    "code": "code was lost",
    "lines": "lines were wrapped or cut",
    "rule": "a rule crashed",
    "capture": "the capture broke off",
    "program": "the program failed",
    "unchecked": "something could not be checked",
}


def graph_label(graph: ReportedGraph | Graph | GraphSummary) -> str:
    return " ".join(filter(None, (graph.id, graph.phase)))


def buffer_label(analysis: GraphAnalysis, buffer: Buffer) -> str:
    """With the user's own name for it, where a capture knows that."""
    known = analysis.name_of(buffer)
    return f"{buffer.name} [{known}]" if known else buffer.name


def incomplete_mark(skipped: Sequence[ReportedSkip | Skipped]) -> str:
    """What a report's first line starts with. Empty for a complete run."""
    gaps = ", and ".join(dict.fromkeys(_GAPS[item.loss] for item in skipped if item.loss))
    return f"incomplete ({gaps}): " if gaps else ""


def headline(document: Document) -> str:
    if not document.graphs and not document.findings:
        return f"{incomplete_mark(document.skipped)}no generated code was found, so nothing was checked"
    counts = Counter(finding.severity for finding in document.findings)
    found = ", ".join(plural(counts[level], level) for level in reversed(SEVERITIES) if counts[level])
    partly = "" if document.complete else " in what could be read"
    return f"{incomplete_mark(document.skipped)}{found or 'no findings'}{partly}"


def count_input(graphs: Sequence[ReportedGraph]) -> str:
    ranks = {rank for graph in graphs for rank in graph.ranks}
    sizes = [plural(len(graphs), "graph"), plural(sum(len(graph.kernels) for graph in graphs), "kernel")]
    return ", ".join(sizes + [plural(len(ranks), "rank")] * (len(ranks) > 1))


def describe_input(graphs: Sequence[ReportedGraph]) -> str:
    """`2 graphs, 56 kernels; torch 2.11; h200`"""
    releases = [f"torch {graph.torch}" for graph in graphs]
    cards = [graph.gpu or graph.device for graph in graphs if graph.device]
    parts = ([count_input(graphs)], releases, cards)
    return "; ".join(", ".join(dict.fromkeys(part)) for part in parts if part)


def describe_time(document: Document) -> Iterator[str]:
    """By graph, and what a trace holds beside them. A graph that no step calls is left out."""
    timed = [(graph, graph.read_us) for graph in document.graphs if graph.read_us and graph.weight]
    timed.sort(key=lambda pair: -pair[1] * pair[0].weight)
    if timed:
        shown = "; ".join(_graph_time(*pair) for pair in timed[:_MOST_NAMED])
        rest = len(timed) - _MOST_NAMED
        yield shown + (f"; and {plural(rest, 'shorter graph')}" if rest > 0 else "")
    yield from _describe_communication(document)
    if (profile := document.profile) and profile.gpu_time_us:
        outside = profile.outside_generated_us
        yield (
            f"{format_time(profile.gpu_time_us)} in the trace, of which {format_time(outside)} "
            f"({outside / profile.gpu_time_us:.0%}) is outside generated kernels (measured)"
        )
        if profile.unattributed_us:
            yield f"{format_time(profile.unattributed_us)} of generated kernels could not be tied to a graph"


def _describe_communication(document: Document) -> Iterator[str]:
    step = document.step_time
    collectives = document.whole_step.collectives if document.whole_step else ()
    on_the_wire = sum(each.time_us or 0 for each in collectives)
    if step and step.evidence != "measured" and (on_the_wire or step.split_us["communication"]):
        exposed, whole = format_time(step.split_us["communication"]), format_time(on_the_wire)
        of_all = f" of {whole}" if on_the_wire and whole != exposed else ""
        yield f"{exposed}{of_all} of communication is exposed, and only that counts. {UNMEASURED}"


def describe_flops(document: Document) -> Iterator[str]:
    if (whole := document.whole_step) and whole.flops:
        is_measured = document.step_time and document.step_time.evidence == "measured"
        basis = "by the measured time" if is_measured else "estimated"
        mfu = f", an MFU of {format_share(whole.mfu)} of the card's dense peak" * (whole.mfu is not None)
        yield f"{format_flops(whole.flops)} a step{mfu} ({basis})"


def _graph_time(graph: ReportedGraph, us: float) -> str:
    measured = graph.measured_us / us
    evidence = "measured" if measured > 0.995 else "estimated"
    if 0 < measured <= 0.995:
        evidence = f"{format_share(measured)} measured, the rest estimated"
    time = "at least " * bool(graph.untimed) + format_time(us)
    repeats = f", {graph.call_count:.3g} calls a step" * (graph.call_count != 1)
    if abs(graph.weight / graph.call_count - 1) > _SAME_SIZE:
        repeats += f", {format_time(us * graph.weight)} a step over all its sizes"
    return f"{graph_label(graph)} {time} a call{repeats} ({evidence})"


def describe_memory(document: Document) -> Iterator[str]:
    if document.whole_step:
        process = document.whole_step.memory
        peak = format_peak(process.peak_bytes, not process.complete)
        room = f" on a card of {format_bytes(process.card_bytes)}" if process.card_bytes else ""
        yield f"the process peaks at {peak}{room}, in {describe_peak_place(process)} ({process.evidence})"
        if process.why_lower_bound:
            yield f"that is a lower bound: {process.why_lower_bound}"
        elif document.whole_step.may_meet_larger_sizes:
            steps = plural(document.whole_step.steps_watched, "watched step")
            yield f"sizes vary: that is the most of {steps}, and a longer batch would need more"
        held = sorted(process.at_peak.items(), key=lambda pair: -pair[1])
        yield ", ".join(f"{category} {format_bytes(size)}" for category, size in held if size)
        if process.allocator_peak_bytes:
            yield f"torch's allocator peaked at {format_bytes(process.allocator_peak_bytes)} (measured)"
        return
    if step := max(document.steps, key=lambda step: step.peak_bytes["high"], default=None):
        low, high = format_bytes(step.peak_bytes["low"]), format_bytes(step.peak_bytes["high"])
        yield f"a training step peaks at {low if low == high else f'{low} to {high}'} (estimated)"
    if (graph := highest_peak(document)) and graph.peak_bytes and graph.alive_at_peak:
        alive = graph.alive_at_peak[:_MOST_NAMED]
        largest = ", ".join(f"{each.label} {format_bytes(each.bytes)}" for each in alive if each.bytes)
        peak = format_peak(graph.peak_bytes, bool(graph.peak_is_lower_bound))
        yield f"{graph_label(graph)} peaks at {peak} (estimated); largest: {largest}"


def describe_peak_place(memory: ReportedMemory) -> str:
    return memory.peak_in + f", during {memory.peak_phase}" * (memory.peak_phase not in _USUAL_PHASES)


def highest_peak(document: Document) -> ReportedGraph | None:
    return max(document.graphs, key=lambda graph: graph.peak_bytes or 0, default=None)


def advice(finding: ReportedFinding, with_confidence: bool) -> Iterator[tuple[str, str, str | None]]:
    """The lines that follow a finding's details: a label, a text and a caveat each."""
    yield "cost", finding.cost_text + f"; {finding.confidence} confidence" * with_confidence, None
    for position, remedy in enumerate(finding.remedies):
        yield "or" if position else "fix", _describe_remedy(remedy), remedy.caveat
    yield from (("not a fix", reason, None) for reason in finding.not_remedies)


def _describe_remedy(remedy: ReportedRemedy) -> str:
    """A lowering or a rewrite has no name among torch's settings, so its call is spelt out."""
    named = {**(remedy.lowering or {}), "rewrite": remedy.rewrite}
    arguments = ", ".join(f"{keyword}={list(names)!r}" for keyword, names in named.items() if names)
    return f"{remedy.summary}: kernlint.apply({arguments})" if arguments else remedy.summary


def describe_cost(finding: Finding, program: ProgramAnalysis | None = None) -> str:
    """A finding that lies in no graph is costed for a step."""
    cost, per = finding.cost, "a call" if finding.graph else "a step"
    calls = program.step.calls(finding.graph) if program else 1
    if cost.time_us and calls != 1:
        per += f", {format_time(cost.time_us * calls)} a step" if calls else ", in a graph that no step calls"
    nothing = "unknown" if cost.time_us is None else "no time that can be told apart"
    return describe_total(cost, per) or nothing


def describe_total(cost: Cost, per: str = "a step") -> str | None:
    time = f"about {format_time(cost.time_us)} {per}" if cost.time_us else None
    memory = f"{format_bytes(cost.memory_bytes)} of peak memory" if cost.memory_bytes else None
    if time and cost.evidence == "measured":
        return f"{time} (from measured time)" + f" and {memory} (estimated)" * bool(memory)
    return f"{' and '.join(filter(None, (time, memory)))} (estimated)" if time or memory else None
