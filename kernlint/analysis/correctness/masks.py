"""Kernels that lack a mask, or an index, on which their result depends."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.lanes import Number, lane, made_up
from kernlint.analysis.launches import KernelRun, runs
from kernlint.analysis.traffic import distinct_points
from kernlint.inductor.metadata import metadata
from kernlint.inductor.mix_order import unmasked_sums
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Access, Kernel, Op

_COMPARISONS = ("lt", "le", "gt", "ge")
_WEIGHT_SCALES = (1, -1, 8)
_SCATTERS = re.compile(r"scatter|index_(add|put|copy|fill|reduce)")
_GATHERS = re.compile(r"index(_select)?$|gather|take|embedding$|nll_loss")


class Surplus(NamedTuple):
    """Lanes past the end of an axis that are added to a sum."""

    run: KernelRun
    op: Op
    length: int
    block: int
    is_sure: bool  # if not, these sizes are right under some config


def spare_row_adds(run: KernelRun, reduction: Op) -> Number:
    """How far a row past the end is from leaving this column sum or product as it is."""
    found = [values[reduction.inputs[0]] for values in _spare_lanes(run, "x")]
    return _departure(found, 1 if reduction.opcode == "prod" else 0)


def _spare_lanes(run: KernelRun, axis: str) -> Iterator[list[Number]]:
    """The first lane past the end of an axis, whose loads along it give zeros."""
    for scale in _WEIGHT_SCALES:

        def data(access: Access, offset: int, scale: int = scale) -> Number:
            if any(variable.axis == axis for variable in access.variables):
                return 0
            return (made_up(access, offset + access.op) or 0) * (scale if is_float(access.dtype) else 1)

        yield lane(run, {axis: run.length(axis) or 0}, data)


def _departure(values: list[Number], neutral: int) -> Number:
    """A NaN that only some weights give is theirs: a variance, say, is never negative."""
    numbers = [value for value in values if value is None or not math.isnan(value)]
    others = (value - neutral for value in numbers if value is not None and value != neutral)
    return next(others, None if None in numbers else 0) if numbers else math.nan


def surplus_rows(analysis: GraphAnalysis) -> Iterator[Surplus]:
    for run in runs(analysis, unmasked_sums):
        if ragged := _ragged(run, "x"):
            yield from (
                Surplus(run, op, *ragged) for op in unmasked_sums(run.kernel) if spare_row_adds(run, op)
            )


def surplus_atomics(analysis: GraphAnalysis) -> Iterator[Surplus]:
    for run in runs(analysis, _atomic_adds):
        for axis in run.kernel.size_hints:
            if not axis.startswith("r") and (ragged := _ragged(run, axis)):
                lanes = list(_spare_lanes(run, axis))
                for op in _atomic_adds(run.kernel):
                    added = [
                        values[op.inputs[1]] for values in lanes if all(values[at] for at in op.inputs[2:])
                    ]
                    if added and _departure(added, 0):
                        yield Surplus(run, op, *ragged)


def _atomic_adds(kernel: Kernel) -> list[Op]:
    atomics = (kernel.ops[access.op] for access in kernel.accesses if access.kind == "atomic")
    return [op for op in atomics if op.opcode == "atomic_add" and len(op.inputs) >= 2]


def _ragged(run: KernelRun, axis: str) -> tuple[int, int, bool] | None:
    """The length and block of an axis that can have spare lanes, and whether it is sure to."""
    length, every = run.length(axis), run.analysis.configs(run.kernel)
    chosen = [resources for resources in every if resources.chosen]
    blocks = [resources.config.blocks.get(f"{axis.upper()}BLOCK", 1) for resources in chosen or every] or [1]
    if not length:
        return None
    block = max(blocks)
    is_tuned = metadata(run.kernel).coordinate_descent and not chosen
    may_grow = is_tuned and block < length and length % (2 * block)
    if length % block or may_grow or (block > 1 and f"{axis}numel" in run.launch.symbolic):
        return length, block, all(length % each for each in blocks)
    return None


def unused_pad_conditions(analysis: GraphAnalysis) -> Iterator[tuple[KernelRun, Op]]:
    """A pad's test of its position, which nothing uses though it fails at one end."""
    for run in runs(
        analysis, lambda kernel: kernel.reductions and "aten.constant_pad_nd" in kernel.source_ops
    ):
        used: set[int] = set()
        for op in reversed(run.kernel.ops):
            if op.opcode != "and" or op.id in used:
                used.update(op.inputs)
        tests = [op for op in run.kernel.ops if op.opcode in _COMPARISONS]
        if all(op.id in used for op in tests):
            continue
        ends = [lane(run, point, lambda *_: None) for point in ({}, run.last_point)]
        position = {op.id: (op.variables, *(values[op.inputs[0]] for values in ends)) for op in tests}
        # A cat leaves its outermost tests unused too, but it uses others of the same position.
        heeded = {position[op.id] for op in tests if op.id in used}
        failing = (op for op in tests if op.variables and any(values[op.id] is False for values in ends))
        yield from [(run, op) for op in failing if position[op.id] not in heeded][:1]


def unused_indices(analysis: GraphAnalysis) -> Iterator[tuple[KernelRun, Access, int]]:
    """Indexed writes whose index is only checked. With its bound."""
    for run in runs(analysis, _may_lose_a_written_index):
        kernel, checked = run.kernel, checked_indices(run.kernel)
        used = {at for op in kernel.ops if op.opcode not in _COMPARISONS for at in op.inputs}
        unused = {index: bound for index, bound in checked.items() if index not in used}
        values = lane(run, {}) if unused else []
        if any(values[bound] == 1 for bound in unused.values()):
            continue  # the one index that is possible needs no place in an address
        for index, bound in unused.items():
            for store in kernel.stores:
                if isinstance(limit := values[bound], int) and _is_meant_for(run, kernel.ops[index], store):
                    yield run, store, limit


def _may_lose_a_written_index(kernel: Kernel) -> bool:
    """A read of a broadcast tensor rightly drops its index, so any gather must show one of its own."""
    gathers = any(map(_GATHERS.search, kernel.source_ops))
    is_explained = gathers and not any(load.indirect for load in kernel.loads)
    return any(map(_SCATTERS.search, kernel.source_ops)) and not is_explained


def _is_meant_for(run: KernelRun, index: Op, store: Access) -> bool:
    """Lanes with different indices store to one place, or there is one index and nothing else to take it."""
    kernel = run.kernel
    pointer = store.pointer or ""
    if pointer not in metadata(kernel).mutated_arguments or pointer.startswith("in_out"):
        return False
    if not index.variables:
        return not any(map(_GATHERS.search, kernel.source_ops))
    varying = (kernel.variables[name] for name in index.variables)
    apart = [variable for variable in varying if not variable.axis.startswith("r")]
    places, lanes = (distinct_points((*store.variables, *more), run.values) for more in ((), apart))
    return bool(places and lanes and lanes > places)


def checked_indices(kernel: Kernel) -> dict[int, int]:
    """For each value that an assertion keeps under a bound, the bound's operation."""
    pending, found = [at for op in kernel.ops if op.opcode == "device_assert" for at in op.inputs], {}
    while pending:
        op = kernel.ops[pending.pop()]
        if op.opcode in ("and", "or"):
            pending += op.inputs
        elif op.opcode == "lt":
            index = kernel.ops[op.inputs[0]]
            found[index.inputs[0] if index.opcode == "broadcast_to" else index.id] = op.inputs[1]
    return found
