"""Values that are computed in 32 bits and need more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import Point
from kernlint.analysis.correctness.masks import checked_indices
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.lanes import Number, lane, stored
from kernlint.analysis.launches import KernelRun, runs
from kernlint.model.dtypes import item_bytes
from kernlint.model.kernel import Access, Kernel, Op

_LIMIT = 1 << 31
_SAMPLES = 7  # a prime, so that they fall in different places of a tensor's rows


class WrappedAddress(NamedTuple):
    run: KernelRun
    product: Op
    stride: int
    first: int  # the indices that overflow
    last: int


class WrappedValue(NamedTuple):
    run: KernelRun
    op: Op
    value: int  # as it should be


def overflowing_addresses(analysis: GraphAnalysis) -> Iterator[WrappedAddress]:
    """An index from the data, times a stride."""
    for run in runs(analysis, lambda kernel: any(access.indirect for access in kernel.accesses)):
        for access in run.kernel.accesses:
            tensor = run.launch.tensor(access) if access.indirect else None
            size = analysis.graph.buffers[tensor.buffer].bytes if tensor else None
            span = (size or 0) // (item_bytes(access.dtype) or 1)
            if span > _LIMIT:
                yield from _of_access(run, access, span)


def _of_access(run: KernelRun, access: Access, span: int) -> Iterator[WrappedAddress]:
    bounds, values = checked_indices(run.kernel), lane(run, {})
    for product, stride, index in _products(run.kernel, run.kernel.ops[access.op].inputs[0]):
        bound = values[bounds[index]] if index in bounds else span // stride
        first = -(-_LIMIT // stride)
        if isinstance(bound, int) and bound > first and _can_reach(run, index, first, bound - 1):
            yield WrappedAddress(run, product, stride, first, bound - 1)


def _products(kernel: Kernel, address: int) -> Iterator[tuple[Op, int, int]]:
    """An address's int32 terms that have a constant factor: that factor, and the other's operation."""
    pending = [address]
    while pending:
        op = kernel.ops[pending.pop()]
        if op.opcode in ("add", "broadcast_to", "cast"):
            pending += op.inputs
        elif op.opcode == "mul" and op.dtype == "int32":
            for constant, other in (op.inputs, op.inputs[::-1]):
                factor = kernel.ops[constant].value
                if kernel.ops[constant].opcode == "const" and type(factor) is int and factor > 0:
                    yield op, factor, other


def _can_reach(run: KernelRun, index: int, first: int, last: int) -> bool:
    """A clamp, a remainder or a narrow type may keep an index low, whatever is loaded."""

    def reached(loaded: int) -> Number:
        return lane(run, {}, lambda access, _: loaded if "int" in (access.dtype or "") else None)[index]

    return any(value is None or value >= first for value in map(reached, (last, _LIMIT - 1, -1)))


def overflowing_positions(analysis: GraphAnalysis) -> Iterator[WrappedValue]:
    """Arithmetic on positions that the program has in 64 bits, where a stored result depends on it."""
    for run in runs(
        analysis, lambda kernel: "aten.arange" in kernel.source_ops and not kernel.has_int32_nodes
    ):
        ends = run.last_point
        points = ({axis: end * at // _SAMPLES for axis, end in ends.items()} for at in range(_SAMPLES, 0, -1))
        if found := next(filter(None, (_wrapped_at(run, point) for point in points)), None):
            yield found


def _wrapped_at(run: KernelRun, point: Point) -> WrappedValue | None:
    blind = lane(run, point, lambda *_: None, wraps=False)
    for op, value in zip(run.kernel.ops, blind, strict=True):
        if op.dtype == "int32" and op.inputs and isinstance(value, int) and not -_LIMIT <= value < _LIMIT:
            exact, wrapped = (stored(run, lane(run, point, wraps=wraps)) for wraps in (False, True))
            return WrappedValue(run, op, value) if repr(exact) != repr(wrapped) else None
    return None
