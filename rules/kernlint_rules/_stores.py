"""What a launch stores into a buffer, and what that value is made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernlint.analysis.memory import live_bytes
from kernlint.model.graph import Launch, Tensor
from kernlint.model.kernel import Access, Kernel
from kernlint.rule import GraphAnalysis

PASSES_THROUGH = frozenset(("load", "cast", "broadcast_to", "expand", "reshape"))


class Store(NamedTuple):
    """One store of a generated kernel, as one launch performs it."""

    step: int
    kernel: Kernel
    launch: Launch
    access: Access
    target: Tensor

    def value_ops(self, addresses: bool = False) -> set[int]:
        """The operations behind the stored value. With `addresses`, also those that say where to load."""
        ops = self.kernel.ops
        seen: set[int] = set()
        pending = list(ops[self.access.op].inputs[1:2])
        while pending:
            op = pending.pop()
            if op not in seen:
                seen.add(op)
                if addresses or ops[op].opcode != "load":
                    pending += ops[op].inputs
        return seen

    def loads(self, addresses: bool = False) -> list[Access]:
        behind = self.value_ops(addresses)
        return [load for load in self.kernel.loads if load.op in behind]

    def tensor(self, access: Access) -> Tensor | None:
        return self.launch.tensors.get(access.pointer or "")

    def sources(self) -> list[Tensor]:
        return [tensor for tensor in map(self.tensor, self.loads()) if tensor]

    @property
    def is_scatter(self) -> bool:
        return self.access.indirect or self.access.kind == "atomic"

    def copied(self) -> Access | None:
        """The load that it stores as it is, or after a cast."""
        if self.is_scatter or any(
            self.kernel.ops[op].opcode not in PASSES_THROUGH for op in self.value_ops()
        ):
            return None
        loads = self.loads()
        return loads[0] if len(loads) == 1 and not (loads[0].indirect or loads[0].guarded) else None


def stores_at(analysis: GraphAnalysis, step: int, buffer: int | None = None) -> Iterator[Store]:
    """Nothing for a library call, a hand-written kernel, or a kernel whose body is not wholly known."""
    launch, kernel = analysis.graph.steps[step], analysis.kernel_at(step)
    if (
        kernel
        and isinstance(launch, Launch)
        and not kernel.opaque
        and kernel.kind not in ("user", "template")
    ):
        for access in kernel.stores:
            target = launch.tensors.get(access.pointer or "")
            if target and buffer in (None, target.buffer):
                yield Store(step, kernel, launch, access, target)


def only_store(analysis: GraphAnalysis, buffer: int) -> Store | None:
    """The store that fills a buffer of the graph's own, if nothing else writes to it."""
    writers = analysis.dataflow.writers(buffer)
    if len(writers) != 1 or is_given(analysis, buffer):
        return None
    stores = list(stores_at(analysis, writers[0], buffer))
    return stores[0] if len(stores) == 1 else None


def is_given(analysis: GraphAnalysis, buffer: int) -> bool:
    """Whether it was there before the graph ran."""
    return analysis.graph.buffers[buffer].origin in ("input", "constant")


def is_generated(analysis: GraphAnalysis, step: int) -> bool:
    """Whether a step is a kernel that Inductor could fuse more work into."""
    kernel = analysis.kernel_at(step)
    return kernel is not None and kernel.kind not in ("user", "template", "foreach")


def share_of_time(analysis: GraphAnalysis, step: int, moved: float) -> float:
    """The part of a step's time that goes to `moved` of its bytes."""
    time = analysis.times.get(step)
    if time is None or not time.bytes_moved:
        return analysis.rates.time_for_bytes(moved)
    return time.us * min(moved / time.bytes_moved, 1)


def drop_without(analysis: GraphAnalysis, buffers: Iterable[int]) -> int | None:
    return analysis.peak_drop(dict.fromkeys(buffers, 0))


def drop_if_read_in_place(analysis: GraphAnalysis, copies: Sequence[Store]) -> int | None:
    """How far the peak would fall without these copies. Each one's source then lives as long as it did."""
    memory = analysis.memory
    if memory is None or memory.peak_bytes is None:
        return None
    if any(copy.target.buffer in analysis.dataflow.outputs for copy in copies):
        # Backward would be handed the sources instead.
        kept = {
            copy.target.buffer: sum(t.bytes or 0 for t in copy.sources() if not is_given(analysis, t.buffer))
            for copy in copies
        }
        return max(analysis.peak_drop(kept) or 0, 0)
    lives = {life.buffer: life for life in memory.lifetimes}
    for copy in copies:
        if gone := lives.pop(copy.target.buffer, None):
            for source in (lives[tensor.buffer] for tensor in copy.sources() if tensor.buffer in lives):
                lives[source.buffer] = source._replace(stop=max(source.stop, gone.stop))
    peak = max(live_bytes(list(lives.values()), len(memory.live)))
    return analysis.step_drop(max(memory.peak_bytes - peak, 0))
