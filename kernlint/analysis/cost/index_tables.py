"""Tables of indices that a kernel computes from positions alone, as for bilinear upsampling.

What is loaded from one rises evenly along it, so an access through it is as orderly as a direct one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernlint.analysis.cost.indices import follow
from kernlint.analysis.cost.work import lengths_of
from kernlint.analysis.traffic import launch_values
from kernlint.model.dtypes import is_float
from kernlint.model.graph import Launch
from kernlint.model.kernel import Kernel

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis


def slopes_read(analysis: GraphAnalysis, kernel: Kernel, launch: Launch | None) -> dict[int, float]:
    """By the operation of each load from such a table: how far it rises from one element to the next."""
    if launch is None or not any(access.indirect for access in kernel.accesses):
        return {}
    tables = {load.op: launch.tensors.get(load.pointer or "") for load in kernel.loads}
    slopes = {op: _slope(analysis, t.buffer) for op, t in tables.items() if t and not is_float(t.dtype)}
    return {op: slope for op, slope in slopes.items() if slope}


def _slope(analysis: GraphAnalysis, buffer: int) -> float | None:
    if analysis.forward and buffer in analysis.saved:
        return _slope(analysis.forward, analysis.saved[buffer].buffer)
    writers = [analysis.graph.actions[index] for index in analysis.dataflow.writers(buffer)]
    if len(writers) != 1 or not isinstance(launch := writers[0], Launch):
        return None
    kernel = analysis.graph.kernel(launch.kernel)
    if kernel is None or kernel.kind != "pointwise" or kernel.opaque or kernel.loads:
        return None
    values = launch_values(kernel, launch)
    for store in kernel.stores:
        if (target := launch.tensors.get(store.pointer or "")) and target.buffer == buffer:
            operands = kernel.ops[store.op].inputs[:2]
            found = follow(kernel, set(operands), lengths_of(kernel, values), values)
            address, value = (found[operand] for operand in operands)
            if len(address.components) == len(value.components) == 1 and not (address.picks or value.picks):
                (along,), (rise,) = address.components, value.components
                return (rise.stride / rise.divisor) / (along.stride / along.divisor)
    return None
