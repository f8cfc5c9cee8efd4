"""The trial of every rewrite at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernlint.analysis.program import ProgramAnalysis
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import REWRITES, Rewrite
from kernlint.remedy import knobs
from kernlint.remedy.proposals.proposal import Proposal

PROBABILITY = 0.8  # a rewrite leaves a site alone where it would not pay
_UNSEEN_SHARE = 0.1  # of the library calls' time: rewrites match in Dynamo's graph much that no finding names


def all_at_once(program: ProgramAnalysis, offered: Sequence[Proposal]) -> Iterator[Proposal]:
    """One trial shows which of them match, and what they gain together. `offered` are the findings'."""
    step = program.step
    live = [analysis.graph for analysis in program.analyses if step.calls(analysis.graph.id)]
    names = [name for name in REWRITES if any(knobs.can_rewrite(name, graph) for graph in live)]
    singles = [proposal for proposal in offered if proposal.change.of(Rewrite)]
    library_us = sum(step.by_kind[kind] for kind in ("matmul", "attention", "convolution"))
    share = sum(each.share for each in singles) + _UNSEEN_SHARE * library_us / (step.wall_us or 1)
    if names and share:
        findings = tuple(finding for each in singles for finding in each.findings)
        summary = "every rewrite, at the sites where it is predicted to pay"
        yield Proposal(Change(rewrite=names), summary, None, findings, share, PROBABILITY)
