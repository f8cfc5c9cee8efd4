"""Launches in which one block loads an element that another block overwrites."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernlint.analysis.addresses import Point, grid_of, offset_at
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.lanes import Number, lane, made_up, stored
from kernlint.analysis.launches import KernelRun, is_plain
from kernlint.analysis.traffic import launch_key
from kernlint.model.dtypes import is_float
from kernlint.model.expr import evaluate
from kernlint.model.graph import Launch, Tensor
from kernlint.model.kernel import Access, Kernel


class Race(NamedTuple):
    run: KernelRun
    load: Access
    store: Access
    element: int  # of the buffer


def races(analysis: GraphAnalysis) -> Iterator[Race]:
    for kernel in analysis.graph.kernels:
        seen = set()
        is_known = is_plain(kernel) or (kernel.kind == "foreach" and not kernel.opaque)
        for launch in analysis.launches_of(kernel).values() if is_known else ():
            if (shared := list(_on_one_buffer(kernel, launch))) and (
                key := launch_key(kernel, launch)
            ) not in seen:
                seen.add(key)
                run = KernelRun(analysis, kernel, launch)
                found = (_witness(analysis, run, *pair) for pair in shared)
                yield from itertools.islice(filter(None, found), 1)


def _on_one_buffer(kernel: Kernel, launch: Launch) -> Iterator[tuple[Access, Access]]:
    """Each load with each store of the same buffer, but for those of a lane's own element."""
    stores = defaultdict(list)
    for store in kernel.stores:
        if target := launch.tensor(store):
            stores[target.buffer].append((store, target))
    for load in kernel.loads:
        if source := launch.tensor(load):
            for store, target in stores[source.buffer]:
                if (source.offset, load.index) != (target.offset, store.index):
                    yield load, store


def largest_blocks(analysis: GraphAnalysis, kernel: Kernel) -> Mapping[str, int]:
    """By axis, reductions aside. Lanes that these keep apart are in different blocks under every config."""
    if kernel.kind == "foreach":
        return {"x": kernel.constants.get("XBLOCK", 4096)}
    configs = [figures.config.blocks for figures in analysis.configs(kernel)]
    axes = (axis for axis in kernel.size_hints if not axis.startswith("r"))
    return {axis: max((c.get(f"{axis.upper()}BLOCK", 1) for c in configs), default=4096) for axis in axes}


def _witness(analysis: GraphAnalysis, run: KernelRun, load: Access, store: Access) -> Race | None:
    """It tries some lanes of one access, and looks up the lane of the other that has the same element."""
    tried, sought = (store, load) if store.indirect else (load, store)
    start, other = (run.launch.tensors[access.pointer or ""] for access in (tried, sought))
    grid, blocks = grid_of(sought, run.values), largest_blocks(analysis, run.kernel)
    if grid is None or start.offset is None or other.offset is None or start.dtype != other.dtype:
        return None
    if tried.indirect and (run.kernel.kind == "foreach" or grid.size != start.elements):
        return None  # the indices may well keep clear of the part that the other goes through
    in_two_parts = (
        run.kernel.kind == "foreach" and len({run.kernel.ops[a.op].branch for a in (load, store)}) > 1
    )
    for point in _points_near_edges(_last_point(run, tried), blocks):
        offset = _offset(run, tried, point)
        match = None if offset is None else grid.point_of(offset + start.offset - other.offset)
        if offset is None or match is None:
            continue
        is_apart = any(point[axis] // size != match.get(axis, 0) // size for axis, size in blocks.items())
        reader, writer = (point, match) if tried is load else (match, point)
        if (is_apart or in_two_parts) and _has_effect(run, load, reader, store, writer):
            return Race(run, load, store, start.offset + offset)
    return None


def _offset(run: KernelRun, access: Access, point: Point) -> int | None:
    """Every index from the data is taken to be 0."""
    if not access.indirect:
        return offset_at(access, point, run.values)
    values = lane(run, point, lambda load, at: made_up(load, at) if is_float(load.dtype) else 0)
    offset = values[run.kernel.ops[access.op].inputs[0]]
    return offset if isinstance(offset, int) else None


def _has_effect(run: KernelRun, load: Access, reader: Point, store: Access, writer: Point) -> bool:
    if run.kernel.kind == "foreach":  # `lane` does not follow its parts
        return not (load.guarded or store.guarded)
    return _changes(run, store, writer, run.launch.tensors[store.pointer or ""]) and _matters(
        run, load, reader
    )


def _last_point(run: KernelRun, access: Access) -> Point:
    if run.kernel.kind != "foreach":
        return run.last_point
    along = (variable for variable in access.variables if variable.axis == "x")
    lengths = ((evaluate(v.divisor, run.values) or 1) * (evaluate(v.extent, run.values) or 1) for v in along)
    return {"x": max(lengths, default=1) - 1}


def _points_near_edges(last: Point, blocks: Mapping[str, int]) -> Iterator[Point]:
    choices = (
        sorted({at for at in (0, end, end // 2, end // 3, *_around(blocks.get(axis))) if at <= end})
        for axis, end in last.items()
    )
    return (dict(zip(last, point, strict=True)) for point in itertools.product(*choices))


def _around(block: int | None) -> tuple[int, ...]:
    return (block - 1, block, 2 * block - 1, 2 * block) if block else ()


def _changes(run: KernelRun, store: Access, point: Point, target: Tensor) -> bool:
    """A kernel that updates a slice stores the other elements as they were."""

    def data(access: Access, offset: int) -> Number:
        tensor = run.launch.tensor(access)
        is_same = tensor is not None and tensor.buffer == target.buffer
        return made_up(access, offset + ((tensor.offset or 0) if tensor and is_same else 5003))

    values = lane(run, point, data)
    offset, value, *mask = (values[at] for at in run.kernel.ops[store.op].inputs)
    return all(mask) and isinstance(offset, int) and value != data(store, offset)


def _matters(run: KernelRun, load: Access, point: Point) -> bool:
    """Whether what the lane stores depends on this load."""
    results = stored(run, lane(run, point))
    without = stored(
        run, lane(run, point, lambda access, at: None if access is load else made_up(access, at))
    )
    return results != without or (not load.guarded and any(None in each for each in results))
