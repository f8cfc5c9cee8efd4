"""What is known of a process beyond its graphs, from a capture or from torch's warnings in a log."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from kernlint.model.observed import GrowingMemory, ObservedStep, WatchedStep
from kernlint.model.run import UserLine
from kernlint.model.source import Location

CompilerEventKind = Literal[
    "graph-break", "eager-frame", "recompile-limit", "cudagraph-skip", "cudagraph-rerecord"
]

_HEADLINES: dict[CompilerEventKind, str] = {
    "graph-break": "the graph of {} breaks",
    "eager-frame": "{} runs eagerly",
    "recompile-limit": "{} hit the recompile limit",
    "cudagraph-skip": "CUDA graphs are skipped",
    "cudagraph-rerecord": "a CUDA graph is recorded for each size",
}


@dataclass(frozen=True, slots=True)
class CompilerEvent:
    """A place where torch.compile did less than it was asked to."""

    kind: CompilerEventKind
    location: Location  # in the log or the journal
    reason: str = ""  # torch's, in a line
    line: UserLine | None = None
    function: str | None = None
    compile_id: str | None = None
    count: int | None = None  # the limit that was hit, or the sizes that were recorded
    details: tuple[str, ...] = ()  # what else torch says
    resumed: tuple[str, ...] = ()  # the compile ids of the code that follows a break
    eager_function: str | None = None  # as the places of an observed step name it

    def __str__(self) -> str:
        headline = _HEADLINES[self.kind].format(self.function or "a function")
        return ": ".join(filter(None, (str(self.line or self.location), headline, self.reason)))


@dataclass(frozen=True, slots=True)
class ProcessFacts:
    location: Location
    compiler_events: tuple[CompilerEvent, ...] = ()
    steps: tuple[ObservedStep, ...] = field(default=(), repr=False)
    watched: tuple[WatchedStep, ...] = field(default=(), repr=False)  # earlier captures lack them
    steps_run: int | None = None
    growing: tuple[GrowingMemory, ...] = ()  # the fastest first
    goes_on: bool = True  # it was stopped, and did not come to its own end
