"""What `kernlint verify` measured or estimated. The JSON result is these records, field for field."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA_VERSION = 1

Verdict = Literal["better", "worse", "no change", "not applied", "inconclusive"]
Kind = Literal["baseline", "remedy", "setting", "against", "combination"]
Failure = Literal["crashed", "hung", "out of memory", "ended early", "never settled"]
# "same code": dropped before timing. "unfinished": the budget or an interrupt came first.
Status = Literal["measured", "estimated", "same code", "not applied", "unfinished"] | Failure
# "paired": step by step in turn with the baseline, in one process. "fresh": in processes of its own.
Method = Literal["paired", "fresh", "estimated"]
Aim = Literal["time", "memory"]


@dataclass(frozen=True, slots=True)
class Interval:
    """A value and its confidence interval. One run gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True)
class Measure:
    """One quantity. A sample is the worst rank's value for a paired step, or for a fresh process."""

    samples: tuple[float, ...]
    estimate: Interval
    ratio: Interval | None = None  # to the baseline's samples that it was interleaved with
    verdict: Verdict | None = None  # by this quantity alone


@dataclass(frozen=True, slots=True)
class KernelRow:
    """A generated kernel as it really ran."""

    name: str
    graph: str | None = None  # "backward 0/0"
    blocks: Mapping[str, int] | None = None
    num_warps: int | None = None
    registers: int | None = None
    spill_words: int | None = None
    time_us: Interval | None = None  # a step; None where two graphs share the name
    flagged: bool = False  # a finding points at it


@dataclass(frozen=True, slots=True)
class FindingRow:
    rule: str
    severity: str
    message: str
    fingerprint: str
    kernel: str | None = None


@dataclass(frozen=True, slots=True)
class Numerics:
    """The first step's outputs and gradients, against the baseline's."""

    verdict: Literal["identical", "within tolerance", "different", "not checked"]
    detail: str
    error: float | None = None  # relative, of the tensor nearest its limit or furthest over it
    limit: float | None = None
    repeatable: bool | None = None  # this variant's own runs agree bit for bit


@dataclass(frozen=True, slots=True)
class PreviewRatios:
    """What the preview expected of a variant that was then measured, as ratios to the baseline."""

    gpu_time: float | None
    wall_time: float | None
    peak: float | None


@dataclass(frozen=True, slots=True)
class Confirmation:
    """A paired variant, in processes of its own."""

    runs: int
    holds: bool | None  # they keep at least half of its gain. None: it had none
    gpu_time_us: Measure | None = None
    wall_time_us: Measure | None = None


@dataclass(frozen=True, slots=True)
class StoredChange:
    """What a variant changes: Inductor options, what only `kernlint.apply` can do, or the command."""

    options: Mapping[str, Any] = field(default_factory=dict)
    fix: Mapping[str, Any] | None = None  # the content of a fix file
    command: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class VariantRow:
    id: str  # "baseline", "v1", "combined"
    kind: Kind
    title: str
    change: StoredChange
    status: Status
    time_verdict: Verdict | None = None  # None for the baseline
    memory_verdict: Verdict | None = None
    detail: str | None = None  # why it failed, was dropped or did not take effect
    log: str | None = None  # the output of the run that failed
    runs: int = 0  # timed processes of its own
    took_effect: bool | None = None
    code_changed: bool | None = None
    gpu_time_us: Measure | None = None  # a step: the GPU was busy, collectives aside
    kernel_time_us: Measure | None = None  # the part of that in generated kernels
    wall_time_us: Measure | None = None
    peak_bytes: Measure | None = None
    compile_seconds: float | None = None  # once; a variant finds the kernels that it shares in the cache
    kernels: tuple[KernelRow, ...] = ()
    findings: tuple[FindingRow, ...] | None = None  # None: its code was not analysed
    findings_gone: tuple[FindingRow, ...] = ()
    findings_new: tuple[FindingRow, ...] = ()
    numerics: Numerics | None = None
    torch_version: str | None = None
    method: Method = "fresh"
    by_wall_time: bool = False  # `time_verdict` is the wall clock's
    conditions: tuple[str, ...] = ()  # what else it changes
    builds_on: str | None = None  # the id of the variant that it adds something to
    added_time: Measure | None = None  # against that variant, by the clock that judges it
    predicted: PreviewRatios | None = None
    confirmation: Confirmation | None = None
    wall_retimed: bool = False  # it rose beside the profiler, so `wall_time_us` is from later steps with none
    unsafe: str | None = None  # why it could change the results, though none was seen to differ


@dataclass(frozen=True, slots=True)
class Verification:
    command: tuple[str, ...]
    variants: tuple[VariantRow, ...]  # the baseline first
    best: str | None  # the id of the variant to apply; None if nothing beat the baseline
    stopped: Literal["budget", "interrupt"] | None  # None: every planned run was made
    rounds: int  # of fresh processes, at most
    confidence: float
    step: str | None = None  # what was taken for a step
    skipped_steps: int | None = None
    timed_steps: int | None = None
    ranks: int | None = None
    gpu_name: str | None = None  # None for a CPU program, whose memory is its resident set
    notes: tuple[str, ...] = ()
    schema_version: int = SCHEMA_VERSION
    evidence: Literal["measured", "estimated"] = "measured"
    goal: Aim = "time"
    max_memory: int | None = None
    starts: int | None = None  # of the program, previews aside
    seconds: float | None = None
    seconds_waited: float = 0.0  # of those, for a GPU that other verifications were using
    withheld: tuple[str, ...] = ()  # what the sandbox kept the program from doing
    safety_checked: bool = False  # variants that could change later results were ruled out

    def __post_init__(self) -> None:
        if not self.variants or self.baseline.kind != "baseline":
            raise ValueError("it has no baseline")
        if self.best is not None and self.best_variant is None:
            raise ValueError(f"its best variant, {self.best}, is not listed")

    @property
    def baseline(self) -> VariantRow:
        return self.variants[0]

    @property
    def best_variant(self) -> VariantRow | None:
        return next((variant for variant in self.variants if variant.id == self.best), None)

    @property
    def changed_results(self) -> bool:
        """Whether any variant computed something else than the baseline."""
        return any(variant.numerics and variant.numerics.verdict == "different" for variant in self.variants)

    @property
    def gain_caveat(self) -> str | None:
        """What to say when the best variant won on its kernels' time alone."""
        best = self.best_variant
        if best is None or "better" in (best.time_verdict, best.memory_verdict):
            return None
        return "It cures a warning and speeds up Inductor's kernels, by too little to show in the whole step."
