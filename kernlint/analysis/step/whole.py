"""One whole step of a captured program: where its time and memory go, in the user's own terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING

from kernlint.analysis import source_lines
from kernlint.analysis.cards import card_for
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.process import Holder, ProcessMemory, process_memory
from kernlint.analysis.step import tree
from kernlint.analysis.step.collectives import Collective, collectives, is_communication
from kernlint.analysis.step.work import OPTIMIZER, StepWork, step_work
from kernlint.inductor.releases import date_release
from kernlint.model.device import Card
from kernlint.model.graph import Call, Graph, Launch
from kernlint.model.observed import Called, Entered, ObservedStep
from kernlint.model.process import ProcessFacts
from kernlint.model.run import UserLine
from kernlint.model.source import Location

if TYPE_CHECKING:
    from kernlint.analysis.program import ProgramAnalysis


@dataclass(frozen=True, slots=True)
class EagerWork:
    """The calls of one operator from one line, in a step."""

    op: str
    phase: str
    calls: int
    time_us: float | None
    line: UserLine | None


class WholeStep:
    def __init__(
        self, step: ObservedStep, work: Mapping[int, StepWork], card: Card | None, where: Location
    ) -> None:
        self.observed = step
        self.location = where
        # The cost model belongs to a graph, and a step may have none.
        called = (one.analysis for one in work.values() if one.analysis)
        model = next(called, None) or GraphAnalysis(Graph("", where, date_release("", None), None, ()), card)
        self.cost, self.rates = model.cost, model.rates
        # A loop with no graph and no optimizer shows no end of a round, so its rounds run together.
        passes = sum(isinstance(event, Entered) and event.phase == "backward" for event in step.events)
        self.is_one_round = step.ended or (passes < 2 and any(one.analysis for one in work.values()))
        self.work = tuple(work.values()) if self.is_one_round else ()
        self._is_timed = self.rates.known and self.is_one_round
        self._card, self._work_by_event = card, work
        self._times: dict[int, float] = {}

    @cached_property
    def _memory(self) -> tuple[ProcessMemory, list[Holder]]:
        return process_memory(self.observed, self._work_by_event, self._card)

    @property
    def memory(self) -> ProcessMemory:
        return self._memory[0]

    def gpu_us(self, work: StepWork) -> float:
        """With a card of unknown speed, it serves only to compare."""
        if work.call is None or is_communication(work.call):
            return work.analysis.time_us if work.analysis else 0
        if id(work.call) not in self._times:
            prediction = self.cost.call(work.call)
            self._times[id(work.call)] = prediction.us if prediction else 0
        return self._times[id(work.call)]

    def host_us(self, work: StepWork) -> float:
        return self.cost.host_us(work.call) if work.call else work.analysis.host_us if work.analysis else 0

    @cached_property
    def time(self) -> Mapping[str, float | None]:
        """GPU time, without that of eager collectives."""
        times = dict.fromkeys(("compiled", "eager", "optimizer"), 0.0)
        for work in self.work:
            kind = "optimizer" if work.phase == "optimizer" else "eager" if work.call else "compiled"
            times[kind] += self.gpu_us(work)
        known = {kind: self.observed.sees_ops or kind == "compiled" for kind in times}
        return {kind: us if self._is_timed and known[kind] else None for kind, us in times.items()}

    @cached_property
    def eager_ops(self) -> tuple[EagerWork, ...]:
        """The costliest first. The optimizer's are among them."""
        times: dict[tuple[str, str, UserLine | None], list[float]] = defaultdict(list)
        for work in self.work:
            if work.call and not is_communication(work.call):
                times[work.call.target, work.phase, work.place.line].append(self.gpu_us(work))
        return tuple(
            EagerWork(op, phase, len(each), sum(each) if self._is_timed else None, line)
            for (op, phase, line), each in sorted(times.items(), key=lambda entry: -sum(entry[1]))
        )

    @cached_property
    def collectives(self) -> tuple[Collective, ...]:
        return collectives(self.work, self.gpu_us)

    @cached_property
    def by_module(self) -> tree.Part:
        return tree.by_module(self._shares, self._is_timed)

    @cached_property
    def by_line(self) -> tree.Part:
        return tree.by_line(self._shares, self._is_timed)

    @cached_property
    def _shares(self) -> list[tree.Share]:
        memory = (
            tree.Share(
                OPTIMIZER if h.category == "optimizer state" else h.module, h.line, 0, h.bytes, h.category
            )
            for h in self._memory[1]
        )
        return [*(share for work in self.work for share in self._time_shares(work)), *memory]

    def _time_shares(self, work: StepWork) -> Iterator[tree.Share]:
        """A fused kernel is billed whole to the line that does most of its work."""
        owner = OPTIMIZER if work.phase == "optimizer" else None
        if work.analysis is None:
            yield tree.Share(owner or work.place.module, work.place.line, self.gpu_us(work))
            return
        graph = work.analysis.graph
        for index, time in work.analysis.times.items():
            action = graph.actions[index]
            found = source_lines.origins(graph, action) if isinstance(action, (Launch, Call)) else ()
            line = found[0].line if found else work.place.line
            module = next((origin.module for origin in found if origin.ops and origin.line == line), None)
            yield tree.Share(owner or work.module(module), line, time.us)


def whole_step(program: ProgramAnalysis) -> WholeStep | None:
    """Of the steps that were watched best, the one with the highest peak."""
    graphs = {PurePath(a.graph.location.path).stem: a for a in program.analyses if a.graph.run}

    def quality(seen: tuple[ProcessFacts, ObservedStep]) -> tuple[bool, ...]:
        calls = [event.graph for event in seen[1].events if isinstance(event, Called)]
        step = seen[1]
        return bool(step.events), all(key in graphs for key in calls), step.sees_ops, step.whole, step.steady

    seen = [(process, step) for process in program.processes for step in process.steps]
    if not seen:
        return None
    best = max(map(quality, seen))
    candidates = [
        WholeStep(step, step_work(step, graphs, process.location), _card(program, step), process.location)
        for process, step in seen
        if quality((process, step)) == best
    ]
    return max(candidates, key=lambda candidate: candidate.memory.peak_bytes)


def _card(program: ProgramAnalysis, step: ObservedStep) -> Card | None:
    cards = (analysis.card for analysis in program.analyses if analysis.card)
    return next(cards, None) or card_for(None, step.gpu_name) if step.device == "cuda" else None
