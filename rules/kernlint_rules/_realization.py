"""Why Inductor stored a value, as far as a kernel shows, and the thresholds that would stop it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernlint.model.graph import Launch
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import GraphAnalysis, Remedy

READS, _ACCUMULATED_READS, _OPS = (
    "realize_reads_threshold",
    "realize_acc_reads_threshold",
    "realize_opcount_threshold",
)
# Above this many operations Inductor stores a value whatever the settings say.
_OPS_ALWAYS_STORED = 100
_FREE = frozenset(("arg", "expand", "broadcast_to", "reshape"))


class StoredValue(NamedTuple):
    """What one store of a kernel writes."""

    pointers: frozenset[str]  # the parameters that it is computed from
    reads: int  # as Inductor counts them: a buffer once for each index, and the kernel's own reductions
    operations: int
    source_bytes: int
    is_elementwise: bool  # as against the result of a reduction, or a constant
    is_cast: bool  # of one loaded value, and nothing else


def stored_value(kernel: Kernel, launch: Launch, buffer: int) -> StoredValue | None:
    pointers = {name for name, tensor in launch.tensors.items() if tensor.buffer == buffer}
    stores = [store for store in kernel.stores if store.pointer in pointers]
    if kernel.opaque or not stores or any(store.kind == "atomic" for store in stores):
        return None
    store = kernel.ops[stores[0].op]
    loads = {load.op: load for load in kernel.loads}
    reductions = {reduction.op for reduction in kernel.reductions}
    seen: set[int] = set()
    pending = list(store.inputs[1:2])
    while pending:
        op = pending.pop()
        if op not in seen:
            seen.add(op)
            if op not in reductions and (op not in loads or loads[op].indirect):
                pending += kernel.ops[op].inputs[: 1 if op in loads else None]
    sources = [loads[op] for op in seen if op in loads]
    read = frozenset(load.pointer for load in sources if load.pointer)
    opcodes = [kernel.ops[op].opcode for op in seen if kernel.ops[op].opcode not in _FREE]
    reduces_away = bool(seen & reductions) and not any(v.axis.startswith("r") for v in stores[0].variables)
    return StoredValue(
        pointers=read,
        reads=len({(load.pointer, load.index) for load in sources}) + len(seen & reductions),
        operations=len(opcodes),
        source_bytes=sum(launch.tensors[name].bytes or 0 for name in read if name in launch.tensors),
        is_elementwise=bool(sources) and not reduces_away,
        is_cast=len(sources) == 1 and set(opcodes) <= {"load", "cast"},
    )


def _in_force(analysis: GraphAnalysis, name: str) -> int:
    stated = analysis.graph.run.settings.get(name) if analysis.graph.run else None
    return stated if isinstance(stated, int) else int(knobs.default(name, analysis.release))


def threshold_offer(analysis: GraphAnalysis, values: Sequence[StoredValue]) -> Remedy | str:
    """Settings under which these values would be recomputed, or why there are none."""
    reads, operations = max(value.reads for value in values), max(value.operations for value in values)
    if operations > _OPS_ALWAYS_STORED:
        return f"{READS}: a value of over {_OPS_ALWAYS_STORED} operations is always stored"
    if reads <= _in_force(analysis, READS) and operations <= _in_force(analysis, _OPS):
        return f"{READS}: this value is within the thresholds, so something else made Inductor store it"
    # Once this value is inlined, its users read all that it does and more, and would be stored in its place.
    enough = reads + 1 if reads < _in_force(analysis, _ACCUMULATED_READS) else 2 * reads
    return _raise_to(analysis, enough, operations, "so that the value is recomputed instead of stored")


def higher_threshold_offer(analysis: GraphAnalysis, values: Sequence[StoredValue]) -> Remedy | str | None:
    """For a value that goes on to other kernels, where its users may be stored in its place."""
    reads, operations = max(value.reads for value in values), max(value.operations for value in values)
    if reads >= _in_force(analysis, _ACCUMULATED_READS):
        return None  # the first offer is doubled already
    return _raise_to(analysis, 2 * (reads + 1), operations, "if a later value is then stored in its place")


def _raise_to(analysis: GraphAnalysis, reads: int, operations: int, effect: str) -> Remedy | str:
    options = {name: reads for name in (READS, _ACCUMULATED_READS) if reads > _in_force(analysis, name)}
    if operations > _in_force(analysis, _OPS):
        options[_OPS] = _OPS_ALWAYS_STORED
    settings = " and ".join(f"{name}={value}" for name, value in options.items())
    return knobs.offer(options, f"{settings}, {effect}", analysis.release)
