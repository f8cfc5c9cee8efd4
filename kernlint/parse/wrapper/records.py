"""Turns the drafts of a finished replay into the model's records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr, evaluate, symbols
from kernlint.model.graph import Action, Allocate, Buffer, Call, Free, Launch, Reuse, Sizes, Tensor
from kernlint.parse.wrapper.drafts import (
    BufferDraft,
    Extents,
    MemoryEvent,
    PendingCall,
    PyList,
    Size,
    View,
    contiguous,
    views_in,
)


class RecordBuilder:
    def __init__(self, examples: Mapping[str, int]) -> None:
        self.buffers: list[Buffer] = []
        self._examples = examples
        self._ids: dict[BufferDraft, int] = {}

    def actions(self, events: list[MemoryEvent | PendingCall | Launch]) -> Iterator[Action]:
        for event in events:
            if isinstance(event, PendingCall):
                yield from self._call(event)
            elif isinstance(event, Launch):
                views: Mapping[str, Any] = event.tensors
                yield replace(event, tensors={name: self.tensor(view) for name, view in views.items()})
            elif event.previous is not None:
                yield Reuse(self._id(event.buffer), self._id(event.previous), event.location)
            else:
                yield (Allocate if event.kind == "allocate" else Free)(self._id(event.buffer), event.location)

    def tensor(self, view: View) -> Tensor:
        buffer = self._id(view.buffer)
        dtype = view.dtype or self.buffers[buffer].dtype
        return Tensor(
            buffer, dtype, self._sizes(view.shape), self._sizes(view.strides), self._size(view.offset)
        )

    def _call(self, pending: PendingCall) -> Iterator[Action]:
        result = pending.result
        results = (list(result.buffer.items.values()) or [result]) if result else []
        for view in results:
            yield Allocate(self._id(view.buffer), pending.fields["location"])
        args, kwargs = pending.fields["args"], pending.fields["kwargs"]
        given = PyList([*args, *(value for name, value in kwargs.items() if name != "out")])
        final = {
            "args": tuple(map(self._argument, args)),
            "kwargs": {name: self._argument(value) for name, value in kwargs.items()},
            "reads": tuple(map(self.tensor, views_in(given))),
            "writes": tuple(map(self.tensor, (*results, *pending.mutated))),
        }
        yield Call(**{**pending.fields, **final})

    def _argument(self, value: Any) -> Any:
        if isinstance(value, View):
            return self.tensor(value)
        if isinstance(value, PyList):
            return tuple(map(self._argument, value.items))
        if isinstance(value, Size):
            return self._size(value.expr)
        return value if isinstance(value, (int, float, str)) else None

    def _size(self, expr: Expr) -> int | None:
        return expr if type(expr) is int else evaluate(expr, self._examples)

    def _sizes(self, extents: Extents | None) -> Sizes | None:
        sizes = None if extents is None else tuple(map(self._size, extents))
        return sizes and tuple(None if size is None or size < 0 else size for size in sizes)

    def _id(self, buffer: BufferDraft) -> int:
        if buffer not in self._ids:
            storage = self._id(buffer.reuses) if buffer.reuses else len(self.buffers)
            self._ids[buffer] = len(self.buffers)
            self.buffers.append(self._buffer(buffer, storage))
        return self._ids[buffer]

    def _buffer(self, buffer: BufferDraft, storage: int) -> Buffer:
        layout, dtype = buffer.layout, buffer.layout.known_dtype
        allocated = buffer.padded_from or layout
        if layout.shape is None and (implied := layout.known_shape) is not None:
            layout.shape, allocated = implied, View(buffer, dtype, implied, contiguous(implied))
        shape, strides = self._sizes(layout.shape), self._sizes(layout.strides)
        symbolic = any(map(symbols, (*(layout.shape or ()), *(layout.strides or ()))))
        return Buffer(
            id=len(self.buffers),
            name=buffer.name,
            origin=buffer.origin,
            storage=storage,
            dtype=dtype,
            shape=shape,
            strides=strides,
            bytes=_spanned_bytes(
                self._sizes(allocated.shape), self._sizes(allocated.strides), allocated.dtype or dtype
            ),
            device=buffer.device,
            location=buffer.location,
            symbolic_shape=layout.shape if symbolic else None,
        )


def _spanned_bytes(shape: Sizes | None, strides: Sizes | None, dtype: str | None) -> int | None:
    width = item_bytes(dtype)
    if shape is None or strides is None or width is None or len(shape) != len(strides):
        return None
    last = 0
    for size, stride in zip(shape, strides, strict=True):
        if size is None or stride is None:
            return None
        last += (size - 1) * stride
    return 0 if 0 in shape else (last + 1) * width
