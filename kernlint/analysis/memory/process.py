"""The memory of a whole process, through the step in which it peaks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.memory.replay import CATEGORIES, Allocation, Category, MemoryReplay
from kernlint.analysis.memory.workspaces import cublas_bytes
from kernlint.analysis.step.phases import Round
from kernlint.analysis.step.work import OPTIMIZER, StepWork
from kernlint.model.config import Evidence
from kernlint.model.device import Card
from kernlint.model.graph import Call, Launch
from kernlint.model.observed import MemoryBlock, ObservedStep, Resized
from kernlint.model.run import UserLine

_MOST_MOMENTS = 240


@dataclass(frozen=True, slots=True)
class Holder:
    """A tensor that is alive at the peak, or `count` that differ only in their layer."""

    name: str
    category: Category
    bytes: int  # of all together
    count: int = 1
    module: str | None = None
    line: UserLine | None = None
    buffer: tuple[str, int] | None = None  # the ids of a graph and of its buffer

    def __str__(self) -> str:
        owner = "the optimizer" if self.module == OPTIMIZER else self.module
        inside = f" in {owner}" if owner and owner not in self.name else ""
        return self.name + inside + (f" ({self.line.brief})" if self.line else "")


@dataclass(frozen=True, slots=True)
class Moment:
    label: str
    phase: str
    bytes: Mapping[Category, int]


@dataclass(frozen=True, slots=True)
class ProcessMemory:
    """What torch's allocator has handed out. Its reserve and CUDA's own context come on top."""

    peak_bytes: int
    why_lower_bound: str | None
    evidence: Evidence
    at_peak: Mapping[Category, int]
    peak_in: str
    peak_phase: str
    holders: tuple[Holder, ...] = field(repr=False)  # the largest first
    series: tuple[Moment, ...] = field(repr=False)  # each the highest of a stretch of the step
    card_bytes: int | None
    allocator_peak_bytes: int | None  # measured on a real GPU since the program began, autotuning included
    tensors: tuple[Holder, ...] = field(repr=False)  # every single one that is alive at the peak

    @property
    def complete(self) -> bool:
        return self.why_lower_bound is None


class RoundMemory:
    """One watched step, replayed."""

    def __init__(self, watched: Round, card: Card | None) -> None:
        self.round, self._card = watched, card
        step, work = watched.observed, watched.work
        self._lasting = list(_unseen(step, work, card))
        replay = MemoryReplay(step, work)
        for holder in self._lasting:
            replay.holdings.totals[holder.category] += holder.bytes
        phase = next(iter(watched.phases.values()), "forward")
        self._moments = [
            (at, phase := watched.phases[at[0]] if at else phase, dict(replay.holdings.totals))
            for at in replay.moments()
        ]
        self._totals = [sum(sizes.values()) for *_, sizes in self._moments]
        self.complete = replay.complete
        self.peaks: dict[str, int] = defaultdict(int)  # by phase
        self.highs: dict[StepWork, int] = {}
        for (at, phase, _), total in zip(self._moments, self._totals, strict=True):
            self.peaks[phase] = max(self.peaks[phase], total)
            if at:
                self.highs[at[0]] = max(self.highs.get(at[0], 0), total)

    def at_peak_of(self, phase: str) -> ProcessMemory:
        step, moments, totals = self.round.observed, self._moments, self._totals
        own = (at for at, moment in enumerate(moments) if moment[1] == phase)
        highest = max(own, key=lambda at: (totals[at], moments[at][0] is not None))
        stretch = -(-len(moments) // _MOST_MOMENTS)
        starts = range(0, len(moments), stretch)
        shown = (max(range(at, min(at + stretch, len(moments))), key=totals.__getitem__) for at in starts)
        again = MemoryReplay(step, self.round.work)
        next(islice(again.moments(), highest, None))
        blocks = {block.id: block for block in step.blocks}
        alive = (_holder(step, blocks.get(key), held) for key, held in again.holdings.live.items())
        series = tuple(_moment(*moments[at]) for at in shown)
        tensors = (*self._lasting, *alive)
        return _memory(_moment(*moments[highest]), tensors, series, self._card, step.allocator_peak)


def graph_memory(analysis: GraphAnalysis, phase: str, beside: ProcessMemory) -> ProcessMemory:
    """Of a call that no watched step shows. What else the process held then is unknown."""
    graph, timeline, tensors = analysis.graph, analysis.memory, []
    sizes: Counter[Category] = Counter()
    for life in timeline.alive_at(timeline.peak_step) if timeline else ():
        made = analysis.name_of(buffer := graph.buffers[life.buffer])
        given: Category = "weights" if made and made.parameter else "other tensors"
        category = given if buffer.origin in ("input", "constant") else "temporaries"
        name, module, line = (made.label, made.module, made.line) if made else (buffer.name, None, None)
        tensors.append(Holder(name, category, life.bytes or 0, 1, module, line, (graph.id, buffer.id)))
        sizes[category] += life.bytes or 0
    label = f"{graph.phase or 'compiled'} graph {graph.id}"
    peak = Moment(label, phase, {category: sizes[category] for category in CATEGORIES})
    found = _memory(peak, tuple(tensors), (*beside.series, peak), analysis.card, beside.allocator_peak_bytes)
    return replace(found, card_bytes=beside.card_bytes)


def _memory(
    peak: Moment,
    tensors: tuple[Holder, ...],
    series: tuple[Moment, ...],
    card: Card | None,
    allocator_peak: int | None,
) -> ProcessMemory:
    return ProcessMemory(
        peak_bytes=sum(peak.bytes.values()),
        why_lower_bound=None,
        evidence="compiled",
        at_peak=peak.bytes,
        peak_in=peak.label,
        peak_phase=peak.phase,
        holders=_folded(tensors),
        series=series,
        card_bytes=card.memory_bytes if card else None,
        allocator_peak_bytes=allocator_peak,
        tensors=tensors,
    )


def _unseen(step: ObservedStep, work: Mapping[int, StepWork], card: Card | None) -> Iterator[Holder]:
    """What stays allocated and is no tensor of the program's."""
    if step.allocated is not None:
        sizes = {block.id: block.bytes for block in step.blocks}
        sizes.update((event.block, event.bytes) for event in step.events if isinstance(event, Resized))
        if (rest := step.allocated - sum(sizes.values())) > 0:
            yield Holder("library workspaces, and what only C++ holds", "workspaces", rest)
    elif step.device == "cuda":
        threads: dict[bool, list[Call]] = defaultdict(list)  # autograd has one of its own
        for one in work.values():
            threads[one.phase == "backward"] += (
                one.analysis.graph.calls if one.analysis else filter(None, [one.call])
            )
        for calls in threads.values():
            if size := cublas_bytes(calls, card):
                yield Holder("cuBLAS's workspace", "workspaces", size)
        for analysis in dict.fromkeys(one.analysis for one in work.values() if one.analysis):
            graph = analysis.graph
            constants = (b.bytes or 0 for b in graph.buffers if b.origin == "constant" and b.device != "cpu")
            if size := sum(constants):
                yield Holder(f"constants of graph {graph.id}", "weights", size)


