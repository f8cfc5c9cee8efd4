"""Loads and stores that leave the buffer which the wrapper allocated for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.correctness.addresses import offset_at
from kernlint.analysis.correctness.lanes import Run, is_plain
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.traffic import launch_key, launch_values
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Buffer
from kernlint.model.kernel import Access


class Overrun(NamedTuple):
    run: Run
    access: Access
    buffer: Buffer
    reached: int  # elements
    held: int


def overruns(analysis: GraphAnalysis) -> Iterator[Overrun]:
    """The witness is the launch's last lane. An input is left out, since it may be a view of more."""
    graph = analysis.graph
    for kernel in filter(is_plain, graph.kernels):
        launches = {launch_key(kernel, each): each for each in analysis.launches_of(kernel).values()}
        for launch in launches.values():
            run = Run(kernel, launch, launch_values(kernel, launch))
            if not launch.conditional and all(map(run.length, kernel.size_hints)):
                yield from _of_run(analysis, run)


def _of_run(analysis: GraphAnalysis, run: Run) -> Iterator[Overrun]:
    buffers, last = analysis.graph.buffers, run.last_point
    for access in run.kernel.accesses:
        tensor, width = run.launch.tensors.get(access.pointer or ""), item_bytes(access.dtype)
        if access.guarded or not (tensor and width == item_bytes(tensor.dtype)) or tensor.offset is None:
            continue
        storage = buffers[buffers[tensor.buffer].storage]
        if storage.origin == "allocation" and storage.bytes and width:
            offset, held = offset_at(access, last, run.values), storage.bytes // width
            if offset is not None and tensor.offset + offset >= held:
                yield Overrun(run, access, buffers[tensor.buffer], tensor.offset + offset + 1, held)
