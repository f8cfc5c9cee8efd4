"""The wrapper's values while it is replayed, and the reference counts that say when memory is freed.

They are mutable because a wrapper states facts late: a library call's result gets its shape from
the assertion after it, and its dtype from the kernel that reads it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernlint.model.dtypes import ITEM_BYTES
from kernlint.model.expr import UNKNOWN, Expr, term
from kernlint.model.graph import Launch
from kernlint.model.source import Location

Origin = Literal["input", "constant", "allocation", "workspace", "result", "reuse"]
Extents = tuple[Expr, ...]
UNFOLLOWED = object()  # a value that the replay does not follow


class Size(NamedTuple):
    """An integer that depends on symbols."""

    expr: Expr


@dataclass(eq=False)
class BufferDraft:
    """A buffer in the making."""

    name: str
    origin: Origin
    location: Location
    device: str | None
    reuses: BufferDraft | None = None
    padded_from: View | None = None  # what was allocated, where `layout` shows less
    likely_dtypes: tuple[str | None, ...] = ()  # of a call's results, if nothing states them
    likely_shapes: tuple[Extents | None, ...] = ()  # likewise
    items: dict[int, View] = field(default_factory=dict)  # set once a result turns out to be a tuple
    producer: PendingCall | None = None  # of a result

    def __post_init__(self) -> None:
        self.layout = View(self)

    def lay_out(self, dtype: str | None, shape: Extents | None, strides: Extents | None) -> View:
        """The view that a buffer is made with, which gives it its size."""
        self.layout = View(self, dtype, shape, strides)
        return self.layout

    @property
    def storage(self) -> BufferDraft:
        return self.reuses or self


@dataclass(eq=False)
class View:
    buffer: BufferDraft
    dtype: str | None = None
    shape: Extents | None = None
    strides: Extents | None = None
    offset: Expr = 0

    @property
    def known_dtype(self) -> str | None:
        return self.dtype or self.buffer.layout.dtype or next(iter(self.buffer.likely_dtypes), None)

    @property
    def known_shape(self) -> Extents | None:
        is_implied = self.shape is None and self is self.buffer.layout
        return next(iter(self.buffer.likely_shapes), None) if is_implied else self.shape

    def strided(self, shape: Any, strides: Any, offset: Expr) -> View:
        return View(self.buffer, self.dtype, extents_of(shape), extents_of(strides), offset)


@dataclass(eq=False)
class PyList:
    """A Python list or tuple. It keeps its tensors alive for as long as anything holds it."""

    items: list[Any]


@dataclass(eq=False)
class PendingCall:
    """A `Call` whose fields still hold views."""

    fields: dict[str, Any]
    result: View | None = None
    mutated: tuple[View, ...] = ()


class MemoryEvent(NamedTuple):
    kind: Literal["allocate", "reuse", "free"]
    buffer: BufferDraft
    location: Location
    previous: BufferDraft | None = None


def views_in(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, PyList):
        for item in value.items:
            yield from views_in(item)


def expr_of(value: Any) -> Expr:
    if isinstance(value, Size):
        return value.expr
    return value if isinstance(value, (int, float)) else UNKNOWN


def size_of(expr: Expr) -> Any:
    return expr if isinstance(expr, (int, float)) else Size(expr)


def extents_of(value: Any) -> Extents | None:
    if isinstance(value, PyList):
        return tuple(map(expr_of, value.items))
    return (expr_of(value),) if isinstance(value, (int, Size)) else None


def contiguous(shape: Extents | None) -> Extents | None:
    if shape is None:
        return None
    strides: list[Expr] = [1]
    for size in reversed(shape[1:]):
        strides.append(term("*", strides[-1], size))
    return tuple(reversed(strides)) if shape else ()


def dtype_among(values: Sequence[Any]) -> str | None:
    return next((value for value in values if isinstance(value, str) and value in ITEM_BYTES), None)


class Heap:
    """Counts references as CPython does."""

    def __init__(self) -> None:
        self.events: list[MemoryEvent | PendingCall | Launch] = []
        self._references: Counter[BufferDraft | PyList] = Counter()
        self._unheld: list[BufferDraft] = []
        self._freed: set[BufferDraft] = set()

    def adopt(self, buffer: BufferDraft) -> None:
        """Note new memory, which is freed at the end of the statement unless a name takes it."""
        self._unheld.append(buffer)

    def forget(self, buffer: BufferDraft) -> None:
        self._freed.add(buffer)

    def hold(self, value: Any) -> None:
        if isinstance(value, View):
            self._references[value.buffer.storage] += 1
        elif isinstance(value, PyList):
            self._references[value] += 1
            if self._references[value] == 1:
                for item in value.items:
                    self.hold(item)

    def release(self, value: Any) -> None:
        if isinstance(value, View):
            self._references[value.buffer.storage] -= 1
            self._unheld.append(value.buffer.storage)
        elif isinstance(value, PyList):
            self._references[value] -= 1
            if self._references[value] == 0:
                for item in value.items:
                    self.release(item)

    def replace_items(self, owner: PyList, items: list[Any]) -> None:
        if self._references[owner]:
            for item in items:
                self.hold(item)
            for item in owner.items:
                self.release(item)
        owner.items = items

    def set_item(self, owner: PyList, index: int, value: Any) -> None:
        """A list that a comprehension has extended is longer than the replay knows."""
        owner.items += [UNFOLLOWED] * (index + 1 - len(owner.items))
        if self._references[owner]:
            self.hold(value)
            self.release(owner.items[index])
        owner.items[index] = value

    def collect(self, location: Location) -> None:
        while self._unheld:
            buffer = self._unheld.pop()
            if self._references[buffer] > 0 or buffer in self._freed or buffer.origin == "constant":
                continue
            self._freed.add(buffer)
            if not buffer.items:
                self.events.append(MemoryEvent("free", buffer, location))
            for item in buffer.items.values():
                self.release(item)
