"""For ops as common as a linear layer, where one that gains nothing is no site at all."""

from __future__ import annotations

from . import editor
from .replacement import Replacement


def best(*candidates: Replacement | None) -> Replacement | None:
    paying = [each for each in candidates if each and each.gain_us >= editor.LEAST_GAIN_US]
    return max(paying, key=lambda each: each.gain_us, default=None)
