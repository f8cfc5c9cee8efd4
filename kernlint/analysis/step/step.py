"""A step, and the one place where its time and its peak are added up."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kernlint.analysis.arithmetic import KINDS, Kind
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.work import StepWork, graph_work
from kernlint.analysis.timing import ActionTime
from kernlint.analysis.trace.join import Profile
from kernlint.model.config import Evidence
from kernlint.model.finding import Occurrence
from kernlint.model.run import UserLine
from kernlint.model.source import Location

_ARITHMETIC = ("matmul", "attention", "convolution")


class StepPhase(NamedTuple):
    name: str  # "forward", "backward", "optimizer"
    frequency: float  # how often it runs in a step: 0.125 for every eighth
    work: Sequence[StepWork]


class Step:
    """Made from graphs alone it is partial: it lacks the eager work, and what the process holds beside them.

    Counts and times are averages over steps.
    """

    def __init__(
        self, phases: Sequence[StepPhase], analyses: Sequence[GraphAnalysis], profile: Profile | None = None
    ) -> None:
        self.phases = phases
        self.analyses = analyses  # with those that no step calls, whose memory still counts
        self.has_known_card = any(analysis.rates.known for analysis in analyses)
        self._profile = profile if profile and profile.shows_steps else None
        self.evidence: Evidence = "measured" if self._profile else "estimated"
        self._calls: dict[str, float] = defaultdict(int)
        for phase in phases:
            called = Counter(work.analysis.graph.id for work in phase.work if work.analysis)
            for graph, count in called.items():
                self._calls[graph] += phase.frequency * count

    def calls(self, graph: str | None) -> float:
        """How often it calls the graph with this id. What lies outside the graphs is costed for a step."""
        return self._calls.get(graph, 0) if graph else 1

    def all_work(self) -> Iterator[tuple[float, StepWork]]:
        """Each with its frequency."""
        return ((phase.frequency, work) for phase in self.phases for work in phase.work)

    def _times(self) -> Iterator[tuple[float, ActionTime]]:
        return ((frequency, time) for frequency, work in self.all_work() for time in work.times)

    @cached_property
    def by_kind(self) -> dict[Kind, float]:
        """GPU time. With no known card it only ranks work, and rooflines stand in for unknown times."""
        if self._profile:
            return {kind: self._profile.by_kind.get(kind, 0) / (self._profile.steps or 1) for kind in KINDS}
        times = dict.fromkeys(KINDS, 0.0)
        for frequency, time in self._times():
            if time.is_known or not self.has_known_card:
                times[time.kind] += frequency * time.us
        return times

    @property
    def gpu_us(self) -> float:
        return sum(self.by_kind.values())

    @property
    def generated_us(self) -> float:
        """In generated kernels. A template counts as the library call that it replaces."""
        return self.by_kind["generated"]

    @cached_property
    def predicted_us(self) -> float | None:
        """As `gpu_us`, with no time taken from a trace."""
        known = [frequency * time.prediction.us for frequency, time in self._times() if time.prediction]
        return sum(known) if known else None

    @cached_property
    def host_us(self) -> float:
        return sum(frequency * work.host_us for frequency, work in self.all_work())

    @cached_property
    def waiting_us(self) -> float:
        """For the host. It runs ahead during long kernels, so it is the whole step that counts."""
        return self._profile.idle_us if self._profile else max(self.host_us - self.gpu_us, 0)

    @property
    def wall_us(self) -> float:
        return self.gpu_us + self.waiting_us

    def wall_saving(self, host_us: float, gpu_us: float) -> float:
        """What so much less work would save. Host and GPU work side by side, so the slower sets the pace."""
        return max(self.host_us, self.gpu_us) - max(self.host_us - host_us, self.gpu_us - gpu_us, 0)

    @cached_property
    def flops(self) -> int | None:
        """Of its matmuls, attention and convolutions, with those that are recomputed."""
        times = [(frequency, time) for frequency, time in self._times() if time.kind in _ARITHMETIC]
        total = round(sum(frequency * (time.flops or 0) for frequency, time in self._times()))
        return None if not self.phases or (times and not total) else total

    @cached_property
    def mfu(self) -> float | None:
        """The share of its time that its FLOPs would take at the card's dense peak for their types."""
        if self.flops is None or not (self.has_known_card and self.wall_us):
            return None
        return sum(frequency * time.flops_us for frequency, time in self._times()) / self.wall_us

    @cached_property
    def untimed(self) -> int:
        """Launches, calls and operators of unknown time, which make the times lower bounds."""
        distinct = {work.analysis or work: work.times for _, work in self.all_work() if not self._profile}
        return sum(not time.is_known for times in distinct.values() for time in times)

    @property
    def bytes_moved(self) -> int | None:
        if any(work.bytes_moved is None for _, work in self.all_work()):
            return None
        return round(sum(frequency * (work.bytes_moved or 0) for frequency, work in self.all_work()))

    @property
    def library_calls(self) -> int:
        """Those that its graphs make."""
        return round(sum(self.calls(a.graph.id) * len(a.library_calls) for a in self.analyses))

    @property
    def launches(self) -> int:
        """Of its graphs' own kernels."""
        counts = {a.graph.id: len(a.every_time) - len(a.library_calls) for a in self.analyses}
        return round(sum(self.calls(graph) * count for graph, count in counts.items()))

    @cached_property
    def graphs_peak_bytes(self) -> int | None:
        """Of the tensors that its graphs see. It is a lower bound if a graph is `unsized`."""
        peak = max((analysis.least_peak for analysis in self.analyses), default=None)
        return None if self.unsized and not peak else peak

    @cached_property
    def unsized(self) -> GraphAnalysis | None:
        """The first graph whose own peak is not known in full."""
        return next((a for a in self.analyses if not a.memory or a.memory.peak_bytes is None), None)

    @property
    def peak_bytes(self) -> int | None:
        """Of all that is known of it: the process's where a capture watched that, else its graphs'."""
        return self.graphs_peak_bytes

    @property
    def peak_is_lower_bound(self) -> bool:
        return self.unsized is not None


def phases_of(
    analyses: Sequence[GraphAnalysis], profile: Profile | None, watched: Sequence[StepWork] = ()
) -> list[StepPhase]:
    """`watched` is one step of a capture.

    A graph runs as often as a trace or a capture counted over many steps, so one that the watched step did
    not call has a phase of its own. Where nothing tells, it runs once.
    """
    seen = Counter(work.analysis for work in watched)
    calls = {analysis: _counted_calls(analysis, profile) for analysis in analyses}
    unseen = (graph_work(a, a.graph.phase or "compiled") for a in analyses if not seen[a] and calls[a] != 0)
    phases: dict[tuple[str, float], list[StepWork]] = defaultdict(list)
    for work in (*watched, *unseen):
        counted = calls[work.analysis] if work.analysis else None
        phases[work.phase, 1 if counted is None else counted / (seen[work.analysis] or 1)].append(work)
    return [StepPhase(name, frequency, work) for (name, frequency), work in phases.items() if frequency]


def _counted_calls(analysis: GraphAnalysis, profile: Profile | None) -> float | None:
    if profile and analysis.profile and analysis.profile.calls:
        return analysis.profile.calls / (profile.steps or 1)
    return analysis.calls


def outside_graphs(location: Location, line: UserLine | None = None) -> Occurrence:
    """The place of a finding on the step as a whole, or on what happens between its graphs."""
    return Occurrence("", location, user_line=line)
