"""The memory that is alive at one moment of a step, and what each piece of it is for."""

from __future__ import annotations

from collections import Counter
from itertools import count
from typing import Literal, NamedTuple, get_args

from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Buffer
from kernlint.model.observed import Entered, ObservedStep, Resized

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


class Holdings:
    """Allocations are known by the id of their block. What the capture did not see has a key below 0."""

    def __init__(self) -> None:
        self.live: dict[int, Allocation] = {}
        self.totals: Counter[Category] = Counter()
        self._keys = count(-1, -1)

    def add(self, held: Allocation) -> int:
        self.put(key := next(self._keys), held)
        return key

    def put(self, key: int, held: Allocation) -> None:
        self.drop(key)
        if held.bytes:
            self.live[key] = held = held._replace(bytes=-(-held.bytes // _GRANULE) * _GRANULE)
            self.totals[held.category] += held.bytes

    def drop(self, key: int) -> Allocation | None:
        if held := self.live.pop(key, None):
            self.totals[held.category] -= held.bytes
        return held


def categories(step: ObservedStep) -> dict[int, Category]:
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
