"""The live bytes at every action of one graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from kernlint.model.graph import Allocate, Buffer, Free, Graph, Reuse, Tensor

# A buffer of unknown dtype is left out of the peak if it could add no more than this share.
_NEGLIGIBLE = 0.01
_WIDEST_ITEM = 8


class Saved(NamedTuple):
    """The memory behind an input of a backward graph, as the forward graph made it."""

    buffer: int  # of the forward graph
    storage: int
    bytes: int | None
    kept: bool  # something other than autograd holds it, so the backward graph cannot free it


class Lifetime(NamedTuple):
    """A buffer holds `bytes` during actions `start` to `stop`, `stop` not included."""

    buffer: int
    start: int
    stop: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Timeline:
    lifetimes: tuple[Lifetime, ...]
    live: tuple[int, ...]  # bytes at each action, and once more at the return
    unsized: tuple[int, ...]  # buffers left out, whose size may matter
    complete: bool

    @property
    def at_least(self) -> int:
        return max(self.live)

    @property
    def peak_bytes(self) -> int | None:
        return self.at_least if self.complete and not self.unsized else None

    @property
    def peak_step(self) -> int:
        return self.live.index(self.at_least)

    def alive_at(self, index: int) -> tuple[Lifetime, ...]:
        """The largest first."""
        alive = (life for life in self.lifetimes if life.start <= index < life.stop)
        return tuple(sorted(alive, key=lambda life: -life.bytes))

    def peak_with(self, sizes: Mapping[int, int]) -> int:
        """The peak if these buffers had these sizes instead."""
        changed = [life._replace(bytes=sizes.get(life.buffer, life.bytes)) for life in self.lifetimes]
        return max(live_bytes(changed, len(self.live)))


def live_bytes(lifetimes: Iterable[Lifetime], length: int) -> tuple[int, ...]:
    changes = [0] * (length + 1)
    for life in lifetimes:
        changes[life.start] += life.bytes
        changes[life.stop] -= life.bytes
    return tuple(accumulate(changes[:-1]))


def on_device(graph: Graph, buffer: Buffer) -> bool:
    """Host memory counts only in a graph that has no accelerator."""
    return buffer.device != "cpu" or graph.device is None or graph.device.type == "cpu"


def timeline(graph: Graph, saved: Mapping[int, Saved]) -> Timeline:
    """`saved` maps a backward graph's inputs, by buffer, to what its forward graph made."""
    end = len(graph.actions) + 1
    starts = {buffer.id: 0 for buffer in graph.buffers if buffer.is_given}
    holder = {buffer: buffer for buffer in starts}
    stops: dict[int, int] = {}
    for index, action in enumerate(graph.actions):
        if isinstance(action, (Allocate, Reuse)):
            storage = graph.buffers[action.buffer].storage
            if storage in holder:
                stops[holder[storage]] = index
            holder[storage], starts[action.buffer] = action.buffer, index
        elif (
            isinstance(action, Free) and action.storage in holder and _is_freed(graph, action.storage, saved)
        ):
            stops[holder[action.storage]] = index

    sizes = {buffer.id: buffer.bytes for buffer in graph.buffers}
    sizes.update(_shared_sizes(saved, holder, stops, end))
    lifetimes, unsized = [], []
    for buffer in graph.buffers:
        if buffer.id in starts and on_device(graph, buffer):
            size = sizes[buffer.storage]
            if size is None:
                unsized.append(buffer)
            else:
                lifetimes.append(Lifetime(buffer.id, starts[buffer.id], stops.get(buffer.id, end), size))
    live = live_bytes(lifetimes, end)
    material = tuple(buffer.id for buffer in unsized if not _is_negligible(buffer, max(live)))
    return Timeline(tuple(lifetimes), live, material, graph.complete)


def _is_freed(graph: Graph, storage: int, saved: Mapping[int, Saved]) -> bool:
    """Once the wrapper drops it. The caller may still hold an input."""
    buffer = graph.buffers[storage]
    if buffer.origin != "input":
        return True
    if storage in saved:
        return not saved[storage].kept
    # Autograd hands a backward graph its saved activations for good, and nothing else.
    return graph.phase == "backward" and not buffer.name.startswith(("primals_", "tangents_"))


def _shared_sizes(
    saved: Mapping[int, Saved], holder: Mapping[int, int], stops: Mapping[int, int], end: int
) -> dict[int, int | None]:
    """Several inputs may be views of one allocation: the one that lives longest carries its size."""
    by_life = sorted(saved, key=lambda buffer: stops.get(holder[buffer], end))
    carrier = {saved[buffer].storage: buffer for buffer in by_life}
    return {buffer: made.bytes if carrier[made.storage] == buffer else 0 for buffer, made in saved.items()}


def _is_negligible(buffer: Buffer, peak: int) -> bool:
    elements = Tensor(buffer.id, None, buffer.shape, None).elements
    return elements is not None and elements * _WIDEST_ITEM <= _NEGLIGIBLE * peak
