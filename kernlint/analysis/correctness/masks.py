"""Kernels that lack a mask, or an index, on which their result depends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.correctness.lanes import Number, Run, lane, made_up, runs
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.traffic import distinct_points
from kernlint.inductor.metadata import metadata
from kernlint.inductor.mix_order import unmasked_sums
from kernlint.model.kernel import Access, Kernel, Op

_COMPARISONS = ("lt", "le", "gt", "ge")


class Surplus(NamedTuple):
    """Lanes past the last row that are added to a sum."""

    run: Run
    op: Op
    rows: int
    block: int
    each: float  # what one of them adds, for made-up weights
    is_sure: bool  # if not, these sizes and this config are right, and others are not


def past_the_end(run: Run, op: int) -> Number:
    """The value of `op` in a lane past the last row, whose loads give zeros."""

    def data(access: Access, offset: int) -> Number:
        return 0 if any(variable.axis == "x" for variable in access.variables) else made_up(access, offset)

    return lane(run, {"x": run.length("x") or 0}, data)[op]


def surplus_rows(analysis: GraphAnalysis) -> Iterator[Surplus]:
    for run in runs(analysis, unmasked_sums):
        yield from _surplus(analysis, run, [(op, op.inputs[0]) for op in unmasked_sums(run.kernel)])


def surplus_atomics(analysis: GraphAnalysis) -> Iterator[Surplus]:
    for run in runs(analysis, _unmasked_atomics):
        yield from _surplus(analysis, run, [(op, op.inputs[1]) for op in _unmasked_atomics(run.kernel)])


def _unmasked_atomics(kernel: Kernel) -> list[Op]:
    atomics = (kernel.ops[access.op] for access in kernel.accesses if access.kind == "atomic")
    is_flat = kernel.kind == "pointwise" and list(kernel.size_hints) == ["x"]
    return [op for op in atomics if is_flat and op.opcode == "atomic_add" and len(op.inputs) == 2]


def _surplus(analysis: GraphAnalysis, run: Run, sums: list[tuple[Op, int]]) -> Iterator[Surplus]:
    rows, every = run.length("x"), analysis.configs(run.kernel)
    chosen = [figures for figures in every if figures.chosen]
    block = max((figures.config.blocks.get("XBLOCK", 1) for figures in chosen or every), default=1)
    if not rows:
        return
    may_grow = metadata(run.kernel).coordinate_descent and not chosen and rows % (2 * block)
    if rows % block or may_grow or (block > 1 and "xnumel" in run.launch.symbolic):
        added = ((op, past_the_end(run, value)) for op, value in sums)
        yield from (Surplus(run, op, rows, block, each, bool(rows % block)) for op, each in added if each)


def unused_pad_conditions(analysis: GraphAnalysis) -> Iterator[tuple[Run, Op]]:
    """A pad's test of its position, which nothing uses though it fails at one end."""
    for run in runs(
        analysis, lambda kernel: kernel.reductions and "aten.constant_pad_nd" in kernel.source_ops
    ):
        used = {at for op in run.kernel.ops for at in op.inputs}
        unused = [op for op in run.kernel.ops if op.opcode in _COMPARISONS and op.id not in used]
        ends = [lane(run, point, lambda *_: None) for point in ({}, run.last_point)] if unused else []
        yield from ((run, op) for op in unused if {values[op.id] for values in ends} == {True, False})


def unused_indices(analysis: GraphAnalysis) -> Iterator[tuple[Run, Access, int]]:
    """Stores that many lanes make to one place, beside an index that is only checked. With its bound."""
    for run in runs(analysis, lambda kernel: kernel.kind == "pointwise" and checked_indices(kernel)):
        kernel, checked = run.kernel, checked_indices(run.kernel)
        used = {at for op in kernel.ops if op.opcode not in _COMPARISONS for at in op.inputs}
        unused = {index: bound for index, bound in checked.items() if index not in used}
        values = lane(run, {}) if unused else []
        if any(values[bound] == 1 for bound in unused.values()):
            continue  # the one index that is possible needs no place in an address
        for index, bound in unused.items():
            varying = [kernel.variables[name] for name in kernel.ops[index].variables]
            for store in kernel.stores:
                places = distinct_points(store.variables, run.values)
                lanes = distinct_points((*store.variables, *varying), run.values)
                if places and lanes and lanes > places and isinstance(limit := values[bound], int):
                    yield run, store, limit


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
