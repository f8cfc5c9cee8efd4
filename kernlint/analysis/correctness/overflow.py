"""Products that are computed in 32 bits and need more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.correctness.lanes import Run, lane, runs, stored
from kernlint.analysis.correctness.masks import checked_indices
from kernlint.analysis.graph import GraphAnalysis
from kernlint.model.kernel import Kernel, Op

_LIMIT = 1 << 31


class Overflow(NamedTuple):
    run: Run
    product: Op
    factor: int
    reached: int  # the largest value of the other factor


def overflowing_addresses(analysis: GraphAnalysis) -> Iterator[Overflow]:
    """An index from the data, times a stride."""
    for run in runs(analysis, lambda kernel: any(access.indirect for access in kernel.accesses)):
        if any((tensor.elements or 0) >= _LIMIT for tensor in run.launch.tensors.values()):
            bounds, values = checked_indices(run.kernel), lane(run, {})
            for product, factor, index in _products(run.kernel):
                bound = values[bounds[index]] if index in bounds else None
                if isinstance(bound, int) and factor * (bound - 1) >= _LIMIT:
                    yield Overflow(run, product, factor, bound - 1)


def overflowing_positions(analysis: GraphAnalysis) -> Iterator[Overflow]:
    """A position that the program has in 64 bits, times a constant, where a stored result depends on it."""
    for run in runs(
        analysis, lambda kernel: "aten.arange" in kernel.source_ops and not kernel.has_int32_nodes
    ):
        last = run.last_point
        large = [
            each for each in _products(run.kernel) if abs(each[1]) * max(last.values(), default=0) >= _LIMIT
        ]
        if not large:
            continue
        exact, blind = lane(run, last, wraps=False), lane(run, last, lambda *_: None, wraps=False)
        if repr(stored(run, exact)) != repr(stored(run, lane(run, last))):
            for product, factor, position in large:
                if isinstance(reached := blind[position], int) and abs(factor * reached) >= _LIMIT:
                    yield Overflow(run, product, factor, reached)


def _products(kernel: Kernel) -> Iterator[tuple[Op, int, int]]:
    """Each int32 product with a constant: that constant, and the other factor's operation."""
    for op in kernel.ops:
        if op.opcode == "mul" and op.dtype == "int32":
            for constant, other in (op.inputs, op.inputs[::-1]):
                if kernel.ops[constant].opcode == "const" and type(kernel.ops[constant].value) is int:
                    yield op, kernel.ops[constant].value, other
