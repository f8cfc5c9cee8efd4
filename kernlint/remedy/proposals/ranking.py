"""All that is worth a trial, in the order in which to spend a budget on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.source_lines import lines_of
from kernlint.inductor import settings
from kernlint.model.finding import MATERIAL_SHARE, Finding
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.model.verification import Aim
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.probe.changes.scopes import ScopedEdit
from kernlint.remedy.proposals import rewrites
from kernlint.remedy.proposals.findings import for_findings, for_remedy
from kernlint.remedy.proposals.kernel import likely_remedies
from kernlint.remedy.proposals.program import for_program
from kernlint.remedy.proposals.proposal import Proposal
from kernlint.remedy.recommend import total
from kernlint.remedy.safety import why_unsafe
from kernlint.remedy.track_record import has_good_record, shares

_LEAST_WASTE = 0.005  # of the step, for a kernel to propose anything
_OTHER_GOAL = 0.25  # what a gain in the quantity that is not the goal counts for
_NARROWED = 0.6  # a narrowed edit risks less, but stops applying when its line moves
_REPEAT = 0.4  # what is left of a proposal's probability after each trial of the same setting


def ranked_proposals(
    program: ProgramAnalysis,
    findings: Sequence[Finding],
    goal: Aim = "time",
    waits_on_host: bool | None = None,
) -> list[Proposal]:
    """Those of the findings, of slow kernels and of the program, by their expected gain.

    `waits_on_host` is what a measurement showed. Without one, the cost model says.
    """
    offered = list(_of_findings(program, findings, goal, waits_on_host))
    every = (
        *rewrites.all_at_once(program, offered),
        *offered,
        *_merged(_of_kernels(program, 1 if goal == "time" else _OTHER_GOAL**2), sum),
        *for_program(program, goal, waits_on_host),
    )
    left, ranked = _merged((each for each in every if not why_unsafe(each.change.options, program)), max), []
    while left:
        left.remove(best := max(left, key=lambda each: each.expected_gain))
        ranked.append(best)
        for at, other in enumerate(left):
            if _alike(other.change, best.change):
                left[at] = replace(other, probability=other.probability * _REPEAT)
    return ranked


def _of_findings(
    program: ProgramAnalysis, findings: Sequence[Finding], goal: Aim, waits_on_host: bool | None
) -> Iterator[Proposal]:
    earlier: list[Finding] = []
    for proposal in for_findings(findings, [analysis.graph for analysis in program.analyses]):
        if waits_on_host is False and proposal.change.options.get(settings.CUDA_GRAPHS):
            continue
        cured = proposal.findings
        time, memory = shares(total(cured, program), program)
        share = max(time, _OTHER_GOAL * memory) if goal == "time" else max(memory, _OTHER_GOAL**2 * time)
        if any(finding.reaches("error") for finding in cured):
            share = 1
        elif any(finding.reaches("warning") and finding.cost.time_us is None for finding in cured):
            share = max(share, MATERIAL_SHARE)  # the least that makes a warning
        probability = 0.8 if has_good_record(proposal.change) else 0.03
        probability = rewrites.PROBABILITY if proposal.change.of(Rewrite) else probability
        rank = 1 + sum(finding is cured[0] for finding in earlier)
        yield replace(proposal, share=share, probability=probability / rank)
        earlier += cured


def _of_kernels(program: ProgramAnalysis, weight: float) -> Iterator[Proposal]:
    for gain in program.gains:
        if (waste := gain.waste_us / (program.step.wall_us or 1)) < _LEAST_WASTE:
            continue
        graph, share = gain.analysis.graph, waste * weight
        for remedy, probability in likely_remedies(gain.analysis, gain.kernel, gain.limited_by):
            if (wide := for_remedy(remedy, graph)).change:
                yield replace(wide, share=share, probability=probability)
            if narrow := _narrowed(wide.change, program, graph, gain.kernel):
                summary = f"{wide.summary}, on its own lines only"
                yield Proposal(narrow, summary, share=share, probability=probability * _NARROWED)


def _narrowed(change: Change, program: ProgramAnalysis, graph: Graph, kernel: Kernel) -> Change | None:
    """The same edits for this kernel's source lines alone, where a capture shows the op on others too."""

    def on_the_lines_of(graph: Graph, kernel: Kernel) -> Change:
        return Change(
            edits=(
                replace(edit, target=f"{edit.target}@{PurePath(at.path).name}:{at.line}")
                for edit in change.of(ScopedEdit)
                for at in lines_of(graph, kernel, edit.target)
            )
        )

    here = on_the_lines_of(graph, kernel)
    everywhere = (
        on_the_lines_of(other.graph, each) for other in program.analyses for each in other.graph.kernels
    )
    return here if here and any(scoped - here for scoped in everywhere) else None


def _merged(proposals: Iterable[Proposal], join: Callable[[list[float]], float]) -> list[Proposal]:
    """One proposal for each change. The shares of different kernels add up; other sources may overlap."""
    by_change: dict[Change, list[Proposal]] = {}
    for proposal in proposals:
        by_change.setdefault(proposal.change, []).append(proposal)
    merged = []
    for same in by_change.values():
        share, gain = join([each.share for each in same]), join([each.expected_gain for each in same])
        merged.append(replace(same[0], share=share, probability=gain / share if share else 0))
    return merged


def _alike(first: Change, second: Change) -> bool:
    if set(first.of(Rewrite)) & set(second.of(Rewrite)):
        return True
    return bool(first.kernels and second.kernels) or not first.options.keys().isdisjoint(second.options)
