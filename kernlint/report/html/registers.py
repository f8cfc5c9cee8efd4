"""The register chart: each kernel's demand as a share of its own budget, so that one line serves all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernlint.report.records import ReportedConfig

_NARROWEST_AXIS = 1.5  # in budgets
_WIDEST_AXIS = 3.0


def pressure(figures: ReportedConfig | None) -> float | None:
    """Registers needed over registers allowed. None where there is nothing to draw."""
    if figures is None or not figures.register_budget:
        return None
    needed = figures.register_demand.value if figures.register_demand else figures.registers
    return None if needed is None else needed / figures.register_budget


class Axis(NamedTuple):
    end: float  # in budgets

    @staticmethod
    def holding(configs: Sequence[ReportedConfig]) -> Axis:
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
