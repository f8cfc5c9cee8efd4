"""A step's time and memory, added up by module and by source line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernlint.model.run import UserLine

_Path = tuple[str | UserLine, ...]
_DEEPEST = 64


class Share(NamedTuple):
    """Some time or memory, and whose it is."""

    module: str | None
    line: UserLine | None
    time_us: float = 0
    memory_bytes: int = 0
    kind: str = "no line"  # what it is listed under where it has no line

    def module_path(self) -> _Path:
        return (*(self.module or "(no module)").split("."), *filter(None, [self.line]))

    def line_path(self) -> _Path:
        return (self.line.path, self.line) if self.line else (f"({self.kind})",)


@dataclass(frozen=True, slots=True)
class Part:
    """Its figures include those of its children, which come costliest first."""

    name: str
    time_us: float | None  # on the GPU, in a step
    memory_bytes: int  # held at the step's peak
    line: UserLine | None = None
    children: tuple[Part, ...] = ()


def tree(shares: Sequence[Share], path: Callable[[Share], _Path], timed: bool) -> Part:
    whole_time = sum(share.time_us for share in shares) or 1
    whole_memory = sum(share.memory_bytes for share in shares) or 1

    def part(label: str | UserLine, members: Iterable[tuple[_Path, Share]]) -> Part:
        below: dict[str | UserLine, list[tuple[_Path, Share]]] = defaultdict(list)
        time_us, memory = 0.0, 0
        for rest, share in members:
            time_us, memory = time_us + share.time_us, memory + share.memory_bytes
            if rest:
                below[rest[0]].append((rest[1:], share))
        children = sorted(
            (part(*entry) for entry in below.items()),
            key=lambda child: -((child.time_us or 0) / whole_time + child.memory_bytes / whole_memory),
        )
        line = label if isinstance(label, UserLine) else None
        return Part(str(label), time_us if timed else None, memory, line, tuple(children))

    return part("step", [(path(share)[:_DEEPEST], share) for share in shares])
