"""What occupies registers, and over which operations. None of it depends on the launch config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from kernlint.analysis.registers.layout import AccessShape
from kernlint.analysis.registers.values import WORD_BYTES, Axes, RegisterValue
from kernlint.model.kernel import Kernel, Loop

# These expand to several instructions, whose temporaries the compiler overlaps across elements.
_SHORT_FUNCTIONS = frozenset({"div", "sqrt", "sqrt_rn", "exp", "log", "sigmoid"})
_LONG_FUNCTIONS = frozenset(
    {"pow", "exp2", "expm1", "log2", "log10", "log1p", "tanh", "erf", "erfc", "erfinv", "sin", "cos", "tan"}
    | {"online_softmax_combine", "welford_reduce"}
)
_FUNCTIONS = _SHORT_FUNCTIONS | _LONG_FUNCTIONS
# These hold a branch, which ends the basic block that the compiler schedules.
_BRANCHING = frozenset({"tanh", "sin", "cos", "tan", "atan2", "pow", "log1p", "erfinv", "device_assert"})


class LiveRange(NamedTuple):
    """`words` for each element that a thread holds of `axes`, from operation `start` until `stop`."""

    term: str
    axes: Axes
    start: int
    stop: int
    words: float


def pressure_points(kernel: Kernel) -> list[int]:
    """The operations that the compiler cannot move work across freely.

    Between them it finishes one element before it starts the next, so little is live at once.
    """
    points = {reduction.op for reduction in kernel.reductions}
    points.update(store.op - 1 for store in kernel.stores)
    points.update(loop.ops.stop - 1 for loop in kernel.loops)
    for op in kernel.ops:
        if op.opcode in _BRANCHING or (op.dtype == "float64" and op.opcode in _FUNCTIONS):
            points.add(op.id)
    return sorted(points)


class Liveness:
    """Finds the spans of `values`, which are all of a kernel's or those of one of its sub-kernels."""

    def __init__(
        self, kernel: Kernel, values: Sequence[RegisterValue], streams: Mapping[int, AccessShape]
    ) -> None:
        self._values, self._streams = values, streams
        self._loops: dict[int | None, Loop] = {loop.id: loop for loop in kernel.loops}
        self._is_looped = kernel.kind == "reduction"
        self._stretches = _stretches(kernel)
        self._earliest = self._earliest_schedule(kernel)

    def spans(self) -> Iterator[LiveRange]:
        for value in self._values:
            if not value.axes:
                continue
            spans = list(self._temporaries(value))
            if value.carried:
                spans += self._accumulator(value)
            elif value.from_data and value.readers and value.op.dtype not in ("pointer", "bool"):
                spans += self._data(value)
            for span in spans:
                yield span if value.repeats == 1 else span._replace(words=span.words / value.repeats)

    def _earliest_schedule(self, kernel: Kernel) -> dict[int, int]:
        """Where each value would be if all arithmetic ran as soon as its inputs were there."""
        # A mix-order kernel's sums over rows need no other thread, and so hold nothing up.
        barriers = {r.op for r in kernel.reductions if not (r.axis == 0 and kernel.kind == "mix_order")}
        earliest: dict[int, int] = {}
        for value in self._values:
            op = value.op
            position = op.id if op.id in self._streams or op.opcode == "phi" else self._stretches[op.id].start
            for source in value.inputs:
                if source.from_data:
                    ready = source.op.id if source.op.id in barriers else earliest.get(source.op.id, 0)
                    position = max(position, ready)
            earliest[op.id] = position
        return earliest

    def _temporaries(self, value: RegisterValue) -> Iterator[LiveRange]:
        """What an operation needs while it runs. The compiler spreads that over its whole stretch."""
        op, stretch = value.op, self._stretches[value.op.id]
        where = value.axes, stretch.start, stretch.stop
        if self._is_looped and value.from_data:
            yield LiveRange("loop_operation", *where, 1)
        if op.id in self._streams:
            yield LiveRange("address", *where, 1 / self._streams[op.id].width)
            if op.opcode == "load":
                yield LiveRange("in_flight", *where, value.item_bytes / WORD_BYTES)
        elif op.opcode.startswith("rand"):
            yield LiveRange("random", *where, 1)
        elif op.opcode in _SHORT_FUNCTIONS and value.from_data:
            yield LiveRange("short_function", *where, _words(value))
        elif op.opcode in _LONG_FUNCTIONS and value.from_data:
            yield LiveRange("long_function", *where, _words(value))

    def _accumulator(self, value: RegisterValue) -> Iterator[LiveRange]:
        """Updated in place: the phi stands for it in its loop, and the last value after it."""
        op, loop = value.op, self._loops.get(value.op.loop)
        if loop and op.opcode == "phi":
            yield LiveRange("accumulator", value.axes, op.id, loop.ops.stop, _words(value))
        elif loop and value.readers:
            yield LiveRange("accumulator", value.axes, loop.ops.stop, value.readers[-1].op.id, _words(value))

    def _data(self, value: RegisterValue) -> Iterator[LiveRange]:
        op, axes, readers = value.op, value.axes, value.readers
        if readers[0].op.opcode == "result":  # a tuple: its items are counted
            return
        last = max([self._held_until(value, reader, reader.op.id) for reader in readers])
        only_stored = all(r.op.id in self._streams and r.item_bytes < WORD_BYTES for r in readers)
        packed = 0.5 if only_stored else value.item_bytes / WORD_BYTES
        soonest = max([self._held_until(value, r, self._earliest.get(r.op.id, r.op.id)) for r in readers])
        yield LiveRange("unavoidable", axes, self._earliest[op.id], soonest, packed)
        if op.opcode == "load":  # narrow elements share registers until their first use
            yield LiveRange("waiting", axes, op.id, readers[0].op.id, packed)
            yield LiveRange("working", axes, readers[0].op.id, last, _words(value))
        else:
            yield LiveRange("working", axes, op.id, last, packed if only_stored else _words(value))

    def _held_until(self, value: RegisterValue, reader: RegisterValue, position: int) -> int:
        """What a loop reads from outside, it reads again on its next pass."""
        loop = self._loops.get(reader.op.loop)
        while loop and value.op.id not in loop.ops and reader.op.opcode != "phi":
            position = max(position, loop.ops.stop)
            loop = self._loops.get(loop.parent)
        return position


def _words(value: RegisterValue) -> int:
    return max(1, value.item_bytes // WORD_BYTES)


def _stretches(kernel: Kernel) -> list[range]:
    """For each operation, the run of straight-line code that it is in."""
    stretches: list[range] = []
    for _, ops in groupby(kernel.ops, lambda op: (op.loop, op.branch)):
        run = range(len(stretches), len(stretches) + len(list(ops)))
        stretches += [run] * len(run)
    return stretches
