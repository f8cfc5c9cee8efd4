"""The eager operators of a step."""

from __future__ import annotations

from kernlint.analysis.step.step import Step


def eager_operators(step: Step) -> int:
    """How many a step runs."""
    return round(sum(frequency for frequency, work in step.all_work() if work.call))
