"""The shape of the register model's fitted constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kernlint.model.kernel import Kernel


class Constants(NamedTuple):
    mix_order: Mapping[str, float]  # registers for each word of a term
    other: Mapping[str, float]
    slack_scale: float  # assigned = slack_scale * demand ** slack_power, within the budget
    slack_power: float
    spread: float  # the factor between an estimate and each end of its range

    def weights(self, kernel: Kernel) -> Mapping[str, float]:
        return self.mix_order if kernel.kind == "mix_order" else self.other
