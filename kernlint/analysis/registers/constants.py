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


class GivingUp(NamedTuple):
    """Far over its budget, ptxas may keep a few registers of a mix-order kernel and spill all the rest."""

    bias: float  # of the logarithm of the odds
    weights: Mapping[str, float]  # for each of `rigid_words`, as a share of the budget
    words: float  # that then spill, for each working one


class Calibration(NamedTuple):
    mix_order: RegisterConstants
    other: RegisterConstants

    def of(self, kind: str) -> RegisterConstants:
        return self.mix_order if kind == "mix_order" else self.other
