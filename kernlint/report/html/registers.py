"""The register chart: each kernel's demand as a share of its own budget, so that one line serves all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernlint.analysis.cures import fits, verdict
from kernlint.analysis.figures import launchable
from kernlint.model.config import ConfigFigures, Evidence

_NARROWEST_AXIS = 1.5  # in budgets
_WIDEST_AXIS = 3.0


class Fit(NamedTuple):
    """Whether a config's values fit in its registers."""

    rank: int  # the worst is highest
    tone: str
    text: str
    evidence: Evidence | None


def fit_of(figures: ConfigFigures | None) -> Fit:
    if figures and not launchable(figures):
        return Fit(4, "bad", "cannot launch", figures.evidence)
    if figures is None or figures.spills is None:
        return Fit(0, "unknown", "unknown", None)
    words = figures.spill_words
    # A trace gives registers but no spills, which are then inferred from the estimate.
    evidence = "estimated" if words is None else figures.evidence
    if figures.spills:
        return Fit(3, "bad", "spills" if words is None else f"spills {words} words", evidence)
    is_sure = fits(figures) or evidence != "estimated"
    # With a trace, the registers are measured and the spill is not.
    text = verdict(figures) if is_sure or figures.evidence == "estimated" else "may fit"
    return Fit(1, "good", text, evidence) if is_sure else Fit(2, "doubt", text, evidence)


def pressure(figures: ConfigFigures | None) -> float | None:
    """Registers needed over registers allowed. None where there is nothing to draw."""
    if figures is None or not figures.register_budget:
        return None
    needed = figures.register_demand.value if figures.register_demand else figures.registers
    return None if needed is None else needed / figures.register_budget


class Axis(NamedTuple):
    end: float  # in budgets

    @staticmethod
    def holding(configs: Sequence[ConfigFigures]) -> Axis:
        highs = (
            figures.register_demand.high / figures.register_budget
            for figures in configs
            if figures.register_demand and figures.register_budget
        )
        return Axis(min(max(math.ceil(max(highs, default=0) * 2) / 2, _NARROWEST_AXIS), _WIDEST_AXIS))

    def at(self, registers: float, budget: float) -> float:
        return min(registers / budget / self.end, 1)

    @property
    def ticks(self) -> list[float]:
        step = 0.5 if self.end <= 2 else 1
        return [step * count for count in range(int(self.end / step) + 1)]
