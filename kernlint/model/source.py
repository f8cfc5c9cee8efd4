"""Where generated code came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernlint.model.run import RunFacts

# Why a run is incomplete: generated code is missing or unreadable; its lines were wrapped or cut; a rule
# crashed; a capture broke off; the captured program failed; a gate could not check something.
GapKind = Literal["code", "lines", "rule", "capture", "program", "unchecked"]


@dataclass(frozen=True, slots=True)
class Location:
    """A line of a file that the user gave, counted from 1."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something that was not analysed, and why."""

    location: Location
    reason: str
    loss: GapKind | None = None  # set where the run is incomplete for it


@dataclass(frozen=True, slots=True)
class SourceModule:
    """One generated module as Inductor wrote it: a wrapper with its kernels, or kernels alone."""

    text: str  # no log prefixes; lines end in "\n" alone. It may be cut off at either end
    path: str
    lines: Sequence[int]  # the user's line for each line of `text`
    compile_id: str | None = None
    ranks: tuple[int, ...] = ()
    run: RunFacts | None = None

    def location(self, index: int) -> Location:
        """Where line `index` of `text`, counted from 0, stands in the user's file."""
        return Location(self.path, self.lines[min(index, len(self.lines) - 1)])
