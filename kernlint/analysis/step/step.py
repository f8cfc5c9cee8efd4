"""A step, and the one place where its time and its peak are added up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kernlint.analysis.arithmetic import KINDS, Kind
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.overlap import with_overlap
from kernlint.analysis.step.work import StepWork, count_of, graph_work
from kernlint.analysis.timing import ActionTime
from kernlint.analysis.trace.join import Profile
from kernlint.model.config import Evidence
from kernlint.model.finding import Occurrence
from kernlint.model.run import UserLine
from kernlint.model.source import Location
from kernlint.text import first_few, plural, short_name

_MOST_NAMED = 3
OTHER_GRAPHS = "graphs of other steps"
_ARITHMETIC = ("matmul", "attention", "convolution")


class StepPhase(NamedTuple):
    name: str  # "forward", "backward", "optimizer", "evaluation"
    frequency: float  # how often this work runs in a step: 0.125 for every eighth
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
        calls: dict[GraphAnalysis, list[tuple[float, StepWork]]] = defaultdict(list)
        for frequency, work in self.all_work():
            if work.analysis:
                calls[work.analysis].append((frequency, work))
        self._counts = {a.graph.id: count_of(frequency for frequency, _ in each) for a, each in calls.items()}
        self._calls = {
            a.graph.id: count_of(frequency * work.relative_size for frequency, work in each)
            for a, each in calls.items()
        }

    def calls(self, graph: str | None) -> float:
        """What makes a step's cost of a call's. What lies outside the graphs is costed for a step.

        It is how often the graph with this id is called, where a call at half its usual size counts half.
        """
        return self._calls.get(graph, 0) if graph else 1

    def call_count(self, graph: str) -> float:
        """Whatever their sizes."""
        return self._counts.get(graph, 0)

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
        work = () if self._profile else self.all_work()
        distinct = {one.analysis or (id(one.call), one.place.line): one.times for _, one in work}
        return sum(not time.is_known for times in distinct.values() for time in times)

    @property
    def untimed_summary(self) -> str:
        names: list[str] = []
        for _, work in self.all_work():
            if all(time.is_known for time in work.times):
                continue
            if analysis := work.sized or work.analysis:
                names += analysis.untimed_names
            else:
                names.append(work.call.target if work.call else "a graph that could not be read")
        listed = first_few([short_name(name) for name in dict.fromkeys(names)], _MOST_NAMED)
        return f"{plural(self.untimed, 'launch or call', 'launches or calls')} of unknown time: {listed}"

    @property
    def bytes_moved(self) -> int | None:
        if any(work.bytes_moved is None for _, work in self.all_work()):
            return None
        return round(sum(frequency * (work.bytes_moved or 0) for frequency, work in self.all_work()))

    @property
    def library_calls(self) -> int:
        """Those that its graphs make."""
        return round(sum(self.call_count(a.graph.id) * len(a.library_calls) for a in self.analyses))

    @property
    def launches(self) -> int:
        """Of its graphs' own kernels."""
        counts = {a.graph.id: len(a.every_time) - len(a.library_calls) for a in self.analyses}
        return round(sum(self.call_count(graph) * count for graph, count in counts.items()))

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
    analyses: Sequence[GraphAnalysis],
    profile: Profile | None,
    watched: Sequence[StepPhase] = (),
    is_every_step: bool = False,
) -> list[StepPhase]:
    """`watched` is what a capture saw, of every step or of a few.

    In the second case a graph runs as often as a trace or the capture counted over many steps, so one that
    no watched step called has a phase of its own. Where nothing tells, it runs once.
    """
    if is_every_step and not profile:
        return list(watched)
    seen: dict[GraphAnalysis | None, float] = defaultdict(float)
    for phase in watched:
        for work in phase.work:
            seen[work.analysis] += phase.frequency
    calls = {analysis: _counted_calls(analysis, profile) for analysis in analyses}
    phases: dict[tuple[int, str, float], list[StepWork]] = defaultdict(list)
    for position, (name, frequency, members) in enumerate(watched):
        for work in members:
            counted = calls[work.analysis] if work.analysis else None
            share = 1 if counted is None else round(counted / seen[work.analysis], 9)
            phases[position, name, frequency * share].append(work)
    for analysis, counted in calls.items():
        if not seen[analysis] and counted != 0:
            [work] = with_overlap([graph_work(analysis, analysis.graph.phase or "compiled")])
            phases[-1, OTHER_GRAPHS if watched else work.phase, counted or 1].append(work)
    return [StepPhase(name, frequency, work) for (_, name, frequency), work in phases.items() if frequency]


def _counted_calls(analysis: GraphAnalysis, profile: Profile | None) -> float | None:
    if profile and analysis.profile and analysis.profile.calls:
        return analysis.profile.calls / (profile.steps or 1)
    return analysis.calls


def outside_graphs(location: Location, line: UserLine | None = None) -> Occurrence:
    """The place of a finding on the step as a whole, or on what happens between its graphs."""
    return Occurrence("", location, user_line=line)