def _moment(at: tuple[StepWork, Launch | Call] | None, phase: str, sizes: Mapping[Category, int]) -> Moment:
    by_category = {category: sizes.get(category, 0) for category in CATEGORIES}
    if at is None:
        return Moment("between steps", phase, by_category)
    work, action = at
    if work.analysis is None:
        where = f" at {work.place.line}" if work.place.line else ""
        kind = "the optimizer's" if work.phase == "optimizer" else "eager"
        return Moment(f"{kind} {getattr(action, 'target', '')}{where}", phase, by_category)
    graph = work.analysis.graph
    inside = f" of {work.place.module}" if work.place.module else ""
    return Moment(f"{graph.phase or 'compiled'} graph {graph.id}{inside}", phase, by_category)


def _holder(step: ObservedStep, block: MemoryBlock | None, held: Allocation) -> Holder:
    maker = held.maker
    place = step.places[block.place] if block else maker and maker.place
    line, module = (place.line, place.module) if place else (None, None)
    name = block and block.name
    if block and name and block.role:
        name, line = f"gradient of {name}" if block.role == "gradients" else name, None
    elif maker and maker.analysis and held.buffer:
        made = maker.analysis.name_of(held.buffer)
        name = made.label if made else f"{held.buffer.name} of {maker.analysis.graph.id}"
        module, line = (maker.module(made.module), made.line) if made else (module, line)
    elif held.category == "workspaces":
        name = "a library call's scratch"
    elif maker and maker.call:
        name = name or maker.call.target.rpartition(".")[2]
    if maker and maker.phase == "optimizer" and not (block and block.role):
        module = OPTIMIZER
    if name is None and line and (assigned := re.match(r"([\w.]+) = ", line.code or "")):
        name = assigned[1]
    buffer = (maker.analysis.graph.id, held.buffer.id) if maker and maker.analysis and held.buffer else None
    return Holder(name or "a tensor", held.category, held.bytes, 1, module, line, buffer)


def any_layer(name: str) -> str:
    return re.sub(r"(?<=[.\[])\d+(?=[.\]]|$)", "*", name)


def _folded(tensors: Iterable[Holder]) -> tuple[Holder, ...]:
    alike = grouped(tensors, lambda h: (any_layer(h.name), h.category, any_layer(h.module or ""), h.line))
    folded = []
    for first, *others in alike.values():
        if any((other.name, other.module) != (first.name, first.module) for other in others):
            module = first.module and any_layer(first.module)
            first = replace(first, name=any_layer(first.name), module=module)
        more = sum(other.bytes for other in others)
        folded.append(replace(first, bytes=first.bytes + more, count=first.count + len(others)))
    return tuple(sorted(folded, key=lambda holder: -holder.bytes))
