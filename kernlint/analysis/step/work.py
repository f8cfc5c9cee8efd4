"""The graph calls and eager operators of a step, each with what it costs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.sizes import GraphSizes
from kernlint.analysis.timing import ActionTime
from kernlint.model.graph import Call, Tensor, tensors_in
from kernlint.model.observed import Called, CallSite, Entered, ObservedStep, Operand, Operator, Ran
from kernlint.model.source import Location

OPTIMIZER = "(optimizer)"  # stands where a module's name would
_NOWHERE = CallSite(None, None, None, False)


@dataclass(frozen=True, slots=True, eq=False)
class StepWork:
    """One eager operator, or one call of a compiled graph."""

    phase: str
    times: tuple[ActionTime, ...]  # of the operator, or of each launch and library call of the graph
    host_us: float
    analysis: GraphAnalysis | None = None  # of the graph, if it was read
    call: Call | None = None  # the operator, in the form that a wrapper's library calls have
    in_background: bool = False
    on_side_stream: bool = False
    sized: GraphAnalysis | None = None  # the graph, as read at the sizes that are nearest to this call's
    full_times: tuple[ActionTime, ...] | None = None  # where `times` has only what is exposed of collectives
    # These two only where a capture watched it.
    event: Ran | Called | None = None
    place: CallSite = _NOWHERE

    @property
    def us(self) -> float:
        """On the GPU, without what has no known time, and without communication that computing hides."""
        return sum(time.us for time in self.times if time.is_known)

    @property
    def relative_size(self) -> float:
        """Of a graph's call: its time against that at the sizes which the graph's findings are for."""
        times = self.full_times or self.times
        if self.analysis is None or times is self.analysis.every_time or not self.analysis.time_us:
            return 1
        return sum(time.us for time in times) / self.analysis.time_us

    @property
    def bytes_moved(self) -> int | None:
        sizes = [time.bytes_moved for time in self.times]
        return None if None in sizes else sum(filter(None, sizes))

    @property
    def flops(self) -> int | None:
        """Of its matmuls, attention and convolutions, as far as their shapes are known."""
        return sum(time.flops or 0 for time in self.times) or None

    def module(self, at_compile: str | None) -> str | None:
        """Where a part of the graph is in this call: one block's graph may serve every layer."""
        run = self.analysis.graph.run if self.analysis else None
        first, now = run.module if run else None, self.place.module
        if at_compile and first and now and f"{at_compile}.".startswith(f"{first}."):
            return now + at_compile[len(first) :]
        return at_compile or now


def count_of(frequencies: Iterable[float]) -> float:
    """Their sum, without the rounding that would make 3 calls 2.9999999999."""
    total = round(sum(frequencies), 9)
    return int(total) if total == int(total) else total


def graph_work(analysis: GraphAnalysis | None, phase: str) -> StepWork:
    """A graph that could not be read counts as one call of unknown time."""
    if analysis is None:
        return StepWork(phase, (ActionTime(None, None, kind="other"),), 0)
    return StepWork(phase, analysis.every_time, analysis.host_us, analysis, sized=analysis)


class Pricing:
    """Prices the steps of one process, which share most of their operators."""

    def __init__(self, graphs: Mapping[str, GraphAnalysis], cost: CostModel, location: Location) -> None:
        """`graphs` is by their keys in the capture."""
        self.sizes = {analysis: GraphSizes(analysis) for analysis in graphs.values()}
        self._graphs, self._cost, self._location = graphs, cost, location
        self._operators: dict[Operator, tuple[Call, tuple[ActionTime], float]] = {}

    def work(self, step: ObservedStep) -> dict[int, StepWork]:
        """By the index of its event."""
        priced = list(map(self._operator, step.ops))
        state = {block.id for block in step.blocks if block.role == "optimizer state"}
        phase, work = "forward", {}
        for index, event in enumerate(step.events):
            if isinstance(event, Entered):
                phase = event.phase
            elif isinstance(event, (Ran, Called)):
                place = step.places[event.place]
                updates = place.in_optimizer or (
                    isinstance(event, Called) and state.intersection(event.inputs)
                )
                own = "optimizer" if updates and phase != "backward" else phase
                if isinstance(event, Ran):
                    (call, times, host_us), op = priced[event.op], step.ops[event.op]
                    streams = op.in_background, op.on_side_stream
                    work[index] = StepWork(
                        own, times, host_us, None, call, *streams, event=event, place=place
                    )
                else:
                    work[index] = replace(self._graph(event, own), event=event, place=place)
        return work

    def _operator(self, operator: Operator) -> tuple[Call, tuple[ActionTime], float]:
        if operator not in self._operators:
            call = as_call(operator, self._location)
            self._operators[operator] = call, (self._cost.call(call),), self._cost.host_us(call)
        return self._operators[operator]

    def _graph(self, event: Called, phase: str) -> StepWork:
        work = graph_work(analysis := self._graphs.get(event.graph), phase)
        if analysis is None or event.size is None:
            return work
        sizes = self.sizes[analysis]
        return replace(work, times=sizes.times(event.size), sized=sizes.nearest(event.size))


def as_call(operator: Operator, location: Location) -> Call:
    ids = count()

    def convert(value: Any) -> Any:
        if isinstance(value, Operand):
            return Tensor(next(ids), value.dtype, value.shape, value.strides, host=value.host)
        return tuple(map(convert, value)) if isinstance(value, tuple) else value

    args, writes = convert(operator.args), convert(operator.writes)
    kwargs = {name: convert(value) for name, value in operator.kwargs}
    given = (*args, *(value for name, value in kwargs.items() if name != "out"))
    reads = tuple(tensors_in(given))
    return Call("op", operator.target, args, kwargs, reads, writes, location, group_size=operator.group_size)
