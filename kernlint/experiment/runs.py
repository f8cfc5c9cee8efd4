"""What one run of a program left behind."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernlint.model.verification import Failure


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of a step. None is unknown."""

    gpu_time_us: float | None = None
    wall_time_us: float | None = None
    peak_bytes: float | None = None
    by_kernel_us: Mapping[str, float] = field(default_factory=dict)  # the generated ones
    key: str = ""  # of the variant that was in force
    size: int = 0  # how many elements the step's batches had
    disturbed: bool = False  # the compiler was at work

    @property
    def kernel_time_us(self) -> float | None:
        return sum(self.by_kernel_us.values()) or None


def worst(ranks: Sequence[Sample]) -> Sample:
    """Of one step: each value is that of the rank that the others wait for."""
    size, disturbed = max(rank.size for rank in ranks), any(rank.disturbed for rank in ranks)
    return replace(_merged(ranks, max), key=ranks[0].key, size=size, disturbed=disturbed)


def typical(steps: Sequence[Sample]) -> Sample:
    """Of many steps: the median times, and the highest peak."""
    return replace(_merged(steps, statistics.median), peak_bytes=_merged(steps, max).peak_bytes)


def _merged(samples: Sequence[Sample], choose: Callable[[list[float]], float]) -> Sample:
    def among(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value]
        return choose(known) if known else None

    names = {name for sample in samples for name in sample.by_kernel_us}
    return Sample(
        among(sample.gpu_time_us for sample in samples),
        among(sample.wall_time_us for sample in samples),
        among(sample.peak_bytes for sample in samples),
        {name: among(sample.by_kernel_us.get(name) for sample in samples) or 0 for name in sorted(names)},
    )


@dataclass(frozen=True, slots=True)
class TensorSummary:
    shape: tuple[int, ...]
    dtype: str
    checksum: int
    not_finite: int
    sketch: tuple[float, ...]  # distances between sketches estimate those between tensors


@dataclass(frozen=True, slots=True)
class CompiledCall:
    """A compiled function's forward, or its backward, whose inputs are the upstream gradients."""

    kind: Literal["output", "gradient"]
    inputs: tuple[TensorSummary, ...]
    results: tuple[TensorSummary, ...]
    precision: tuple[str, ...] = ()  # narrow types in use inside it


@dataclass(frozen=True, slots=True)
class RankRecord:
    """As `probe.verify.controller` writes it."""

    outcome: Literal["done", "ended", "refused", "never settled", "fault"]
    rank: int = 0
    ranks_here: int = 1  # on this machine, so that as many replies are awaited
    detail: str | None = None
    step: str | None = None
    steps_taken: int = 0
    skipped_steps: int | None = None
    python: str | None = None
    torch_version: str | None = None
    gpu_name: str | None = None
    compile_seconds: float = 0.0
    graphs_lowered: int = 0
    has_dropout: bool = False  # in a compiled graph
    overridden: tuple[str, ...] = ()
    refused: Mapping[str, str] = field(default_factory=dict)  # edits by name, with the reason
    unmatched: tuple[str, ...] = ()  # edits that are known to have met nothing
    faults: tuple[str, ...] = ()
    calls: tuple[CompiledCall, ...] = ()
    readings: tuple[Sample, ...] = ()  # one for each timed step


@dataclass(frozen=True, slots=True)
class Run:
    seconds: float  # less any wait for the GPU
    log: str
    ranks: tuple[RankRecord, ...] = ()
    failure: Failure | Literal["not applied"] | None = None
    detail: str | None = None
    lacks_gpu: bool = False

    @property
    def compile_seconds(self) -> float:
        return max((rank.compile_seconds for rank in self.ranks), default=0.0)

    @property
    def has_compiled(self) -> bool:
        return any(rank.graphs_lowered for rank in self.ranks)

    @property
    def has_dropout(self) -> bool:
        return any(rank.has_dropout for rank in self.ranks)

    @property
    def readings(self) -> list[Sample]:
        return [worst(step) for step in zip(*(rank.readings for rank in self.ranks), strict=False)]

    @property
    def is_mostly_disturbed(self) -> bool:
        return 2 * sum(step.disturbed for step in self.readings) > len(self.readings)

    @property
    def sample(self) -> Sample:
        """Of a process that ran one variant."""
        return typical([step for step in self.readings if not step.disturbed] or self.readings)

    def rounds(self, variants: int) -> list[dict[str, Sample]]:
        """Of one that ran several in turn: a step of each, by key, where the compiler disturbed none."""
        readings = self.readings
        rounds = (readings[at : at + variants] for at in range(0, len(readings), variants))
        return [{step.key: step for step in steps} for steps in rounds if not any(s.disturbed for s in steps)]

    def with_readings(self, reply: Run, keep_earlier: bool = True) -> Run:
        """With what a later message measured, or else with its failure."""
        if reply.failure:
            return reply
        ranks = (
            replace(ours, readings=ours.readings * keep_earlier + theirs.readings, detail=theirs.detail)
            for ours, theirs in zip(self.ranks, reply.ranks, strict=True)
        )
        return replace(self, seconds=self.seconds + reply.seconds, ranks=tuple(ranks))
