"""Patterns over the operations behind a value in a kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from kernlint.analysis.dataflow import reachable
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Access, Kernel, Op

RESHAPES = ("broadcast_to", "expand", "reshape")
PASSES_THROUGH = ("load", "cast", *RESHAPES)
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Pattern(NamedTuple):
    """A kind of operation. What is left out matches anything."""

    opcodes: Collection[str] = ()
    inputs: tuple[Pattern, ...] = ()  # its first ones
    commutes: bool = False  # the inputs may also come in reverse
    loaded: bool | None = None  # it depends on data from memory
    varies: bool | None = None  # with an index variable
    integer: bool | None = None
    through: Collection[str] = ()  # opcodes to look through, to their first input


POSITION = Pattern(loaded=False)  # computed from indices and constants alone
Follow = Callable[[Op], Iterable[int]]


def up_to_loads(op: Op) -> Iterable[int]:
    return () if op.opcode == "load" else op.inputs


def depending_on_data(ops: Iterable[Op]) -> dict[int, Op]:
    """The operations that depend on data from memory, by id."""
    found: dict[int, Op] = {}
    for op in ops:
        if op.opcode == "load" or not found.keys().isdisjoint(op.inputs):
            found[op.id] = op
    return found


class Expression:
    """The operations behind a value. `follow` gives the inputs to go on to: by default, none of a load's."""

    def __init__(self, kernel: Kernel, root: Iterable[int], follow: Follow = up_to_loads) -> None:
        self.kernel = kernel
        seen = reachable(root, lambda index: follow(kernel.ops[index]))
        self.ops = [kernel.ops[index] for index in sorted(seen)]
        self.loads: list[Access] = [load for load in kernel.loads if load.op in seen]

    @cached_property
    def data_ops(self) -> dict[int, Op]:
        return depending_on_data(self.ops)

    def matches(self, op: Op, pattern: Pattern) -> bool:
        while op.opcode in pattern.through and op.inputs:
            op = self.kernel.ops[op.inputs[0]]
        inputs = [self.kernel.ops[index] for index in op.inputs]
        return (
            (not pattern.opcodes or op.opcode in pattern.opcodes)
            and (pattern.loaded is None or pattern.loaded == (op.id in self.data_ops))
            and pattern.varies in (None, bool(op.variables))
            and pattern.integer in (None, not is_float(op.dtype))
            and len(inputs) >= len(pattern.inputs)
            and any(
                all(map(self.matches, order, pattern.inputs))
                for order in (inputs, inputs[::-1])[: 1 + pattern.commutes]
            )
        )

    def find(self, *table: Pattern) -> list[Op]:
        """The operations that match any of these patterns."""
        return [op for op in self.ops if any(self.matches(op, pattern) for pattern in table)]

    def only(self, *table: Pattern) -> bool:
        """Whether every operation matches one of these patterns."""
        return all(any(self.matches(op, pattern) for pattern in table) for op in self.ops)


def only_copies(kernel: Kernel) -> bool:
    """Whether all that it stores is loaded values, at most cast."""
    stored = (value for store in kernel.stores for value in kernel.ops[store.op].inputs[1:2])
    return not kernel.opaque and Expression(kernel, stored).only(Pattern(PASSES_THROUGH))
