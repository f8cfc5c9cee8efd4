"""What `tune` measured, and the choice that it makes from that."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernlint.inductor.launch_configs import survivors
from kernlint.model.config import LaunchConfig, Resources
from kernlint.model.kernel import Kernel
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import joined, pin

LEAST_GAIN = 0.03  # of the default's time; also how much a config that does not spill may give away
_LEAST_GAIN_US = 1.0  # about what CUDA events can resolve


@dataclass(frozen=True, slots=True)
class ConfigTiming:
    config: LaunchConfig
    resources: Resources
    times_us: Sequence[float]
    error: float | None = None  # against the first config, relative to an output's largest value
    agrees: bool | None = None  # None: the outputs were not compared
    failure: str | None = None

    @property
    def time_us(self) -> float | None:
        return statistics.median(self.times_us) if self.times_us else None

    @property
    def spills(self) -> bool | None:
        return self.resources.spills


@dataclass(frozen=True, slots=True)
class TunedKernel:
    graph: str
    kernel: Kernel
    timings: tuple[ConfigTiming, ...] = ()
    default: ConfigTiming | None = None  # the one that Inductor runs
    best: ConfigTiming | None = None  # None: nothing that agrees with the default is clearly faster
    problem: str | None = None  # why it was not tuned
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Tuning:
    kernels: tuple[TunedKernel, ...]
    gpu_name: str | None = None  # None: nothing was timed
    torch_version: str | None = None

    @property
    def change(self) -> Change:
        return joined(pin(tuned.kernel, tuned.best.config) for tuned in self.kernels if tuned.best)


def read_timing(config: LaunchConfig, row: Mapping[str, Any], tolerance: float | None) -> ConfigTiming:
    error, agrees = row.get("error"), None
    if "error" in row and tolerance is not None:
        agrees = error is not None and error <= tolerance
    resources = Resources(row.get("registers"), row.get("spill_words"), evidence="measured")
    return ConfigTiming(config, resources, row.get("times_us", []), error, agrees, row.get("failure"))


def inductors_choice(candidates: Sequence[ConfigTiming]) -> ConfigTiming | None:
    usable = survivors([timing for timing in candidates if timing.failure is None])
    return min(usable, key=lambda timing: timing.time_us or 0, default=None)


def clear_winner(timings: Sequence[ConfigTiming], default: ConfigTiming | None) -> ConfigTiming | None:
    """The fastest config that agrees, if it beats the default by more than noise can.

    Without a default, as when Inductor's config cannot be launched at all, any that runs is a gain.
    """
    timed = [(timing.time_us, timing) for timing in timings if timing.agrees and timing.time_us is not None]
    if default is not None:
        timed = [(time, timing) for time, timing in timed if _beats(timing, default)]
    fastest = min((time for time, _ in timed), default=0)
    close = [(timing.spills, time, timing) for time, timing in timed if time <= fastest * (1 + LEAST_GAIN)]
    return min(close, key=lambda entry: entry[:2])[2] if close else None


def _beats(timing: ConfigTiming, default: ConfigTiming) -> bool:
    if min(len(timing.times_us), len(default.times_us)) < 3:
        return False
    _, ours, our_slow = statistics.quantiles(timing.times_us)
    their_fast, theirs, _ = statistics.quantiles(default.times_us)
    return our_slow < their_fast and theirs - ours >= max(LEAST_GAIN * theirs, _LEAST_GAIN_US)
