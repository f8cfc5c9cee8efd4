"""From samples to intervals and verdicts.

Steps that alternate inside one process share its allocations, clocks and load, so their differences are
independent. Between two processes nothing is shared, and there the process is the unit of replication.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

from kernlint.experiment.intervals import estimate, paired_ratio, ratio
from kernlint.experiment.runs import Sample, typical
from kernlint.experiment.verify.trial import Trial
from kernlint.model.verification import Interval, Measure, Verdict

FEWEST_RUNS = 3
_SLOWER_BY_THE_CLOCK = 0.02  # a variant whose wall time rises by more is not chosen for its speed
_SHARE_IN_DOUBT = 0.2  # of a gain
_WAITS_ON_HOST = 1.25  # wall time, over GPU time


class Margins(NamedTuple):
    effect: float  # a change counts when its whole interval is beyond this
    sameness: float  # "no change" needs the whole interval within this


GPU_TIME = Margins(0.01, 0.03)
GPU_MEMORY = Margins(0.01, 0.02)
# Both move with whatever else the host is doing.
WALL_TIME = Margins(0.05, 0.10)
RESIDENT_MEMORY = Margins(0.05, 0.10)
ESTIMATE = Margins(0.02, 0.02)


def measure(samples: Sequence[float], baseline: Sequence[float], margins: Margins) -> Measure | None:
    if not samples:
        return None
    if not baseline:
        return Measure(tuple(samples), estimate(samples))
    change = ratio(samples, baseline)
    enough = min(len(samples), len(baseline)) >= FEWEST_RUNS
    return Measure(tuple(samples), estimate(samples), change, _judge(change, margins) if enough else None)


def verdict_of(quantity: Measure | None) -> Verdict:
    return (quantity and quantity.verdict) or "inconclusive"


def ratio_of(quantity: Measure | None) -> float:
    return quantity.ratio.value if quantity and quantity.ratio else 1.0


def sizes_vary(*groups: Sequence[Sample]) -> bool:
    return any(len({sample.size for sample in group}) > 1 for group in groups)


def waits_on_host(samples: Sequence[Sample], longest_wall_us: float | None = None) -> bool:
    step = typical(samples)
    wall_us = min(step.wall_time_us or 0, longest_wall_us or math.inf)
    return wall_us > _WAITS_ON_HOST * (step.gpu_time_us or math.inf)


class Comparison(NamedTuple):
    gpu: Measure | None = None
    kernel: Measure | None = None
    wall: Measure | None = None
    peak: Measure | None = None
    waits_on_host: bool = False

    @property
    def by_wall(self) -> bool:
        """GPU time is far steadier, but users wait for the wall clock. A slow host excuses no loss."""
        gpu, wall = verdict_of(self.gpu), verdict_of(self.wall)
        if self.gpu is None or wall in ("better", "worse"):
            return self.gpu is None or self.waits_on_host or gpu != wall
        return self.waits_on_host and gpu != "worse"

    @property
    def time(self) -> Measure | None:
        return self.wall if self.by_wall else self.gpu

    @property
    def time_verdict(self) -> Verdict:
        return verdict_of(self.time)

    @property
    def wall_rose(self) -> bool:
        return self.gpu is not None and ratio_of(self.wall) > 1 + _SLOWER_BY_THE_CLOCK

    @property
    def is_a_vague_gain(self) -> bool:
        """Winners are ranked by the size of their gains, so that must be known too."""
        change = self.time.ratio if self.time and self.time_verdict == "better" else None
        if change is None or change.high is None:
            return False
        return change.high - change.value > max(GPU_TIME.effect, _SHARE_IN_DOUBT * (1 - change.value))

    @property
    def is_decided(self) -> bool:
        """A gain also needs a wall clock that is steady enough to show that it is no loss."""
        verdicts = (self.time_verdict, *([verdict_of(self.peak)] if self.peak else []))
        wall = self.wall and self.wall.ratio
        may_be_slower = wall and (wall.low or 0) < 1 + _SLOWER_BY_THE_CLOCK < (wall.high or math.inf)
        is_gain = "better" in verdicts and self.time_verdict != "worse"
        return "inconclusive" not in verdicts and not (is_gain and may_be_slower)


def compare(trial: Trial, baseline: Trial) -> Comparison:
    """The trial's samples against its controls."""
    usual, is_estimate = typical(baseline.samples), trial.method == "estimated"

    def quantity(name: str, margins: Margins) -> Measure | None:
        ours, theirs = ([s for s in group if getattr(s, name)] for group in (trial.samples, trial.controls))
        values, controls = ([getattr(sample, name) for sample in group] for group in (ours, theirs))
        if name == "peak_bytes" and trial.is_on_gpu != baseline.is_on_gpu:
            controls = []
        if trial.method == "paired" and values and len(values) == len(controls):
            return _paired_measure(values, controls, _size_gaps(ours, theirs), getattr(usual, name), margins)
        if len(values) == len(controls) == 1 and (is_estimate or margins is GPU_MEMORY):
            return _exact_measure(values[0], controls[0], ESTIMATE if is_estimate else margins)
        return measure(values, controls, margins)

    return Comparison(
        quantity("gpu_time_us", GPU_TIME),
        quantity("kernel_time_us", GPU_TIME),
        quantity("wall_time_us", WALL_TIME),
        quantity("peak_bytes", GPU_MEMORY if trial.is_on_gpu else RESIDENT_MEMORY),
        # A profiler slows the host for good, so the baseline's own process must agree.
        waits_on_host(trial.controls) and waits_on_host([usual]),
    )


def _size_gaps(ours: Sequence[Sample], theirs: Sequence[Sample]) -> list[float] | None:
    if not sizes_vary(ours, theirs):
        return None
    return [math.log(max(a.size, 1) / max(b.size, 1)) for a, b in zip(ours, theirs, strict=True)]


def _paired_measure(
    samples: Sequence[float],
    controls: Sequence[float],
    size_gaps: list[float] | None,
    usual: float | None,
    margins: Margins,
) -> Measure:
    change = paired_ratio(samples, controls, size_gaps)
    level = paired_ratio(samples, [1.0] * len(samples))  # trimmed, as the change is
    if size_gaps and usual:  # its steps had other batches than those of the baseline's own value
        level = Interval(*(bound and usual * bound for bound in astuple(change)))
    return Measure(tuple(samples), level, change, _judge(change, margins))


def _exact_measure(value: float, control: float, margins: Margins) -> Measure:
    """For what does not vary from run to run."""
    change = value / control
    verdict = _judge(Interval(change, change, change), Margins(margins.effect, margins.effect))
    return Measure((value,), Interval(value), Interval(change), verdict)


def _judge(change: Interval, margins: Margins) -> Verdict | None:
    if change.low is None or change.high is None:
        return None
    if change.high < 1 - margins.effect:
        return "better"
    if change.low > 1 + margins.effect:
        return "worse"
    if 1 - margins.sameness <= change.low and change.high <= 1 + margins.sameness:
        return "no change"
    return "inconclusive"
