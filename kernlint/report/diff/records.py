"""What a diff says. document.py builds these records. As in a report, described fields are in the JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from kernlint.analysis.cost.prediction import Limit
from kernlint.model.config import Evidence
from kernlint.model.graph import Graph, Phase
from kernlint.model.kernel import Kernel, KernelKind
from kernlint.model.run import UserLine
from kernlint.model.source import Location
from kernlint.report.records import Record, ReportedFinding, ReportedSkip

SCHEMA_VERSION = 1

ChangeKind = Literal["fused", "split", "regrouped", "changed", "added", "removed"]


class Diff(Record):
    """A diff.

    The top level of `diff --format json`. Each list holds only what differs, with what matters most first.
    """

    schema_version: Annotated[int, "The version of this format"]
    kernlint_version: Annotated[str, "The release that wrote it"]
    complete: Annotated[bool, "Both sides are"]
    old: Annotated[Side, "The first input"]
    new: Annotated[Side, "The second"]
    findings: Annotated[Mapping[str, Sequence[ReportedFinding]], "`new`, `worse`, `resolved` and `unchecked`"]
    by_line: Annotated[Sequence[StepChange], "Of two captures, the largest change first"]
    by_module: Annotated[Sequence[StepChange], "The same, each without the modules inside it"]
    by_phase: Annotated[Sequence[StepChange], "The same. A phase's memory is its own peak"]
    kernels: Annotated[Sequence[KernelChange], "New spills first, then the most time lost"]
    unchanged_kernels: Annotated[int, "Those with the same text and figures"]
    reworded_kernels: Annotated[int, "Those with other text and the same figures"]
    calls: Annotated[Sequence[CallChange], "The most time lost first"]
    graphs: Annotated[Sequence[GraphChange], "In the order of the new side"]
    assumptions: Annotated[Sequence[str], "Of both sides"]
    all_findings: Sequence[ReportedFinding]
    skipped: Sequence[ReportedSkip]  # of both sides
    not_compared: Sequence[str]  # the totals of two captured steps that cannot fail it, and why
    totals_differ: bool  # of two captured steps

    @property
    def sides(self) -> dict[str, Side]:
        return {"old": self.old, "new": self.new}

    @property
    def is_empty(self) -> bool:
        in_graphs = self.kernels or self.calls or self.graphs or self.reworded_kernels
        in_the_step = self.by_line or self.by_module or self.by_phase or self.totals_differ
        return not (self.all_findings or in_graphs or in_the_step)


class Side(Record):
    """A side of a diff."""

    name: Annotated[str, "The input as you gave it"]
    torch: Annotated[str, "The releases of its graphs"]
    gpu: Annotated[str | None, "Their cards"]
    complete: Annotated[bool, "As in a report"]
    whole_step: Annotated[bool, "A capture watched it, so the totals have eager work and the process's peak"]
    totals: Annotated[Totals, "Of a step"]
    skipped: Annotated[Sequence[ReportedSkip], "As in a report"]
    graphs: Sequence[Graph]
    lacks_backward: bool  # of one of its forward graphs


class Totals(Record):
    """Totals.

    Of a side's step, or of one call of a graph.
    """

    kernels: Annotated[int, "Definitions"]
    launches: Annotated[int, "Of generated kernels"]
    library_calls: Annotated[int, "That run on the device, eager operators included"]
    bytes_moved: Annotated[int | None, "Estimated"]
    peak_bytes: Annotated[int | None, "Estimated"]
    peak_is_lower_bound: Annotated[bool, "`unknown` says why"]
    predicted_us: Annotated[float | None, "All the GPU's work, and never taken from a trace"]
    time_us: Annotated[float | None, "In generated kernels, from a trace"]
    unknown: Annotated[Mapping[str, str], "By field: why it is `null`, or only a lower bound"]
    step_us: Annotated[float | None, "All the GPU's work in one step of a trace. Only a side has it"]
    total_us: Annotated[float | None, "A captured step's time, with the wait for the host"] = None
    eager_ops: Annotated[int | None, "The eager operators of a captured step"] = None


class StepChange(Record):
    """A change of a line, a module or a phase.

    Its part of a captured step. Lines are matched by their text, and numbered layers stand together.
    """

    name: Annotated[str, "As the new side has it, unless it was removed"]
    line: Annotated[UserLine | None, "The same"]
    change: Annotated[Literal["changed", "added", "removed"], "A side that lacks it has figures of 0"]
    old_time_us: Annotated[float | None, "On the GPU, in a step"]
    new_time_us: Annotated[float | None, "The same"]
    old_memory_bytes: Annotated[int, "Held at the step's peak"]
    new_memory_bytes: Annotated[int, "The same"]


class KernelChange(Record):
    """A change of kernels.

    The kernels of both sides that do the same work, in one call of their graph.
    """

    change: Annotated[ChangeKind, "`regrouped` is several into several"]
    old: Annotated[Sequence[KernelSummary], "Empty if it is `added`"]
    new: Annotated[Sequence[KernelSummary], "Empty if it is `removed`"]
    new_spill: Annotated[bool, "One of `new` spills, and none of `old`"]
    before: Annotated[KernelTotals, "Of `old`"]
    after: Annotated[KernelTotals, "Of `new`"]
    evidence: Sequence[Evidence]  # of the registers

    @property
    def sides(self) -> dict[str, Sequence[KernelSummary]]:
        return {"old": self.old, "new": self.new}


class KernelSummary(Record):
    """A kernel of a change."""

    graph: Annotated[str, "The id of its graph"]
    name: Annotated[str, "Unique within a graph only"]
    kind: Annotated[KernelKind, "How Inductor generated it"]
    location: Annotated[Location, "Its definition"]
    source_ops: Annotated[Sequence[str], "The ATen ops that it was made from"]
    launches: Annotated[int, "Those that belong to this change"]
    loads: Annotated[int | None, "`tl.load` calls"]
    bytes_moved: Annotated[int | None, "By those launches, estimated"]
    time_us: Annotated[float | None, "Of those launches, from a trace"]
    predicted_us: Annotated[float | None, "The same, but never taken from a trace"]
    unknown: Annotated[Mapping[str, str], "By field: why it is `null`"]
    config: Annotated[str | None, "The launch config that is taken to run"]
    limited_by: Annotated[Limit | None, "What sets the time of its longest launch"]
    registers: Annotated[int | None, "What the compiler assigns to a thread"]
    spill_words: Annotated[int | None, "A thread's local memory, in words of 4 bytes"]
    spills: Annotated[bool | None, "With no count of words, judged from the registers"]
    evidence: Annotated[Evidence, "Of the registers"]
    original: Kernel  # for its source


class KernelTotals(Record):
    """Several kernels together."""

    launches: Annotated[int, "Their sum"]
    loads: Annotated[int | None, "Their sum"]
    bytes_moved: Annotated[int | None, "Their sum"]
    time_us: Annotated[float | None, "Their sum"]
    predicted_us: Annotated[float | None, "Their sum"]
    unknown: Annotated[Mapping[str, str], "By field: why it is `null`"]
    registers: Annotated[int | None, "The most that any has"]
    spill_words: Annotated[int | None, "The most that any has"]


class CallChange(Record):
    """A change of library calls."""

    target: Annotated[str, "The function, which is called more or less often, or takes another time"]
    old_count: Annotated[int, "In one call of each graph"]
    new_count: Annotated[int, "The same"]
    old_time_us: Annotated[float | None, "Of those calls, from a trace"]
    new_time_us: Annotated[float | None, "The same"]


class GraphChange(Record):
    """A change of a graph."""

    old: Annotated[GraphSummary | None, "`null` if it was added"]
    new: Annotated[GraphSummary | None, "`null` if it was removed"]


class GraphSummary(Record):
    """A graph of a change."""

    id: Annotated[str, "Unique in its side"]
    phase: Annotated[Phase | None, "The pass that it runs in"]
    compile_id: Annotated[str | None, "Dynamo's id"]
    location: Annotated[Location, "Its first line"]
    calls_per_step: Annotated[float | None, "From a capture or a trace"]
    totals: Annotated[Totals, "Of one call"]
