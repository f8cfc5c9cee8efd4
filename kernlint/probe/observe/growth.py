"""Finds the lines whose tensors hold more after each step than after the one before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..capture.stacks import Line
from .allocations import TrackedBlock

_WARM_UP = 2  # steps, in which state is made and start-up's tensors are freed
_FEWEST_RISES = 3


@dataclass
class _Series:
    """The bytes that were alive at the end of each step."""

    bytes: int
    first: tuple[int, int] = (0, 0)  # the step of its first rise, and the bytes then
    rises: int = 0
    last_rise: int = 0
    has_fallen: bool = False

    def add(self, step: int, size: int) -> None:
        self.has_fallen |= size < self.bytes
        if size > self.bytes:
            self.first = self.first if self.rises else (step, size)
            self.rises, self.last_rise = self.rises + 1, step
        self.bytes = size

    def per_step(self, step: int) -> int:
        """0 unless it has only ever risen, and still does."""
        if self.has_fallen or self.rises < _FEWEST_RISES:
            return 0
        steps = self.last_rise - self.first[0]
        is_over = step - self.last_rise > 2 * steps / (self.rises - 1)
        return 0 if is_over else (self.bytes - self.first[1]) // steps


class Growth:
    def __init__(self) -> None:
        self._step = 0
        self._newest = -1  # of the blocks that were alive a step ago
        # By line, and by whether only the tensors of earlier steps count: those of this one may vary in size.
        self._series: dict[tuple[Line | None, bool], _Series] = {}
        self._keepers: dict[Line | None, Line] = {}

    def add(self, alive: Iterable[TrackedBlock]) -> None:
        self._step += 1
        sizes: Counter[tuple[Line | None, bool]] = Counter()
        newest = self._newest
        for block in alive:
            self._newest = max(self._newest, block.id)
            sizes[block.place.line, False] += block.bytes
            if block.id <= newest:
                sizes[block.place.line, True] += block.bytes
                if block.detached_at:
                    self._keepers[block.place.line] = block.detached_at
        for key in sizes.keys() | self._series.keys():
            if self._step <= _WARM_UP:
                self._series[key] = _Series(sizes[key])
            else:
                self._series.setdefault(key, _Series(0)).add(self._step, sizes[key])

    def found(self) -> list[dict[str, Any]]:
        """As `model.observed.GrowingMemory` has them."""
        lines: dict[Line | None, dict[str, Any]] = {}
        for (line, is_kept), series in sorted(self._series.items(), key=lambda entry: entry[0][1]):
            if rate := series.per_step(self._step):
                lines[line] = {
                    "line": line,
                    "kept_at": self._keepers.get(line) if is_kept else None,
                    "is_kept": is_kept,
                    "bytes_per_step": rate,
                    "bytes": self._series[line, False].bytes,
                }
        return sorted(lines.values(), key=lambda each: (-each["bytes_per_step"], each["line"] or ()))
