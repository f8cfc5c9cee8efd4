"""A change, with the reasons to try it."""

from __future__ import annotations

from dataclasses import dataclass

from kernlint.model.finding import Finding
from kernlint.probe.changes.change import Change


@dataclass(frozen=True, slots=True)
class Proposal:
    change: Change
    summary: str
    caveat: str | None = None
    findings: tuple[Finding, ...] = ()  # that it should cure
    share: float = 0  # of the step's time or peak, that it affects
    probability: float = 0  # that it takes that share away. A rough guess, which only orders trials

    @property
    def expected_gain(self) -> float:
        return self.share * self.probability
