"""Loads and stores that leave the buffer which the wrapper allocated for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import grid_of, last_offset, offset_at
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.lanes import lane
from kernlint.analysis.launches import KernelRun, is_plain
from kernlint.analysis.traffic import launch_key
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Buffer, Call, Tensor
from kernlint.model.kernel import Access


class Overrun(NamedTuple):
    run: KernelRun
    access: Access
    buffer: Buffer
    reached: int  # elements
    held: int


class LongView(NamedTuple):
    call: Call
    buffer: Buffer
    reached: int
    held: int


def long_views(analysis: GraphAnalysis) -> Iterator[LongView]:
    """Views that a library gets, and that go past the end of their buffer."""
    for call in analysis.graph.calls:
        for tensor in () if call.conditional else call.reads:
            buffer, held, last = (
                analysis.graph.buffers[tensor.buffer],
                _held(analysis, tensor),
                last_offset(tensor),
            )
            if held and last and last >= held and not buffer.symbolic_shape:
                yield LongView(call, buffer, last + 1, held)


def overruns(analysis: GraphAnalysis) -> Iterator[Overrun]:
    graph = analysis.graph
    for kernel in filter(is_plain, graph.kernels):
        launches = {launch_key(kernel, each): each for each in analysis.launches_of(kernel).values()}
        for launch in launches.values():
            run = KernelRun(analysis, kernel, launch)
            if not launch.conditional and all(map(run.length, kernel.size_hints)):
                yield from _of_run(analysis, run)


def _held(analysis: GraphAnalysis, tensor: Tensor) -> int | None:
    """The elements of its storage. An input's are unknown, since it may be a view of more."""
    buffers, width = analysis.graph.buffers, item_bytes(tensor.dtype)
    storage = buffers[buffers[tensor.buffer].storage]
    return storage.bytes // width if storage.origin == "allocation" and storage.bytes and width else None


def _of_run(analysis: GraphAnalysis, run: KernelRun) -> Iterator[Overrun]:
    for access in run.kernel.accesses:
        tensor = run.launch.tensor(access)
        if not tensor or tensor.offset is None or item_bytes(access.dtype) != item_bytes(tensor.dtype):
            continue
        held = _held(analysis, tensor)
        if held and (offset := _beyond(run, access, held - tensor.offset)) is not None:
            yield Overrun(
                run, access, analysis.graph.buffers[tensor.buffer], tensor.offset + offset + 1, held
            )


def _beyond(run: KernelRun, access: Access, end: int) -> int | None:
    """The witness is the launch's last lane, or the one that comes to the first element too many."""
    last = None if access.guarded else offset_at(access, run.last_point, run.values)
    if last is not None and last >= end:
        return last
    grid = grid_of(access, run.values)
    point = grid.point_of(end) if grid else None
    if point is None:
        return None
    values, inputs = lane(run, point, lambda *_: None), run.kernel.ops[access.op].inputs
    mask = inputs[1:2] if access.kind == "load" else inputs[2:3]
    return end if values[inputs[0]] == end and all(values[at] for at in mask) else None
