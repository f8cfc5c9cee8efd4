"""The one change to write when nothing has been measured."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernlint.analysis.program import ProgramAnalysis
from kernlint.inductor import settings
from kernlint.model.device import Release
from kernlint.model.finding import Cost, Finding
from kernlint.model.graph import Graph
from kernlint.model.run import UserLine
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.remedy.proposals.findings import flagged_kernels, for_finding
from kernlint.remedy.proposals.proposal import Proposal
from kernlint.remedy.safety import why_unsafe
from kernlint.remedy.track_record import why_measure_first


@dataclass(frozen=True, slots=True)
class Choice:
    """What is recommended about one finding."""

    finding: Finding
    chosen: Proposal | None  # None: no change is safe unmeasured, or each conflicts with another finding's
    others: tuple[Proposal, ...]
    passed_over: str | None = None  # why a more promising remedy was not chosen


@dataclass(frozen=True, slots=True)
class Recommendation:
    change: Change
    choices: tuple[Choice, ...]
    release: Release | None
    total: Cost  # what the findings that it cures cost a step


def recommend(
    findings: Sequence[Finding], program: ProgramAnalysis, usable: Callable[[Change], bool] = bool
) -> Recommendation:
    """For each finding, the first remedy that is safe unmeasured and agrees with those chosen before it.

    Findings whose remedy regenerates kernels go first, since a launch config holds for one kernel text.
    """
    graphs = [analysis.graph for analysis in program.analyses]

    def is_possible(proposal: Proposal) -> bool:
        return usable(proposal.change) and not why_unsafe(proposal.change.options, program)

    proposals = [list(filter(is_possible, for_finding(finding, graphs))) for finding in findings]
    firsts = {at: own[0] for at, own in enumerate(proposals) if own}
    order = sorted(range(len(findings)), key=lambda at: not (at in firsts and _reshapes(firsts[at].change)))
    change = Change()
    taken: list[Proposal] = []
    choices = [Choice(finding, None, ()) for finding in findings]
    for at in order:
        chosen, reasons = None, []
        for proposal in proposals[at]:
            alike = (p.findings[0] for p in firsts.values() if _same_settings(p.change, proposal.change))
            cured = [findings[at], *(finding for finding in alike if finding is not findings[at])]
            if doubt := why_measure_first(proposal.change, cured, total(cured, program), program):
                reasons.append(f"{proposal.change} {doubt}")
            elif other := next((each for each in taken if _conflict(each, proposal, graphs)), None):
                rule = other.findings[0].rule
                reasons.append(f"{proposal.change} conflicts with {other.change}, chosen for {rule}")
            elif merged := change.combine(proposal.change):
                change, chosen = merged, proposal
                taken.append(proposal)
                break
        others = tuple(proposal for proposal in proposals[at] if proposal is not chosen)
        choices[at] = Choice(findings[at], chosen, others, next(iter(reasons), None))
    saved = total([proposal.findings[0] for proposal in taken], program)
    return Recommendation(change, tuple(choices), common_release(graphs), saved)


def total(findings: Sequence[Finding], program: ProgramAnalysis) -> Cost:
    """Their cost in one step. A kernel's time counts once, and drops in one peak do not add up."""
    times = []
    counted: set[object] = set()
    for finding in sorted(findings, key=lambda finding: -(finding.cost.time_us or 0)):
        places = {
            (at.graph, at.buffer or at.kernel or at.location, None if at.graph else at.user_line)
            for at in finding.occurrences
        }
        if finding.cost.time_us is not None and counted.isdisjoint(places):
            times.append(finding.cost.time_us * program.step.calls(finding.graph))
            counted |= places
    drops = [finding.cost.memory_bytes for finding in findings if finding.cost.memory_bytes is not None]
    evidence = {finding.cost.evidence for finding in findings}
    shared = evidence.pop() if len(evidence) == 1 else "estimated"
    return Cost(sum(times) if times else None, max(drops, default=None), shared)


def captured_sites(recommendation: Recommendation, graphs: Sequence[Graph]) -> dict[UserLine, dict[str, Any]]:
    """Its settings for each place that compiled a flagged graph. Empty unless a capture gave all."""
    sites = {graph.id: graph.run.compile_site if graph.run else None for graph in graphs}
    by_site: dict[UserLine, dict[str, Any]] = {}
    for choice in recommendation.choices:
        names = choice.chosen.change.options if choice.chosen else {}
        for occurrence in choice.finding.occurrences if names else ():
            if (site := sites.get(occurrence.graph)) is None:
                return {}
            by_site.setdefault(site, {}).update({name: recommendation.change.options[name] for name in names})
    return by_site


def common_release(graphs: Sequence[Graph]) -> Release | None:
    """The releases that could have written all of the graphs; failing that, any of them."""
    if not graphs:
        return None
    starts, ends = [graph.release.oldest for graph in graphs], [graph.release.newest for graph in graphs]
    span = (max(starts), min(ends)) if max(starts) <= min(ends) else (min(starts), max(ends))
    return Release(*span, stated=all(graph.release.stated for graph in graphs))


def _same_settings(first: Change, second: Change) -> bool:
    """Such as two values of one threshold, of which the stronger serves both findings."""
    return not first.options.keys().isdisjoint(second.options) and first.combine(second) is not None


def _reshapes(change: Change) -> bool:
    """Whether it changes what is fused or stored by other means than the mix-order settings."""
    return bool(change.of(Rewrite)) or any(
        not (edit.needs_kernlint or edit.keeps_kernels or edit.target.startswith(settings.MIX_ORDER))
        for edit in change
    )


def _conflict(first: Proposal, second: Proposal, graphs: Sequence[Graph]) -> bool:
    contradict = first.change.combine(second.change) is None
    return contradict or _undoes(first, second, graphs) or _undoes(second, first, graphs)


def _undoes(setting: Proposal, other: Proposal, graphs: Sequence[Graph]) -> bool:
    """Whether `setting` takes away what `other` works on."""
    ours, theirs = setting.findings[0], other.findings[0]
    split, wanted = (proposal.change.options.get(settings.SPLIT_SIZE) for proposal in (setting, other))
    if split is not None and wanted is not None and ours.rule != theirs.rule:
        return bool(split != wanted)  # one rule shrinks the split for registers, another grows it for memory
    if not other.change.kernels:
        return False
    kinds = (kernel.kind for _, kernel in flagged_kernels(theirs, graphs))
    if setting.change.options.get(settings.MIX_ORDER) is False and "mix_order" in kinds:
        return True
    regenerates = not all(edit.keeps_kernels for edit in setting.change)
    pinned = {(occurrence.graph, occurrence.kernel) for occurrence in theirs.occurrences}
    return regenerates and not pinned.isdisjoint(_kernels_involved(ours, graphs))


def _kernels_involved(finding: Finding, graphs: Sequence[Graph]) -> Iterator[tuple[str, str | None]]:
    """Those that the finding names, and all that read or write a buffer that it names."""
    by_id = {graph.id: graph for graph in graphs}
    for occurrence in finding.occurrences:
        if (graph := by_id.get(occurrence.graph)) is None:
            continue
        yield graph.id, occurrence.kernel
        for launch in graph.launches if occurrence.buffer else ():
            if occurrence.buffer in {graph.buffers[tensor.buffer].name for tensor in launch.tensors.values()}:
                yield graph.id, launch.kernel
