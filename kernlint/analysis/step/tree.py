"""A step's time and memory, added up by module and by source line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernlint.model.run import UserLine

_Path = tuple[str | UserLine, ...]
_DEEPEST = 64


class TreeItem(NamedTuple):
    """A kernel, a library call, an eager operator or a tensor."""

    kind: Literal["kernel", "library call", "eager op", "tensor"]
    name: str
    graph: str | None = None
    at: int | None = None  # of its action in that graph, or of its buffer


class Share(NamedTuple):
    """Some time or memory, and whose it is."""

    module: str | None
    line: UserLine | None
    time_us: float = 0
    memory_bytes: int = 0
    kind: str = "no line"  # what it is listed under where it has no line
    item: TreeItem | None = None

    def module_path(self) -> _Path:
        return (*(self.module or "(no module)").split("."), self.line or f"({self.kind})")

    def line_path(self) -> _Path:
        return (self.line.path, self.line) if self.line else (f"({self.kind})",)


@dataclass(frozen=True, slots=True)
class Part:
    """Its figures are the sums of its children's, which come costliest first. A leaf has items instead."""

    name: str
    time_us: float | None  # on the GPU, in a step
    memory_bytes: int  # held at the step's peak
    line: UserLine | None = None
    children: tuple[Part, ...] = ()
    items: tuple[tuple[TreeItem, float | None, int], ...] = ()  # each with its time and its bytes


def tree(shares: Sequence[Share], path: Callable[[Share], _Path], timed: bool) -> Part:
    whole_time = sum(share.time_us for share in shares) or 1
    whole_memory = sum(share.memory_bytes for share in shares) or 1

    def weight(time_us: float | None, memory: int) -> float:
        return (time_us or 0) / whole_time + memory / whole_memory

    def sums(own: Sequence[Share]) -> tuple[float | None, int]:
        return sum(each.time_us for each in own) if timed else None, sum(each.memory_bytes for each in own)

    def part(label: str | UserLine, members: Sequence[tuple[_Path, Share]]) -> Part:
        below: dict[str | UserLine, list[tuple[_Path, Share]]] = defaultdict(list)
        by_item: dict[TreeItem, list[Share]] = defaultdict(list)
        for rest, share in members:
            if rest:
                below[rest[0]].append((rest[1:], share))
            elif share.item:
                by_item[share.item].append(share)
        children = [part(*entry) for entry in below.items()]
        children.sort(key=lambda child: -weight(child.time_us, child.memory_bytes))
        items = sorted(
            ((item, *sums(own)) for item, own in by_item.items()), key=lambda each: -weight(*each[1:])
        )
        line = label if isinstance(label, UserLine) else None
        return Part(str(label), *sums([share for _, share in members]), line, tuple(children), tuple(items))

    return part("step", [(path(share)[-_DEEPEST:], share) for share in shares])
