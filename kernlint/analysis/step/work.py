"""The graph calls and eager operators of a step, each with what it costs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.graph import GraphAnalysis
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
    # These two only where a capture watched it.
    event: Ran | Called | None = None
    place: CallSite = _NOWHERE

    @property
    def us(self) -> float:
        """On the GPU, without what has no known time."""
        return sum(time.us for time in self.times if time.is_known)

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


def graph_work(analysis: GraphAnalysis | None, phase: str) -> StepWork:
    """A graph that could not be read counts as one call of unknown time."""
    if analysis is None:
        return StepWork(phase, (ActionTime(None, None, kind="other"),), 0)
    return StepWork(phase, analysis.every_time, analysis.host_us, analysis)


def watched_work(
    step: ObservedStep, graphs: Mapping[str, GraphAnalysis], cost: CostModel, location: Location
) -> dict[int, StepWork]:
    """By the index of its event. `graphs` is by their keys in the capture."""
    calls = [_as_call(operator, location) for operator in step.ops]
    costs = [((cost.call(call),), cost.host_us(call)) for call in calls]
    state = {block.id for block in step.blocks if block.role == "optimizer state"}
    phase, work = "forward", {}
    for index, event in enumerate(step.events):
        if isinstance(event, Entered):
            phase = event.phase
        elif isinstance(event, (Ran, Called)):
            place = step.places[event.place]
            updates = place.in_optimizer or (isinstance(event, Called) and state.intersection(event.inputs))
            own = "optimizer" if updates and phase != "backward" else phase
            if isinstance(event, Ran):
                op = event.op
                work[index] = StepWork(
                    own, *costs[op], None, calls[op], step.ops[op].in_background, event, place
                )
            else:
                work[index] = replace(graph_work(graphs.get(event.graph), own), event=event, place=place)
    return work


def _as_call(operator: Operator, location: Location) -> Call:
    ids = count()

    def convert(value: Any) -> Any:
        if isinstance(value, Operand):
            return Tensor(next(ids), value.dtype, value.shape, value.strides)
        return tuple(map(convert, value)) if isinstance(value, tuple) else value

    args, writes = convert(operator.args), convert(operator.writes)
    kwargs = {name: convert(value) for name, value in operator.kwargs}
    given = (*args, *(value for name, value in kwargs.items() if name != "out"))
    return Call("op", operator.target, args, kwargs, tuple(tensors_in(given)), writes, location)
