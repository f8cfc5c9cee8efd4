"""What `kernlint diff` finds. Figures are for one call of a graph, or a side's step. None is unknown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Literal, TypeVar

from kernlint.model.config import Resources
from kernlint.model.finding import Finding, Severity
from kernlint.model.graph import Graph
from kernlint.model.source import Location, Skipped

ChangeKind = Literal["fused", "split", "regrouped", "changed", "added", "removed"]
_Number = TypeVar("_Number", int, float)


def total(values: Iterable[_Number | None]) -> _Number | None:
    """The sum, or None if any part is unknown."""
    parts = list(values)
    return None if None in parts else sum(part for part in parts if part is not None)


def _most(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


@dataclass(frozen=True, slots=True)
class KernelSummary:
    graph: str
    name: str
    kind: str
    location: Location
    source_ops: tuple[str, ...]
    launches: int  # those that belong to this change
    loads: int | None
    bytes_moved: int | None  # over those launches; estimated
    time_us: float | None  # over those launches; measured
    predicted_us: float | None  # over those launches; never from a trace
    limited_by: str | None
    config: str | None  # the one that is taken to run
    resources: Resources
    spills: bool | None  # with no count of words, judged from the registers
    unknown: Mapping[str, str]  # why, by field


@dataclass(frozen=True, slots=True)
class KernelTotals:
    """Several kernels together."""

    launches: int
    loads: int | None
    bytes_moved: int | None
    time_us: float | None
    predicted_us: float | None
    unknown: Mapping[str, str]
    resources: Resources  # the most registers and spilled words that any of them has

    @staticmethod
    def of(kernels: tuple[KernelSummary, ...]) -> KernelTotals:
        return KernelTotals(
            sum(kernel.launches for kernel in kernels),
            total(kernel.loads for kernel in kernels),
            total(kernel.bytes_moved for kernel in kernels),
            total(kernel.time_us for kernel in kernels),
            total(kernel.predicted_us for kernel in kernels),
            {name: reason for kernel in kernels for name, reason in kernel.unknown.items()},
            Resources(
                _most(kernel.resources.registers for kernel in kernels),
                _most(kernel.resources.spill_words for kernel in kernels),
            ),
        )


@dataclass(frozen=True, slots=True)
class KernelChange:
    """Kernels that do the same work. `regrouped` is several into several."""

    change: ChangeKind
    old: tuple[KernelSummary, ...]
    new: tuple[KernelSummary, ...]

    @property
    def before(self) -> KernelTotals:
        return KernelTotals.of(self.old)

    @property
    def after(self) -> KernelTotals:
        return KernelTotals.of(self.new)

    @property
    def evidence(self) -> list[str]:
        """Where the registers come from."""
        return list(dict.fromkeys(kernel.resources.evidence for kernel in (*self.old, *self.new)))

    @property
    def new_spill(self) -> bool:
        return any(kernel.spills for kernel in self.new) and not any(kernel.spills for kernel in self.old)


@dataclass(frozen=True, slots=True)
class Totals:
    """One call of a graph, or a step of one side."""

    kernels: int
    launches: int
    library_calls: int
    bytes_moved: int | None  # estimated
    peak_bytes: int | None  # estimated
    peak_is_lower_bound: bool
    predicted_us: float | None  # all the GPU's work; never from a trace
    time_us: float | None  # in generated kernels; measured
    unknown: Mapping[str, str]  # why a field is unknown, or only a lower bound
    step_us: float | None = None  # all the GPU's work in one step of the trace, for a whole side


@dataclass(frozen=True, slots=True)
class GraphSummary:
    id: str
    phase: str | None
    compile_id: str | None
    location: Location
    totals: Totals


@dataclass(frozen=True, slots=True)
class GraphChange:
    old: GraphSummary | None
    new: GraphSummary | None


@dataclass(frozen=True, slots=True)
class CallChange:
    """A library call that is made more or less often, or takes a different time."""

    target: str
    old_count: int
    new_count: int
    old_time_us: float | None
    new_time_us: float | None


@dataclass(frozen=True, slots=True)
class Side:
    name: str  # the input as the user gave it
    torch: str
    card: str | None
    totals: Totals
    skipped: tuple[Skipped, ...]
    graphs: tuple[Graph, ...] = field(default=(), repr=False)
    lacks_backward: bool = False  # of one of its forward graphs
    whole_step: bool = (
        False  # its totals have the eager work and the process's memory, as a capture shows them
    )

    @property
    def complete(self) -> bool:
        return not any(item.loss for item in self.skipped)


@dataclass(frozen=True, slots=True)
class Diff:
    """Every list holds only what differs, and starts with what matters most."""

    old: Side
    new: Side
    new_findings: tuple[Finding, ...]
    worse_findings: tuple[Finding, ...]  # the last of each one's details says how
    gone_findings: tuple[Finding, ...]  # of the old side, with none like them on the new
    kernels: tuple[KernelChange, ...]
    calls: tuple[CallChange, ...]
    graphs: tuple[GraphChange, ...]
    unchanged_kernels: int
    reworded_kernels: int  # their text differs and none of their figures does
    assumptions: tuple[str, ...] = ()

    @property
    def sides(self) -> dict[str, Side]:
        return {"old": self.old, "new": self.new}

    @property
    def findings(self) -> dict[str, tuple[Finding, ...]]:
        """By what became of them."""
        resolved = tuple(filter(self._was_checked, self.gone_findings))
        unchecked = tuple(filterfalse(self._was_checked, self.gone_findings))
        return {
            "new": self.new_findings,
            "worse": self.worse_findings,
            "resolved": resolved,
            "unchecked": unchecked,
        }

    def _was_checked(self, finding: Finding) -> bool:
        """One that is gone may only have gone unseen, with its code."""
        backward = {graph.id for graph in self.old.graphs if graph.phase == "backward"}
        return self.complete and not (self.new.lacks_backward and finding.graph in backward)

    @property
    def complete(self) -> bool:
        return self.old.complete and self.new.complete

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        return self.old.skipped + self.new.skipped

    @property
    def is_empty(self) -> bool:
        findings = any(self.findings.values())
        return not (findings or self.kernels or self.calls or self.graphs or self.reworded_kernels)

    def fails(self, severity: Severity) -> bool:
        return any(finding.reaches(severity) for finding in (*self.new_findings, *self.worse_findings))
