"""The shape of the register model's fitted constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class RegisterConstants(NamedTuple):
    """Those of one class of kernels."""

    weights: Mapping[str, float]  # registers for each word of a term
    spread: float  # the factor between an estimate and each end of its range
    slack: Mapping[str, float]  # the weights of `slack_terms`
    power: float  # with room to spare, ptxas assigns their weighted sum to this power


class Calibration(NamedTuple):
    mix_order: RegisterConstants
    other: RegisterConstants

    def of(self, kind: str) -> RegisterConstants:
        return self.mix_order if kind == "mix_order" else self.other
