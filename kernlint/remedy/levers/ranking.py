"""All that is worth a trial, in the order in which to spend a budget on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.source_lines import lines_of
from kernlint.inductor import settings
from kernlint.model.change import Change
from kernlint.model.finding import MATERIAL_SHARE, Finding
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.remedy.levers.kernel import kernel_levers
from kernlint.remedy.levers.program import Goal, Proposal, program_levers
from kernlint.remedy.plan import Alternative, alternative, alternatives
from kernlint.remedy.recommend import total
from kernlint.remedy.safety import why_unsafe
from kernlint.remedy.track_record import has_good_record, shares

_LEAST_WASTE = 0.005  # of the step, for a kernel to propose anything
_OTHER_GOAL = 0.25  # what a gain in the quantity that is not the goal counts for
_NARROWED = 0.6  # a narrowed lever risks less, but stops applying when its line moves
_REPEAT = 0.4  # what is left of a lever's promise after each trial of the same setting


def proposals(
    program: ProgramAnalysis,
    findings: Sequence[Finding],
    goal: Goal = "time",
    waits_on_host: bool | None = None,
) -> tuple[Alternative, ...]:
    """The findings' remedies and the levers of slow kernels and of the program, the most promising first.

    `waits_on_host` is what a measurement showed. Without one, the cost model says.
    """
    of_findings = list(_of_findings(program, findings, goal, waits_on_host))
    of_kernels = _merged(list(_of_kernels(program, 1 if goal == "time" else _OTHER_GOAL**2)), add_up=True)
    every = (*of_findings, *of_kernels, *program_levers(program, goal, waits_on_host))
    left = _merged([p for p in every if not why_unsafe(p.alternative.change.options, program)], add_up=False)
    ranked = []
    while left:
        first = left.pop(max(range(len(left)), key=lambda at: _promise(left[at])))
        ranked.append(best := replace(first.alternative, promise=_promise(first)))
        left = [
            p._replace(odds=p.odds * _REPEAT) if _alike(p.alternative.change, best.change) else p
            for p in left
        ]
    return tuple(ranked)


def _of_findings(
    program: ProgramAnalysis, findings: Sequence[Finding], goal: Goal, waits_on_host: bool | None
) -> Iterator[Proposal]:
    earlier: list[Finding] = []
    for offer in alternatives(findings, [analysis.graph for analysis in program.analyses]):
        if waits_on_host is False and offer.change.options.get(settings.CUDA_GRAPHS):
            continue
        time, memory = shares(total(offer.findings, program), program)
        at_stake = max(time, _OTHER_GOAL * memory) if goal == "time" else max(memory, _OTHER_GOAL**2 * time)
        if any(finding.reaches("error") for finding in offer.findings):
            at_stake = 1
        elif any(finding.reaches("warning") and finding.cost.time_us is None for finding in offer.findings):
            at_stake = max(at_stake, MATERIAL_SHARE)  # the least that makes a warning
        odds = 0.8 if has_good_record(offer.change) else 0.03
        yield Proposal(
            replace(offer, at_stake=at_stake), odds / (1 + sum(f is offer.findings[0] for f in earlier))
        )
        earlier += offer.findings


def _of_kernels(program: ProgramAnalysis, weight: float) -> Iterator[Proposal]:
    for gain in program.gains:
        if (waste := gain.waste_us / (program.split.total_us or 1)) >= _LEAST_WASTE:
            for remedy, odds in kernel_levers(gain.analysis, gain.kernel, gain.limited_by):
                if (offer := alternative(remedy, gain.analysis.graph)).change:
                    yield Proposal(replace(offer, at_stake=waste * weight), odds)
                if narrow := _narrowed(offer, program, gain.analysis.graph, gain.kernel):
                    yield Proposal(replace(narrow, at_stake=waste * weight), odds * _NARROWED)


def _narrowed(
    offer: Alternative, program: ProgramAnalysis, graph: Graph, kernel: Kernel
) -> Alternative | None:
    """The same lever for this kernel's source lines alone, where a capture shows the op on others too."""
    ops = (*offer.change.aten, *offer.change.store)
    here = _scoped(ops, graph, kernel)
    everywhere = (
        _scoped(ops, other.graph, each) for other in program.analyses for each in other.graph.kernels
    )
    if not here or all(scoped <= here for scoped in everywhere):
        return None
    narrow = tuple(sorted(here))
    change = Change(aten=narrow) if offer.change.aten else Change(store=narrow)
    return replace(offer, change=change, summary=f"{offer.summary}, on its own lines only", caveat=None)


def _scoped(ops: Sequence[str], graph: Graph, kernel: Kernel) -> set[str]:
    return {f"{op}@{PurePath(at.path).name}:{at.line}" for op in ops for at in lines_of(graph, kernel, op)}


def _merged(given: Sequence[Proposal], add_up: bool) -> list[Proposal]:
    """One proposal for each change. The stakes of different kernels add up; other sources may overlap."""
    merged: list[Proposal] = []
    for new in given:
        at = next(
            (at for at, old in enumerate(merged) if old.alternative.change == new.alternative.change), None
        )
        if at is None:
            merged.append(new)
            continue
        both = merged[at], new
        stakes, promises = [p.alternative.at_stake for p in both], [_promise(p) for p in both]
        at_stake, promise = (sum(stakes), sum(promises)) if add_up else (max(stakes), max(promises))
        merged[at] = Proposal(
            replace(both[0].alternative, at_stake=at_stake), promise / at_stake if at_stake else 0
        )
    return merged


def _promise(proposal: Proposal) -> float:
    return proposal.alternative.at_stake * proposal.odds


def _alike(first: Change, second: Change) -> bool:
    both_pin = bool(first.launch_configs and second.launch_configs)
    return both_pin or not first.options.keys().isdisjoint(second.options)
