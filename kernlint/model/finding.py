"""What a rule reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Literal

from kernlint.model.config import Evidence, LaunchConfig
from kernlint.model.run import UserLine
from kernlint.model.source import Location
from kernlint.probe.changes.change import KINDS, Change
from kernlint.probe.changes.ops import OpEdit
from kernlint.probe.changes.rewrite import Rewrite

Severity = Literal["note", "warning", "error"]
Confidence = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = ("note", "warning", "error")

# A cost is material from this share of the step's time or peak, unless it is tiny in itself.
MATERIAL_SHARE = 0.02
SHARE_WITHOUT_A_REMEDY = 0.05
MATERIAL_TIME_US = 10
MATERIAL_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Remedy:
    kind: Literal["launch_config", "option", "source", "lowering", "rewrite"]
    summary: str
    change: Change = Change()
    config: LaunchConfig | None = None  # for the kernels that the finding names
    caveat: str | None = None  # what else it may affect
    code: str | None = None  # for a source remedy: the code to write, if one piece of it is enough

    @property
    def options(self) -> Mapping[str, Any] | None:
        """torch's settings by dotted name, to be set together."""
        return self.change.options or None

    @property
    def lowering(self) -> SimpleNamespace | None:
        """The ops that it names, under each keyword of `kernlint.apply` that takes ops."""
        ops = {
            name: (*kind.dump(self.change.of(kind)),)
            for name, kind in KINDS.items()
            if issubclass(kind, OpEdit)
        }
        return SimpleNamespace(**ops) if any(ops.values()) else None

    @property
    def rewrite(self) -> list[str] | None:
        """The rewrites that it names, as `kernlint.apply` takes them."""
        return Rewrite.dump(self.change.of(Rewrite)) or None


class Refusal(str):
    """Why a remedy that sounds right would not work here. It is the sentence that a report prints."""

    remedy: Remedy | None  # what was refused, if only the torch release stands in its way

    def __new__(cls, reason: str, remedy: Remedy | None = None) -> Refusal:
        refusal = super().__new__(cls, reason)
        refusal.remedy = remedy
        return refusal


Offer = Remedy | Refusal


@dataclass(frozen=True, slots=True)
class Cost:
    """What the remedy could save in one call of the graph. None is unknown."""

    time_us: float | None = None
    memory_bytes: int | None = None  # off the peak
    evidence: Evidence = "estimated"


@dataclass(frozen=True, slots=True)
class Occurrence:
    graph: str
    location: Location
    kernel: str | None = None
    buffer: str | None = None
    user_line: UserLine | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """A rule yields one for each place; those with equal `rule` and `cause` are folded into one."""

    rule: str
    severity: Severity
    confidence: Confidence
    evidence: Evidence
    message: str
    cause: str  # what repeats share. It must hold no generated name, path or line
    occurrences: tuple[Occurrence, ...]  # the costliest first
    cost: Cost = Cost()
    details: tuple[str, ...] = ()  # the evidence, a line each
    remedies: tuple[Remedy, ...] = ()  # the most promising first
    not_remedies: tuple[str, ...] = ()  # what sounds right and would not work here, with the reason
    data: Mapping[str, Any] = field(default_factory=dict)  # the figures in `details`, for programs
    fingerprint: str = ""  # set when findings are folded
    tentative: bool = False  # its remedies may not apply or may lose, so it is graded as if it had none

    @property
    def graph(self) -> str:
        return self.occurrences[0].graph

    @property
    def kernel(self) -> str | None:
        return self.occurrences[0].kernel

    @property
    def buffer(self) -> str | None:
        return self.occurrences[0].buffer

    @property
    def location(self) -> Location:
        return self.occurrences[0].location

    @property
    def user_line(self) -> UserLine | None:
        return self.occurrences[0].user_line

    def reaches(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) >= SEVERITIES.index(severity)
