"""Replays an observed step. Between graphs the capture says what is alive, and inside one its wrapper.

With no GPU a graph's results come from a stand-in, which may copy where Inductor takes a view, or the
reverse. So the wrapper also gives the size of what a graph returns.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Literal, NamedTuple, get_args

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.allocator import Request
from kernlint.analysis.memory.lifetimes import on_device
from kernlint.analysis.memory.workspaces import scratch_bytes
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Allocate, Buffer, Call, Free, Graph, Launch, Reuse
from kernlint.model.observed import Called, Entered, ObservedStep, Ran, Resized

Moments = Iterator[tuple[StepWork, Launch | Call] | None]  # None at either end of the step
_SAME_SIZES = 0.02
Category = Literal[
    "weights",
    "gradients",
    "optimizer state",
    "saved activations",
    "temporaries",
    "other tensors",
    "workspaces",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
_GRANULE = 512  # the allocator rounds each request up to this


class Allocation(NamedTuple):
    bytes: int
    category: Category
    maker: StepWork | None = None
    buffer: Buffer | None = None  # of the maker's graph
    request: int = 0  # to the allocator. It stays as the memory passes from one tensor to the next


class Holdings:
    """The memory that is alive at one moment, by block. What the capture did not see has a key below 0."""

    def __init__(self) -> None:
        self.live: dict[int, Allocation] = {}
        self.totals: Counter[Category] = Counter()
        self.requests: list[Request] = []
        self._keys, self._numbers = count(-1, -1), count(1)

    def add(self, held: Allocation) -> int:
        self.put(key := next(self._keys), held)
        return key

    def put(self, key: int, held: Allocation) -> None:
        self.drop(key)
        if held.bytes:
            size = -(-held.bytes // _GRANULE) * _GRANULE
            self.live[key] = held = held._replace(bytes=size, request=held.request or next(self._numbers))
            self.totals[held.category] += size
            self.requests.append((held.request, size))

    def drop(self, key: int | None) -> Allocation | None:
        if held := None if key is None else self.live.pop(key, None):
            self.totals[held.category] -= held.bytes
            self.requests.append((held.request, 0))
        return held


class MemoryReplay:
    def __init__(self, step: ObservedStep, work: Mapping[int, StepWork]) -> None:
        self.holdings = Holdings()  # at the moment that `moments` has last given
        self.complete = True
        self._step, self._work = step, work
        self._categories = _categories(step)
        self._copies: dict[int, list[int]] = defaultdict(list)  # that a graph saved in place of a block
        self._sized: set[int] = set()  # results that have their size from the wrapper
        self._places = {block.id: block.place for block in step.blocks}
        self._largest = {block.id: block.bytes for block in step.blocks}
        for event in step.events:
            if isinstance(event, Resized):
                self._largest[event.block] = max(self._largest[event.block], event.bytes)
        for block in step.blocks:
            self.holdings.put(block.id, Allocation(block.bytes, self._categories[block.id]))

    def requests(self) -> tuple[list[Request], list[Request]]:
        """What the step finds alive, and what it then asks of the allocator."""
        found = sorted((held.request, held.bytes) for held in self.holdings.live.values())
        self.holdings.requests.clear()
        deque(self.moments(), maxlen=0)
        sizes, freed = dict(found), dict[int, None]()
        asked: list[Request] = []
        for number, size in self.holdings.requests:
            if not size:
                freed[number] = None
            elif sizes.get(number) == size:  # it has only passed to another tensor
                del freed[number]
            else:
                asked += [*((each, 0) for each in freed), (number, size)]
                sizes[number] = size
                freed.clear()
        return found, [*asked, *((each, 0) for each in freed)]

    def moments(self) -> Moments:
        yield None
        made: list[int] = []  # since the last operator
        for index, event in enumerate(self._step.events):
            work = self._work.get(index)
            if isinstance(event, Resized):
                if not (event.bytes and event.block in self._sized):
                    self.holdings.put(event.block, Allocation(event.bytes, self._categories[event.block]))
                    made.append(event.block)
                self._sized.discard(event.block)
            elif isinstance(event, Ran) and work and work.call:
                for block in made:
                    if self._places[block] == event.place and (held := self.holdings.live.get(block)):
                        self.holdings.put(block, held._replace(maker=work))
                made = []
                yield from self._during(work, work.call)
            elif isinstance(event, Called) and work and work.analysis and work.analysis.memory:
                self.complete &= work.analysis.memory.peak_bytes is not None
                yield from self._graph(work, event, work.sized or work.analysis)
            elif work:
                self.complete = False
        yield None

    def _during(self, work: StepWork, action: Launch | Call) -> Moments:
        scratch = scratch_bytes(action) if isinstance(action, Call) and self._step.device == "cuda" else 0
        key = self.holdings.add(Allocation(scratch, "workspaces", work))
        yield work, action
        self.holdings.drop(key)

    def _graph(self, work: StepWork, call: Called, analysis: GraphAnalysis) -> Moments:
        graph, holdings, scale = analysis.graph, self.holdings, self._scale(analysis.graph, call)
        returned = zip(graph.outputs, call.outputs, strict=False)
        roles = {t.buffer: self._categories.get(block) for t, block in returned if t and block is not None}
        keys = self._given_up(graph, call)  # of the storages that this call may free
        for action in graph.actions:
            if isinstance(action, (Allocate, Reuse)):
                buffer = graph.buffers[action.buffer]
                held = Allocation(
                    round((buffer.bytes or 0) * scale), roles.get(buffer.id) or "temporaries", work, buffer
                )
                if isinstance(action, Allocate) and on_device(graph, buffer):
                    keys[buffer.storage] = holdings.add(held)
                elif before := holdings.drop(keys.get(buffer.storage)):
                    keys[buffer.storage] = holdings.add(
                        held._replace(bytes=before.bytes, request=before.request)
                    )
            elif isinstance(action, Free):
                holdings.drop(keys.pop(action.storage, None))
            else:
                yield from self._during(work, action)
        self._hand_over(analysis, call, keys)
        for key in keys.values():
            holdings.drop(key)

    def _given_up(self, graph: Graph, call: Called) -> dict[int, int]:
        """Of several inputs that share a block, the one that is freed last frees it."""
        freed_at = {a.storage: at for at, a in enumerate(graph.actions) if isinstance(a, Free)}
        given = zip(graph.inputs.values(), call.inputs, strict=False)
        inputs = [(tensor.buffer, block) for tensor, block in given if tensor and block is not None]
        keys, carriers = {}, {}
        for storage, block in sorted(inputs, key=lambda pair: freed_at.get(pair[0], len(graph.actions))):
            if graph.phase == "backward" and self._copies.get(block):
                keys[storage] = self._copies[block].pop()
            elif block in call.dropped:
                carriers[block] = storage
        return keys | {storage: block for block, storage in carriers.items()}

    def _hand_over(self, analysis: GraphAnalysis, call: Called, keys: dict[int, int]) -> None:
        graph, holdings = analysis.graph, self.holdings
        saved = {made.buffer for made in analysis.backward.saved.values()} if analysis.backward else ()
        given = set(call.inputs)
        for tensor, block in reversed(list(zip(graph.outputs, call.outputs, strict=False))):
            if tensor is None or block not in self._categories or graph.storage_of(tensor).bytes is None:
                continue
            storage = graph.storage_of(tensor).id
            if block not in given:
                self._sized.add(block)
                if held := holdings.drop(keys.pop(storage, None)):
                    size = held.bytes + (holdings.live[block].bytes if block in holdings.live else 0)
                    holdings.put(block, held._replace(bytes=size, category=self._categories[block]))
            elif tensor.buffer in saved and (held := holdings.drop(keys.pop(storage, None))):
                self._copies[block].append(holdings.add(held._replace(category="saved activations")))

    def _scale(self, graph: Graph, call: Called) -> float:
        """A wrapper with symbolic sizes is read at a few sets of them. Other calls go by their results."""
        if graph.run is None or (graph.run.distinct_sizes or 0) < 2:
            return 1
        if call.size is not None and (call.size == graph.run.size or call.size in graph.run.other_inputs):
            return 1
        pairs = zip((*graph.inputs.values(), *graph.outputs), (*call.inputs, *call.outputs), strict=False)
        varying = {
            block: buffer.bytes
            for tensor, block in pairs
            if tensor and block in self._categories
            if self._categories[block] not in ("weights", "gradients")
            if (buffer := graph.storage_of(tensor)).bytes
        }
        scale = sum(self._largest[block] for block in varying) / (sum(varying.values()) or 1)
        return scale if varying and abs(scale - 1) > _SAME_SIZES else 1


def _categories(step: ObservedStep) -> dict[int, Category]:
    """By block. What a backward pass frees and did not make was saved for it."""
    found: dict[int, Category] = dict.fromkeys((block.id for block in step.blocks), "other tensors")
    made: set[int] = set()
    waiting: set[int] = set()
    for event in step.events:
        if isinstance(event, Entered):
            waiting = set(made) if event.phase == "backward" else set()
        elif isinstance(event, Resized) and event.bytes:
            made.add(event.block)
        elif isinstance(event, Resized) and event.block in made:
            made.remove(event.block)
            found[event.block] = "saved activations" if event.block in waiting else "temporaries"
    return found | {block.id: block.role for block in step.blocks if block.role}
