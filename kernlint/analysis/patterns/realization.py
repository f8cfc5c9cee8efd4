"""Values that Inductor stored ("realized") between kernels, and what they take to compute."""

from typing import NamedTuple

from kernlint.analysis.patterns.flow import Value, Work
from kernlint.analysis.patterns.ops import RESHAPES
from kernlint.analysis.traffic import distinct_points, launch_values
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor, total_bytes

_STENCIL = 3  # reads of each element; a rotary embedding has two


class Temporary(NamedTuple):
    """An elementwise value that one kernel stores, and that the graph only reads again."""

    value: Value
    writer: Work
    readers: list[Work]  # of the value, and of those that it becomes in place
    sources: list[Tensor]
    reads: int  # as Inductor counts them: a buffer once for each index, and the kernel's own reductions
    operations: int
    is_cast: bool  # of one loaded value, and nothing else

    def at(self) -> Occurrence:
        return self.value.at()

    @property
    def size(self) -> int:
        """Without padding."""
        buffer = self.value.buffer
        return Tensor(buffer.id, buffer.dtype, buffer.shape, buffer.strides).bytes or 0

    def bytes_saved(self, goes: bool) -> int:
        """If it goes, at the price of reading its sources again; or else if it is stored at half the size."""
        rereads = sum(reader is not self.writer for reader in self.readers)  # its own may hit the cache
        traffic = self.size * (1 + rereads)
        return max(traffic - total_bytes(self.sources) * rereads, 0) if goes else traffic // 2


def fp32_temporary(value: Value) -> Temporary | None:
    """One with a half-precision tensor of about its size behind it or after it."""
    found = _temporary(value) if value.buffer.dtype == "float32" else None
    if found is None:
        return None
    around = (*found.sources, *(tensor for reader in found.readers for tensor in reader.writes))
    is_among_halves = any(t.dtype in HALF_PRECISION and (t.elements or 0) * 8 >= found.size for t in around)
    return found if is_among_halves else None


def _temporary(value: Value) -> Temporary | None:
    if not value.is_allocated or len(value.writers) != 1 or value.updated_from:
        return None
    chain = set(value.chain)
    readers = sorted({reader for link in chain for reader in link.readers}, key=lambda work: work.index)
    if not readers or not value.stores or any(link.is_output for link in chain):
        return None
    if any(s.access.kind == "atomic" for s in value.stores) or any(_adds_into(w, chain) for w in readers):
        return None
    if any(_reads_shifted(reader, value) for reader in readers):
        return None
    store, kernel = value.stores[0], value.stores[0].kernel
    ends = {load.op for load in kernel.loads if not load.indirect} | {r.op for r in kernel.reductions}
    behind = store.behind(lambda op: () if op.id in ends else op.inputs[: 1 if op.opcode == "load" else None])
    read, opcodes = behind.loads, [op.opcode for op in behind.ops if op.opcode not in ("arg", *RESHAPES)]
    reductions = sum(kernel.ops[reduction.op] in behind.ops for reduction in kernel.reductions)
    if not read or (reductions and not any(v.axis.startswith("r") for v in store.access.variables)):
        return None  # a constant, or the result of a reduction
    return Temporary(
        value,
        store.work,
        readers,
        list(filter(None, map(store.launch.tensors.get, {load.pointer or "" for load in read}))),
        reads=len({(load.pointer, load.index) for load in read}) + reductions,
        operations=len(opcodes),
        is_cast=len(read) == 1 and set(opcodes) <= {"load", "cast"},
    )


def _reads_shifted(work: Work, value: Value) -> bool:
    """Whether it reads each element several times, as a stencil does. Recomputing would multiply work."""
    if not (work.kernel and work.launch):
        return False
    names = {name for name, tensor in work.launch.tensors.items() if tensor.buffer == value.id}
    sizes = launch_values(work.kernel, work.launch)
    loads = {load.index: load for load in work.kernel.loads if load.pointer in names}
    points = sum(distinct_points(load.variables, sizes) or 0 for load in loads.values())
    return points >= _STENCIL * value.elements > 0


def _adds_into(work: Work, chain: set[Value]) -> bool:
    """Whether it changes only part of the buffer, as a scatter does. Then that is no mere copy."""
    changed = [store.value for store in work.stores if store.is_scatter] if work.stores else work.outputs
    return not chain.isdisjoint(changed)
