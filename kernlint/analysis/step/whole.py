"""The whole step of a captured program: where its time and memory go, in the user's own terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from kernlint.analysis.cards import card_for
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.memory.process import ProcessMemory
from kernlint.analysis.memory.run import RunMemory
from kernlint.analysis.origins import origins
from kernlint.analysis.step.collectives import Collective, collectives, is_communication
from kernlint.analysis.step.overlap import with_overlap
from kernlint.analysis.step.phases import Round, name_phases
from kernlint.analysis.step.rounds import quality, sampling
from kernlint.analysis.step.stalls import stalled_us, waits_for_gpu
from kernlint.analysis.step.step import Step, StepPhase, phases_of
from kernlint.analysis.step.tree import Part, Share, TreeItem, tree
from kernlint.analysis.step.work import OPTIMIZER, Pricing, StepWork, count_of
from kernlint.analysis.trace.join import Profile
from kernlint.model.graph import Call, Launch
from kernlint.model.observed import Called, Entered, GrowingMemory, ObservedStep
from kernlint.model.process import ProcessFacts
from kernlint.model.run import UserLine

_NOTABLY = 1.05


@dataclass(frozen=True, slots=True)
class EagerWork:
    """The calls of one operator from one line, in a step."""

    op: str
    phase: str
    calls: float
    time_us: float | None
    line: UserLine | None


@dataclass(frozen=True, slots=True)
class PhaseTotal:
    """One phase of the run, over all the steps that were watched."""

    name: str
    per_step: float  # 0 for what ran only before or after the steady steps
    time_us: float | None  # on the GPU, each time that it runs
    peak_bytes: int | None


class WholeStep(Step):
    """The average of the steps that a capture watched. Its peak is the highest of them all."""

    def __init__(
        self, process: ProcessFacts, analyses: Sequence[GraphAnalysis], profile: Profile | None
    ) -> None:
        self.process, self.location = process, process.location
        samples, self.steps_watched, self.steps_counted = sampling(process)
        step = self.observed = max(samples, key=lambda sample: sample.frequency).step  # the most usual
        graphs = _by_key(analyses)
        called = [graphs[key] for key in _keys_called(step) if key in graphs]
        cards = (analysis.card for analysis in analyses if analysis.card)
        self._card = next(cards, None) or card_for(None, step.gpu) if step.device == "cuda" else None
        self.cost: CostModel = called[0].cost if called else CostModel(self._card, step.matmul_precision)
        self.rates = self.cost.rates
        self._pricing = Pricing(graphs, self.cost, self.location)
        self.all_rounds = [Round(*sample, self._priced(sample.step)) for sample in samples]
        name_phases(self.all_rounds)
        # A loop with no graph and no optimizer shows no end of a round, so its rounds run together.
        passes = sum(isinstance(event, Entered) and event.phase == "backward" for event in step.events)
        self.is_one_round = step.ended or (passes < 2 and bool(called))
        self.rounds = [each for each in self.all_rounds if each.frequency and self.is_one_round]  # timed
        self.work = next((tuple(each.work.values()) for each in self.rounds if each.observed is step), ())
        self._is_timed = self.rates.known and self.is_one_round
        watched = [
            StepPhase(name, each.frequency, work)
            for each in self.rounds
            for name, work in grouped(each.work.values(), each.phases.__getitem__).items()
        ]
        is_every_step = self.steps_counted > 1 and len(process.watched) >= (process.steps_run or 0)
        super().__init__(phases_of(analyses, profile, watched, is_every_step), analyses, profile)
        self.has_known_card |= self.rates.known

    def _priced(self, step: ObservedStep) -> dict[int, StepWork]:
        work = self._pricing.work(step)
        return dict(zip(work, with_overlap(list(work.values())), strict=True))

    @cached_property
    def waiting_us(self) -> float:
        """Also after each time that eager code has waited for the GPU."""
        graph_us, stalled = self.cost.constants.host.graph_us, 0.0
        for each in self.rounds if self.evidence != "measured" else ():
            work = list(each.work.values())
            stalled += each.frequency * stalled_us(work, set(filter(waits_for_gpu, work)), graph_us)
        return super().waiting_us + stalled

    @cached_property
    def _memory(self) -> RunMemory:
        return RunMemory(self.all_rounds, self._pricing.sizes, self.process, self._card)

    @property
    def memory(self) -> ProcessMemory:
        return self._memory.memory

    def highs(self, within: Round) -> Mapping[StepWork, int]:
        """The most that the process holds during each work of one of `all_rounds`."""
        return self._memory.highs[within]

    @property
    def may_meet_larger_sizes(self) -> bool:
        """Whether it was stopped while its sizes varied, with no sign that the largest is a limit."""
        kinds = grouped((each for each in self.process.watched if each.whole), lambda each: each.kind)
        sizes = sorted(each.size for each in max(kinds.values(), key=len, default=()))
        varies = len(sizes) > 1 and sizes[-1] > max(sizes[-2], _NOTABLY * sizes[0])
        return varies and self.process.goes_on

    @property
    def growing(self) -> tuple[GrowingMemory, ...]:
        return self._memory.growing

    @property
    def peak_bytes(self) -> int:
        return self.memory.peak_bytes

    @property
    def peak_is_lower_bound(self) -> bool:
        return not self.memory.complete

    @cached_property
    def phase_totals(self) -> tuple[PhaseTotal, ...]:
        """The most frequent first."""
        phases, peaks = grouped(self.phases, lambda phase: phase.name), self._memory.peaks
        totals = []
        for name in dict.fromkeys((*phases, *peaks)):
            if own := phases.get(name):
                runs = (
                    each.frequency * each.runs(name) for each in self.rounds if name in each.phases.values()
                )
                per_step = count_of(runs) or max(phase.frequency for phase in own)
                us = sum(phase.frequency * work.us for phase in own for work in phase.work) / per_step
            else:
                seen = ([w for w, at in each.phases.items() if at == name] for each in self.all_rounds)
                per_step, us = 0, max(sum(work.us for work in each) for each in seen)
            is_known = self._is_timed and (us or own)
            totals.append(PhaseTotal(name, per_step, us if is_known else None, peaks.get(name)))
        return tuple(sorted(totals, key=lambda total: -min(total.per_step, 1)))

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
        calls: dict[tuple[str, str, UserLine | None], list[tuple[float, StepWork]]] = defaultdict(list)
        for name, frequency, members in self.phases:
            for work in members:
                if work.call and not is_communication(work.call):
                    calls[work.call.target, name, work.place.line].append((frequency, work))
        times = {key: sum(frequency * work.us for frequency, work in each) for key, each in calls.items()}
        found = []
        for key in sorted(calls, key=lambda key: -times[key]):
            is_known = self._is_timed and any(work.times[0].is_known for _, work in calls[key])
            count = count_of(frequency for frequency, _ in calls[key])
            found.append(EagerWork(*key[:2], count, times[key] if is_known else None, key[2]))
        return tuple(found)

    @cached_property
    def collectives(self) -> tuple[Collective, ...]:
        return collectives(((r.frequency, tuple(r.work.values())) for r in self.rounds), self._is_timed)

    @cached_property
    def by_module(self) -> Part:
        return tree(self._shares, Share.module_path, self._is_timed)

    @cached_property
    def by_line(self) -> Part:
        return tree(self._shares, Share.line_path, self._is_timed)

    @cached_property
    def _shares(self) -> list[Share]:
        """A graph's calls from one module are added up first, since a run has many."""
        shares = [
            Share(
                OPTIMIZER if held.category == "optimizer state" else held.module,
                held.line,
                memory_bytes=held.bytes,
                kind=held.category,
                item=TreeItem("tensor", held.name, *(held.buffer or ())),
            )
            for held in self.memory.tensors
        ]
        counted = self.all_work() if self.is_one_round else ()
        alike = grouped(
            counted, lambda each: (each[1].analysis or id(each[1].call), each[1].phase, each[1].place)
        )
        for calls in alike.values():
            times = (
                [frequency * time.us if time.is_known else 0 for time in work.times]
                for frequency, work in calls
            )
            shares += _time_shares(calls[0][1], map(sum, zip(*times, strict=True)))
        return shares


