"""The peak of a whole run: the highest of any phase of any watched step, and whether that is all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.process import ProcessMemory, RoundMemory, graph_memory
from kernlint.analysis.step.phases import AFTERWARDS, EVALUATION, START_UP, Round
from kernlint.analysis.step.sizes import GraphSizes
from kernlint.analysis.step.step import OTHER_GRAPHS
from kernlint.model.device import Card
from kernlint.model.observed import GrowingMemory
from kernlint.model.process import ProcessFacts
from kernlint.text import format_bytes

_NOTABLY = 1.01
_CONTRADICTS = 1.05
_AUTOTUNING_BYTES = 1 << 30  # that the allocator's own peak may have from trying configs
_LONG_RUN = 100_000  # steps. Slower growth than fills the card in so many is that of a log of losses
_UNKNOWN_CARD_BYTES = 16 << 30


class RunMemory:
    def __init__(
        self,
        rounds: Sequence[Round],
        sizes: Mapping[GraphAnalysis, GraphSizes],
        process: ProcessFacts,
        card: Card | None,
    ) -> None:
        self._process = process
        self._replays = [RoundMemory(each, card) for each in rounds]
        self.highs = {replay.round: replay.highs for replay in self._replays}
        self.peaks: dict[str, int] = {}  # by phase
        for replay in self._replays:
            for phase, peak in replay.peaks.items():
                self.peaks[phase] = max(self.peaks.get(phase, 0), peak)
        steady = max(
            (peak for name, peak in self.peaks.items() if name not in (START_UP, AFTERWARDS)), default=0
        )
        for name in (START_UP, AFTERWARDS):
            if steady and self.peaks.get(name, 0) <= _NOTABLY * steady:
                self.peaks.pop(name, None)
        places = (
            (replay, phase) for replay in self._replays for phase in replay.peaks if phase in self.peaks
        )
        replay, phase = max(places, key=lambda at: (at[0].peaks[at[1]], at[0].round.frequency))
        memory = replay.at_peak_of(phase)
        self.growing = _worth_telling(process, memory)
        reasons = list(self._doubts(memory))
        replayed = {work.sized for each in rounds for work in each.work.values()}
        for graph in (each.largest for each in sizes.values()):
            peak = graph.memory.at_least if graph.memory else 0
            if graph not in replayed and peak > memory.peak_bytes:
                memory = graph_memory(graph, OTHER_GRAPHS, memory)
                self.peaks[OTHER_GRAPHS] = memory.peak_bytes
                reasons.insert(0, f"graph {graph.graph.id} needs that alone, in a step that was not watched")
            elif peak > _CONTRADICTS * memory.peak_bytes:
                reasons.append(f"graph {graph.graph.id} may need {format_bytes(peak)} alone")
        self.memory = replace(memory, why_lower_bound=next(iter(reasons), None))

    def _doubts(self, memory: ProcessMemory) -> Iterator[str]:
        process, peak = self._process, memory.peak_bytes
        counted = [replay.round.observed for replay in self._replays if replay.round.frequency]
        if self.growing and process.goes_on:
            rate = format_bytes(sum(each.bytes_per_step for each in self.growing))
            yield f"memory was still growing, by {rate} a step, when the program was stopped"
        if self._first_evaluation_with_state() > _NOTABLY * peak:
            yield "evaluation was seen only before the optimizer made its state, so a later one needs more"
        if not all(step.whole and step.sees_ops for step in counted):
            yield "no step was watched from its start to its end"
        if not all(replay.complete for replay in self._replays):
            yield "the memory of a graph is not known in full"
        if (top := max((step.top for step in process.watched), default=0)) > _CONTRADICTS * peak:
            yield f"a step that the capture has only in outline held {format_bytes(top)}"
        measured = max(replay.round.observed.allocator_peak or 0 for replay in self._replays)
        if measured > _CONTRADICTS * peak + _AUTOTUNING_BYTES:
            yield f"torch's allocator reached {format_bytes(measured)} outside the watched steps"

    def _first_evaluation_with_state(self) -> int:
        """What an evaluation that only the first step showed will need when it comes again."""
        first, *later = self._replays
        if EVALUATION not in first.peaks or any(EVALUATION in replay.peaks for replay in later):
            return 0
        before, *after = (
            sum(block.bytes for block in replay.round.observed.blocks if block.role == "optimizer state")
            for replay in self._replays
        )
        return first.peaks[EVALUATION] + max(after, default=0) - before


def _worth_telling(process: ProcessFacts, memory: ProcessMemory) -> tuple[GrowingMemory, ...]:
    """Not if other tensors are freed as fast, as the batches of a queue are."""
    least = (memory.card_bytes or _UNKNOWN_CARD_BYTES) / _LONG_RUN
    growing = tuple(each for each in process.growing if each.bytes_per_step >= least)
    held = [step.held for step in process.watched if step.whole]
    half = len(held) // 2
    return growing if half and min(held[half:]) > min(held[:half]) else ()
