"""What is remembered of a captured step, to compare a later one with."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from msgspec import Meta

from kernlint.model.config import Evidence
from kernlint.model.observed import Count

Microseconds = Annotated[float, Meta(ge=0, le=1e18)]


class PartFigures(NamedTuple):
    """Of a line or a module."""

    time_us: Microseconds  # on the GPU, in a step
    memory_bytes: Count  # held at the peak


@dataclass(frozen=True, slots=True)
class StepSummary:
    program: str | None  # as the configuration names it
    gpu: str | None
    evidence: Evidence
    time_us: Microseconds | None  # with the wait for the host
    gpu_us: Microseconds | None
    untimed: Count  # launches, calls and operators that the times leave out
    peak_bytes: Count | None
    peak_is_lower_bound: bool
    lines: dict[str, PartFigures] = field(default_factory=dict)  # by a digest of their text
