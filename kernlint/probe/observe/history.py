"""Every watched step gets a line in the journal. Only those that are unlike the rest are written in full."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

_NEAR = 1.5  # two steps of one kind whose sizes differ by less are alike
_MOST_WRITTEN = {True: 14, False: 10}  # by whether they are steady
_MOST_EVENTS = {True: 40_000, False: 200_000}  # written so far, by whether the kind has been written
_NOTABLY = 1.001


class StepOutline(NamedTuple):
    """`model.observed.WatchedStep` says what the fields mean."""

    kind: int
    size: int
    top: int
    held: int
    unit: str
    whole: bool
    steady: bool
    sees_ops: bool


class StepHistory:
    def __init__(self, note: Callable[..., None]) -> None:
        self.outlines: list[StepOutline] = []
        self._note = note
        self._told = self._events = 0
        self._kinds: dict[int, int] = {}
        self._written: list[StepOutline] = []
        # The steps with the least and the most of something. A later one may beat them, so they wait.
        self._records: dict[Hashable, float] = {}
        self._waiting: dict[Hashable, dict[str, Any]] = {}

    def kind_of(self, work: Hashable) -> int:
        return self._kinds.setdefault(hash(work), len(self._kinds))

    def add(self, step: StepOutline, in_full: Callable[[], dict[str, Any]]) -> None:
        number = len(self.outlines)
        self.outlines.append(step)
        is_written = self._is_new(step) and self._has_room(step)
        if is_written:
            self._written.append(step)
        group = (step.kind, step.steady) if self._has_written(step.kind) else None
        figures = {"largest": step.size, "smallest": 1 / (step.size + 1), "fullest": step.top}
        if self._events > _MOST_EVENTS[True]:
            del figures["smallest"]  # it is only for the time, which then comes out a little high
        beaten = [name for name in figures if figures[name] > _NOTABLY * self._records.get((group, name), 0)]
        if not (is_written or beaten):
            return
        record = {**in_full(), "number": number}
        for name in beaten:
            self._records[group, name] = figures[name]
            self._waiting.pop((group, name), None)
            if not is_written:
                self._waiting[group, name] = record
        if is_written:
            self._events += len(record["events"])
            self._note("step", **record)

    def flush(self, last: bool) -> None:
        if new := self.outlines[self._told :]:
            self._note("watched", first=self._told, steps=new)
            self._told += len(new)
        if last:
            for _, record in sorted({each["number"]: each for each in self._waiting.values()}.items()):
                self._note("step", **record)
            self._waiting.clear()

    def _is_new(self, step: StepOutline) -> bool:
        return not any(
            other.kind == step.kind
            and other.steady >= step.steady
            and max(other.size, step.size) <= _NEAR * min(other.size, step.size)
            for other in self._written
        )

    def _has_room(self, step: StepOutline) -> bool:
        alike = sum(other.steady == step.steady for other in self._written)
        most_events = _MOST_EVENTS[self._has_written(step.kind)]
        return not alike or (alike < _MOST_WRITTEN[step.steady] and self._events < most_events)

    def _has_written(self, kind: int) -> bool:
        return any(other.kind == kind for other in self._written)
