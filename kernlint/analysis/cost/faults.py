"""Finds the faults inside a kernel that have names, and edits each away so that the model can price it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from kernlint.analysis.cost.access import SECTOR_BYTES, VECTOR_BYTES, points, touched
from kernlint.analysis.cost.instructions import COSTLY, mix_of
from kernlint.analysis.cost.work import KernelWork, Stream, work_of
from kernlint.analysis.traffic import distinct_points
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Kernel, Op


def stream_bytes(stream: Stream, work: KernelWork) -> int:
    """What one of its accesses uses of its tensor."""
    pattern = stream.pattern
    return round(min(points(pattern.all_components, work.lengths), pattern.elements) * pattern.width)


def sector_waste(stream: Stream, box: Mapping[str, int]) -> float:
    """The bytes that a box of the grid fetches for each that it uses."""
    pattern = stream.pattern
    fetched = SECTOR_BYTES * touched(pattern, tuple(box.items()), SECTOR_BYTES)
    neighbours = {
        start for start in stream.starts if 0 <= (start - min(stream.starts)) * pattern.width < SECTOR_BYTES
    }
    return max(fetched / (points(pattern.all_components, box) * pattern.width * len(neighbours)), 1)


def is_narrowed(stream: Stream) -> bool:
    """Whether symbolic sizes alone keep it from moving whole vectors."""
    return stream.vector < stream.pattern.vector(stream.starts[0])


def is_odd(stream: Stream) -> bool:
    """Whether its rows are of a length that even a static kernel could not move in whole vectors."""
    pattern = stream.pattern
    return pattern.inner is not None and pattern.vector(stream.starts[0]) < VECTOR_BYTES // pattern.width


def with_static_sizes(work: KernelWork) -> KernelWork:
    """With each symbolic size as a constant of 32 bits."""
    ops = tuple(
        op._replace(opcode="const", value=work.values.get(op.value), dtype="int32")
        if op.opcode == "arg" and op.dtype == "int64"
        else op._replace(dtype="int32")
        if op.dtype == "int64"
        else op
        for op in work.kernel.ops
    )
    launch = work.launch and replace(work.launch, symbolic={})
    return work_of(replace(work.kernel, ops=ops), launch, work.slopes) or work


def in_float32(work: KernelWork) -> KernelWork:
    def narrowed(op: Op) -> Op:
        return op._replace(dtype="float32") if op.dtype == "float64" else op

    ops = tuple(map(narrowed, work.kernel.ops))
    return work.with_mixes(lambda op, _: mix_of(ops, ops[op.id]))


def thinned(work: KernelWork, repeats: Mapping[int, float]) -> KernelWork:
    """With these operations, by id, evaluated so many times less often."""
    return work.with_mixes(lambda op, mix: mix.times(1 / repeats[op.id]) if op.id in repeats else mix)


def repeats_of(op: Op, work: KernelWork) -> int:
    """How often each value of `op` is computed: once for each index of the axes that it varies along."""
    variables = [work.kernel.variables[name] for name in op.variables]
    needed = distinct_points(variables, work.values)
    computed = math.prod(work.lengths.get(axis, 1) for axis in {v.axis for v in variables})
    return computed // needed if needed else 1


def repeated_functions(work: KernelWork, least: int) -> dict[Op, int]:
    """The costly functions whose inputs ignore a part of the kernel's index, with their repeats."""
    costly = (op for op in work.kernel.ops if op.opcode in COSTLY and op.variables)
    return {op: repeats for op in costly if (repeats := repeats_of(op, work)) >= least}


def aten_name(function: str) -> str:
    """The op that Inductor turns into a call of this Triton function."""
    return function.removesuffix("_rn").removesuffix("_binary_search")


def branches_of(kernel: Kernel) -> dict[tuple[int | None, int], list[Op]]:
    """The float arithmetic that depends on the loads of one branch of a cat alone, by loop and condition."""
    branch_of: dict[int, tuple[int | None, int] | None] = {
        load.op: (load.loop, _condition(kernel, kernel.ops[load.op].inputs[1]))
        for load in kernel.loads
        if load.guarded
    }
    branches: dict[tuple[int | None, int], list[Op]] = {branch: [] for branch in branch_of.values() if branch}
    for op in kernel.ops:
        sources = {branch_of[source] for source in op.inputs if source in branch_of}
        if sources and op.id not in branch_of:
            branch = branch_of[op.id] = sources.pop() if len(sources) == 1 else None
            if branch and is_float(op.dtype) and op.opcode not in ("cast", "where"):
                branches[branch].append(op)
    return branches


def _condition(kernel: Kernel, mask: int) -> int:
    """The latest comparison in a mask: each load of a branch joins it to the block's bounds anew."""
    op = kernel.ops[mask]
    return max(_condition(kernel, source) for source in op.inputs) if op.opcode == "and" else mask
