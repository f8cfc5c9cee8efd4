"""One whole step of a captured program: where its time and memory go, in the user's own terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from kernlint.analysis.cards import card_for
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.process import Holder, ProcessMemory, process_memory
from kernlint.analysis.origins import origins
from kernlint.analysis.step.collectives import Collective, collectives, is_communication
from kernlint.analysis.step.step import Step, phases_of
from kernlint.analysis.step.tree import Part, Share, tree
from kernlint.analysis.step.work import OPTIMIZER, StepWork, watched_work
from kernlint.analysis.trace.join import Profile
from kernlint.model.graph import Call, Launch
from kernlint.model.observed import Called, Entered, ObservedStep
from kernlint.model.process import ProcessFacts
from kernlint.model.run import UserLine
from kernlint.model.source import Location


@dataclass(frozen=True, slots=True)
class EagerWork:
    """The calls of one operator from one line, in a step."""

    op: str
    phase: str
    calls: int
    time_us: float | None
    line: UserLine | None


@dataclass(frozen=True, slots=True)
class PhaseTotal:
    """One phase of the run, over all the steps that were watched."""

    name: str
    per_step: float
    time_us: float | None  # on the GPU, each time that it runs
    peak_bytes: int | None


class WholeStep(Step):
    """A step that a capture watched."""

    def __init__(
        self, step: ObservedStep, where: Location, analyses: Sequence[GraphAnalysis], profile: Profile | None
    ) -> None:
        self.observed, self.location = step, where
        graphs = _by_key(analyses)
        called = [graphs[key] for key in _keys_called(step) if key in graphs]
        cards = (analysis.card for analysis in analyses if analysis.card)
        self._card = next(cards, None) or card_for(None, step.gpu) if step.device == "cuda" else None
        self.cost: CostModel = called[0].cost if called else CostModel(self._card)
        self.rates = self.cost.rates
        self._work_by_event = watched_work(step, graphs, self.cost, where)
        # A loop with no graph and no optimizer shows no end of a round, so its rounds run together.
        passes = sum(isinstance(event, Entered) and event.phase == "backward" for event in step.events)
        self.is_one_round = step.ended or (passes < 2 and bool(called))
        self.work = tuple(self._work_by_event.values()) if self.is_one_round else ()  # in order
        self._is_timed = self.rates.known and self.is_one_round
        super().__init__(phases_of(analyses, profile, self.work), analyses, profile)
        self.has_known_card |= self.rates.known

    @cached_property
    def _memory(self) -> tuple[ProcessMemory, list[Holder]]:
        return process_memory(self.observed, self._work_by_event, self._card)

    @property
    def memory(self) -> ProcessMemory:
        return self._memory[0]

    @property
    def peak_bytes(self) -> int:
        return self.memory.peak_bytes

    @property
    def peak_is_lower_bound(self) -> bool:
        return not self.memory.complete

    @cached_property
    def phase_totals(self) -> tuple[PhaseTotal, ...]:
        times: dict[str, float] = defaultdict(float)
        for phase in self.phases:
            times[phase.name] += phase.frequency * sum(work.us for work in phase.work)
        peaks = self.memory.phase_peaks
        return tuple(
            PhaseTotal(name, 1, us if self._is_timed else None, peaks.get(name)) for name, us in times.items()
        )

    @cached_property
    def time(self) -> Mapping[str, float | None]:
        """GPU time, by where it comes from."""
        times = dict.fromkeys(("compiled", "eager", "optimizer"), 0.0)
        for frequency, work in self.all_work():
            kind = "optimizer" if work.phase == "optimizer" else "eager" if work.call else "compiled"
            times[kind] += frequency * work.us
        known = {kind: self.observed.sees_ops or kind == "compiled" for kind in times}
        return {kind: us if self._is_timed and known[kind] else None for kind, us in times.items()}

    @cached_property
    def eager_ops(self) -> tuple[EagerWork, ...]:
        """The costliest first. The optimizer's are among them."""
        times: dict[tuple[str, str, UserLine | None], list[float]] = defaultdict(list)
        for work in self.work:
            if work.call and not is_communication(work.call):
                times[work.call.target, work.phase, work.place.line].append(work.us)
        return tuple(
            EagerWork(op, phase, len(each), sum(each) if self._is_timed else None, line)
            for (op, phase, line), each in sorted(times.items(), key=lambda entry: -sum(entry[1]))
        )

    @cached_property
    def collectives(self) -> tuple[Collective, ...]:
        return collectives(self.work)

    @cached_property
    def by_module(self) -> Part:
        return tree(self._shares, Share.module_path, self._is_timed)

    @cached_property
    def by_line(self) -> Part:
        return tree(self._shares, Share.line_path, self._is_timed)

    @cached_property
    def _shares(self) -> list[Share]:
        memory = (
            Share(OPTIMIZER if h.category == "optimizer state" else h.module, h.line, 0, h.bytes, h.category)
            for h in self._memory[1]
        )
        counted = self.all_work() if self.is_one_round else ()
        return [*(share for frequency, work in counted for share in _time_shares(work, frequency)), *memory]


def _time_shares(work: StepWork, frequency: float) -> Iterator[Share]:
    """A fused kernel is billed whole to the line that does most of its work."""
    owner = OPTIMIZER if work.phase == "optimizer" else None
    if work.analysis is None:
        yield Share(owner or work.place.module, work.place.line, frequency * work.us)
        return
    graph = work.analysis.graph
    for index, time in work.analysis.times.items():
        action = graph.actions[index]
        found = origins(graph, action) if isinstance(action, (Launch, Call)) else ()
        line = found[0].line if found else work.place.line
        module = next((origin.module for origin in found if origin.ops and origin.line == line), None)
        yield Share(owner or work.module(module), line, frequency * time.us if time.is_known else 0)


def whole_step(
    processes: Sequence[ProcessFacts], analyses: Sequence[GraphAnalysis], profile: Profile | None
) -> WholeStep | None:
    """Of the steps that were watched best, the one with the highest peak."""
    graphs = _by_key(analyses)

    def quality(step: ObservedStep) -> tuple[bool, ...]:
        is_read = graphs.keys() >= set(_keys_called(step))
        return bool(step.events), is_read, step.sees_ops, step.whole, step.steady

    seen = [(step, process.location) for process in processes for step in process.steps]
    best = max((quality(step) for step, _ in seen), default=None)
    candidates = (WholeStep(step, where, analyses, profile) for step, where in seen if quality(step) == best)
    return max(candidates, key=lambda candidate: candidate.peak_bytes, default=None)


def _by_key(analyses: Sequence[GraphAnalysis]) -> dict[str, GraphAnalysis]:
    """As their capture knows them."""
    return {
        PurePath(analysis.graph.location.path).stem: analysis for analysis in analyses if analysis.graph.run
    }


def _keys_called(step: ObservedStep) -> list[str]:
    return [event.graph for event in step.events if isinstance(event, Called)]