def _time_shares(work: StepWork, times: Iterable[float]) -> Iterator[Share]:
    """A fused kernel is billed whole to the line that does most of its work."""
    owner = OPTIMIZER if work.phase == "optimizer" else None
    if work.analysis is None:
        item = TreeItem("eager op", work.call.target) if work.call else None
        yield Share(owner or work.place.module, work.place.line, sum(times), item=item)
        return
    graph = work.analysis.graph
    launches: dict[object, TreeItem] = {}
    for index, us in zip(work.analysis.times, times, strict=False):
        if isinstance(action := graph.actions[index], (Launch, Call)):
            found = origins(graph, action)
            line = found[0].line if found else work.place.line
            module = next((origin.module for origin in found if origin.ops and origin.line == line), None)
            if isinstance(action, Launch):
                item = TreeItem("kernel", action.kernel, graph.id, index)
            else:
                item = TreeItem("library call", action.target, graph.id, index)
            # A line's launches of one kernel are one item, which leads to the first.
            item = launches.setdefault((item[:2], module, line), item)
            yield Share(owner or work.module(module), line, us, item=item)


def whole_step(
    processes: Sequence[ProcessFacts], analyses: Sequence[GraphAnalysis], profile: Profile | None
) -> WholeStep | None:
    """Of the processes that were watched best, the one with the highest peak."""
    graphs = _by_key(analyses)

    def best_of(process: ProcessFacts) -> tuple[bool, ...]:
        return max(
            (bool(s.events), graphs.keys() >= set(_keys_called(s)), *quality(s)) for s in process.steps
        )

    seen = [(best_of(process), process) for process in processes if process.steps]
    best = max((own for own, _ in seen), default=None)
    candidates = [WholeStep(process, analyses, profile) for own, process in seen if own == best]
    return max(candidates, key=lambda each: len(candidates) > 1 and each.peak_bytes, default=None)


def _by_key(analyses: Sequence[GraphAnalysis]) -> dict[str, GraphAnalysis]:
    """As their capture knows them."""
    return {
        PurePath(analysis.graph.location.path).stem: analysis for analysis in analyses if analysis.graph.run
    }


def _keys_called(step: ObservedStep) -> list[str]:
    return [event.graph for event in step.events if isinstance(event, Called)]
