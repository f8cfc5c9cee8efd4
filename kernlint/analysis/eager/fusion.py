"""Eager operators that one kernel could do together, and what that would save."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.eager.flow import EagerFlow, EagerValue
from kernlint.analysis.grouping import connected
from kernlint.analysis.operator_families import family_of
from kernlint.analysis.patterns.calls import is_aten, is_sized_by_data
from kernlint.analysis.step.drops import drop_without_blocks
from kernlint.analysis.step.stalls import is_transfer
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.model.finding import MATERIAL_BYTES, Cost

# What Inductor generates code for, by the cost model's families. A reduction may read its input twice.
_ELEMENTWISE = ("pointwise", "function", "copy", "fill", "random", "concatenation", "rearrangement", "gather")
_REDUCING = ("reduction", "scan", "softmax", "softmax backward", "norm", "norm backward", "batch norm")
_OVER_LISTS = ("foreach", "foreach reduction")
_OPERATIONS_A_CYCLE = 64  # of an SM, on integers and comparisons
# The host's time is known to about a factor of two, so it counts only with such a margin, and many launches.
_HOST_BOUND = 2
_MANY_LAUNCHES = 24


@dataclass(eq=False)
class Fusion:
    """Operators in a row, of which each passes a tensor to another."""

    flow: EagerFlow
    work: list[StepWork]

    @cached_property
    def values(self) -> list[EagerValue]:
        return [value for work in self.work for value in self.flow.writes[work]]

    @cached_property
    def inputs(self) -> dict[EagerValue, int]:
        """With the bytes that are read of each."""
        sizes, own = self.flow.sizes, set(self.values)
        read: dict[EagerValue, int] = {}
        for work in self.work:
            for value in set(self.flow.reads[work]) - own:
                most = sizes.get(value.block, value.tensor.bytes or 0)
                read[value] = min(read.get(value, 0) + value.readers[work], most)
        return read

    @cached_property
    def results(self) -> list[EagerValue]:
        """Those that must still be stored."""
        own = set(self.work)
        return [v for v in self.values if v.is_state or not v.readers or not own.issuperset(v.readers)]

    @cached_property
    def recomputed(self) -> list[EagerValue]:
        """Results that only their gradients read, if the inputs that they come from are less to keep."""
        own = set(self.work)

        def is_saved(value: EagerValue) -> bool:
            later = [reader for reader in value.readers if reader not in own]
            return bool(later) and all(reader.phase == "backward" and can_fuse(reader) for reader in later)

        saved = [
            v for v in self.results if self.work[0].phase == "forward" and not v.is_state and is_saved(v)
        ]
        return saved if _bytes(saved) > sum(self.inputs.values()) else []

    @property
    def us(self) -> float:
        return sum(work.us for work in self.work)

    def compiled_us(self, cost: CostModel, recomputed: Collection[EagerValue] = ()) -> float:
        """It pays for the second read of its inputs, so a gradient's reads of `recomputed` are free."""
        passes = 1 + any(family_of(work.call) in _REDUCING for work in self.work[:-1] if work.call)
        read = sum(size for value, size in self.inputs.items() if value not in recomputed)
        moved = (passes + bool(self.recomputed)) * read + _bytes(self.results) - _bytes(self.recomputed)
        operations = sum(value.tensor.elements or 0 for value in self.values)
        arithmetic = operations / (_OPERATIONS_A_CYCLE * cost.machine.sms * cost.machine.cycles)
        return min(max(cost.pass_over(moved), arithmetic), self.us)

    def freed(self) -> Iterator[tuple[range, int]]:
        """The events during which less memory would be held, and how much less."""
        flow, kept = self.flow, {value.block for value in self.results if value not in self.recomputed}
        for block in (flow.lives.keys() & {value.block for value in self.values}) - kept:
            yield flow.lives[block], flow.sizes[block]
        end = max((flow.lives[v.block].stop for v in self.recomputed if v.block in flow.lives), default=0)
        for block in flow.lives.keys() & {value.block for value in self.inputs}:
            yield range(flow.lives[block].stop, end), -flow.sizes[block]


def can_fuse(work: StepWork) -> bool:
    call = work.call
    if call is None or not (is_aten(call) and work.times[0].is_known) or is_sized_by_data(call):
        return False
    if is_transfer(work) or work.on_side_stream:
        return False
    family = family_of(call)
    return (
        family in _ELEMENTWISE or family in _REDUCING or (family in _OVER_LISTS and work.phase == "optimizer")
    )


def fusions(flow: EagerFlow, work: Iterable[StepWork], is_wanted: Callable[[StepWork], bool]) -> list[Fusion]:
    """Any other work ends a fusion, and so does the end of a phase."""

    def links(one: StepWork) -> Iterator[Hashable]:
        yield one
        yield from (value.writer for value in flow.reads[one] if value.writer in members)

    found = []
    for phase, run in groupby(work, lambda one: is_wanted(one) and can_fuse(one) and one.phase):
        members = dict.fromkeys(run if phase else ())
        found += [Fusion(flow, group) for group in connected(members, links)]
    return found


def saving(step: WholeStep, found: Sequence[Fusion], gpu_us: float, host_us: float) -> Cost:
    """What a step gains from so much less work, and without what these fusions would not store."""
    time = gpu_us
    if step.host_us >= _HOST_BOUND * step.gpu_us:
        are_many = host_us >= _MANY_LAUNCHES * step.cost.constants.host.launch_us
        time = step.wall_saving(host_us if are_many else 0, gpu_us)
    changes = [(fusion.flow.round, *change) for fusion in found for change in fusion.freed() if change[0]]
    is_large = sum(size for *_, size in changes) >= MATERIAL_BYTES
    return Cost(max(time, 0), drop_without_blocks(step, changes) if is_large else None)


def _bytes(values: Iterable[EagerValue]) -> int:
    return sum(value.tensor.bytes or 0 for value in values)
