"""What all ways of trying a variant of a program have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from kernlint.engine.result import Report
from kernlint.experiment.generated import Generated
from kernlint.experiment.outcome import Outcome
from kernlint.experiment.starts import Start
from kernlint.experiment.verify.candidates import Candidate
from kernlint.model.verification import Method

Tried = Outcome[Candidate]


class Evaluator(Protocol):
    @property
    def lanes(self) -> int:
        """How many variants it can try side by side."""

    def evaluate(self, candidate: Candidate, rival: Tried | None = None) -> Tried:
        """Hold `candidate` against the baseline, and against the `rival` that it builds on."""

    def examine(self, outcome: Tried) -> Report | None:
        """The best analysis to be had of a variant, for proposing what to try next."""


def outcome_of(
    candidate: Candidate, method: Method, start: Start, generated: Generated, compared_with: Tried | None
) -> Tried:
    """What is known once a variant has compiled, with no samples yet."""
    outcome = Outcome(candidate, method, start.failure, start.detail, start.log if start.failure else None)
    if start.failure:
        return outcome
    outcome = replace(outcome, generated=generated, starts=[start])
    if reason := _why_not_applied(candidate, start, generated):
        return replace(outcome, failure="not applied", detail=reason)
    earlier = compared_with and compared_with.generated
    if earlier and generated.code and earlier.code == generated.code and not candidate.acts_outside_the_code:
        return replace(outcome, failure="same code", detail="it changes no generated code")
    return outcome


def _why_not_applied(candidate: Candidate, start: Start, generated: Generated) -> str | None:
    fix, ranks = candidate.fix, start.ranks
    if not fix:
        return None
    if not any(rank.graphs_lowered for rank in ranks) and not generated.code:
        return "Inductor compiled no graph: the program may load code that was compiled earlier"
    if overridden := [note for rank in ranks for note in rank.overridden]:
        return f"the program or torch overrode it: {overridden[0]}"
    for key in fix.launch_configs:
        reason = next((rank.not_pinned[key] for rank in ranks if key in rank.not_pinned), None)
        if reason or (generated.graphs and key not in generated.kernel_keys):
            name = fix.kernels.get(key, key)
            return f"{name} did not take its launch config: {reason or 'it was not generated'}"
    return None
