"""Tables of indices that a kernel computes from positions alone, as for bilinear upsampling.

What is loaded from one rises evenly along it, so an access through it is as orderly as a direct one.
A table's slope is how far it rises from one element to the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kernlint.analysis.cost.indices import Slopes, follow
from kernlint.analysis.cost.work import lengths_of
from kernlint.analysis.dataflow import Dataflow
from kernlint.analysis.traffic import launch_values
from kernlint.model.dtypes import is_float
from kernlint.model.graph import Graph, Launch
from kernlint.model.kernel import Kernel


def index_tables(graph: Graph, dataflow: Dataflow) -> Iterator[tuple[int, float]]:
    """The buffer and the slope of each such table that the graph makes."""
    for launch in graph.launches:
        kernel = graph.kernel(launch.kernel)
        if kernel is None or kernel.kind != "pointwise" or kernel.opaque or kernel.loads:
            continue
        values = launch_values(kernel, launch)
        for store in kernel.stores:
            table = launch.tensor(store)
            if table is None or is_float(table.dtype) or len(dataflow.writers(table.buffer)) != 1:
                continue
            operands = kernel.ops[store.op].inputs[:2]
            found = follow(kernel, set(operands), lengths_of(kernel, values), values)
            address, value = (found[operand] for operand in operands)
            if len(address.components) == len(value.components) == 1 and not (address.picks or value.picks):
                (along,), (rise,) = address.components, value.components
                yield table.buffer, (rise.stride / rise.divisor) / (along.stride / along.divisor)


def slopes_read(tables: Mapping[int, float], kernel: Kernel, launch: Launch | None) -> Slopes:
    """By the operation of each load from one of `tables`."""
    if launch is None or not any(access.indirect for access in kernel.accesses):
        return {}
    loaded = {load.op: launch.tensor(load) for load in kernel.loads}
    return {
        op: tables[tensor.buffer] for op, tensor in loaded.items() if tensor and tables.get(tensor.buffer)
    }
