"""Launches in which one block loads an element that another block overwrites."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernlint.analysis.correctness.addresses import grid_of, offset_at
from kernlint.analysis.correctness.lanes import Number, Point, Run, is_plain, lane, made_up, stored
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.traffic import launch_key, launch_values
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access, Kernel


class Race(NamedTuple):
    run: Run
    load: Access
    store: Access
    element: int  # of the buffer


def races(analysis: GraphAnalysis) -> Iterator[Race]:
    for kernel in analysis.graph.kernels:
        seen = set()
        for launch in analysis.launches_of(kernel).values():
            tensors = launch.tensors
            shared = [
                (load, store)
                for store in kernel.stores
                if store.kind == "store" and (target := tensors.get(store.pointer or ""))
                for load in kernel.accesses
                if load.kind == "load" and (source := tensors.get(load.pointer or ""))
                if source.buffer == target.buffer
                and (source.offset, load.index) != (target.offset, store.index)
            ]
            if shared and is_plain(kernel) and (key := launch_key(kernel, launch)) not in seen:
                seen.add(key)
                run = Run(kernel, launch, launch_values(kernel, launch))
                found = (_witness(run, *pair, largest_blocks(analysis, kernel)) for pair in shared)
                yield from itertools.islice(filter(None, found), 1)


def largest_blocks(analysis: GraphAnalysis, kernel: Kernel) -> Mapping[str, int]:
    """By axis, reductions aside. Lanes that these keep apart are in different blocks under every config."""
    configs = [figures.config.blocks for figures in analysis.configs(kernel)]
    axes = (axis for axis in kernel.size_hints if not axis.startswith("r"))
    return {axis: max((c.get(f"{axis.upper()}BLOCK", 1) for c in configs), default=4096) for axis in axes}


def _witness(run: Run, load: Access, store: Access, blocks: Mapping[str, int]) -> Race | None:
    source, target = (run.launch.tensors[access.pointer or ""] for access in (load, store))
    grid = grid_of(store, run.values)
    if grid is None or source.offset is None or target.offset is None or source.dtype != target.dtype:
        return None
    shift = source.offset - target.offset
    for reader in _points_near_edges(run, blocks):
        offset = offset_at(load, reader, run.values)
        writer = None if offset is None else grid.point_of(offset + shift, run.values)
        if offset is None or writer is None:
            continue
        is_apart = any(reader[axis] // size != writer.get(axis, 0) // size for axis, size in blocks.items())
        if is_apart and _changes(run, store, writer, target) and _matters(run, load, reader):
            return Race(run, load, store, source.offset + offset)
    return None


def _points_near_edges(run: Run, blocks: Mapping[str, int]) -> Iterator[Point]:
    last = run.last_point
    choices = (
        sorted({at for at in (0, end, end // 2, end // 3, *_around(blocks.get(axis))) if at <= end})
        for axis, end in last.items()
    )
    return (dict(zip(last, point, strict=True)) for point in itertools.product(*choices))


def _around(block: int | None) -> tuple[int, ...]:
    return (block - 1, block, 2 * block - 1, 2 * block) if block else ()


def _changes(run: Run, store: Access, point: Point, target: Tensor) -> bool:
    """A kernel that updates a slice stores the other elements as they were."""

    def data(access: Access, offset: int) -> Number:
        tensor = run.launch.tensors.get(access.pointer or "")
        is_same = tensor is not None and tensor.buffer == target.buffer
        return made_up(access, offset + ((tensor.offset or 0) if tensor and is_same else 5003))

    values = lane(run, point, data)
    offset, value, *mask = (values[at] for at in run.kernel.ops[store.op].inputs)
    return all(mask) and isinstance(offset, int) and value != data(store, offset)


def _matters(run: Run, load: Access, point: Point) -> bool:
    """Whether what the lane stores depends on this load."""
    results = stored(run, lane(run, point))
    without = stored(
        run, lane(run, point, lambda access, at: None if access is load else made_up(access, at))
    )
    return results != without or (not load.guarded and any(None in each for each in results))
