"""The operators and graph calls of an observed step, each with what it costs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from kernlint.analysis.graph import GraphAnalysis
from kernlint.model.graph import Call, Tensor
from kernlint.model.observed import Called, CallSite, Entered, ObservedStep, Operand, Operator, PhaseName, Ran
from kernlint.model.source import Location

OPTIMIZER = "(optimizer)"  # stands where a module's name would
_OVERWRITES = re.compile(r"aten\.(?:_foreach_)?(?:copy_|zero_|fill_|normal_|uniform_|\w+_like|new_\w+)$")
_PICKS_ROWS = ("aten.embedding", "aten.index", "aten.index_select", "aten.gather", "aten.nll_loss_forward")
_PUTS_ROWS = re.compile(r"aten\.(?:_?index_put\w*_|index_(?:add|copy)_|scatter\w*_)$")


@dataclass(frozen=True, slots=True)
class StepWork:
    """One eager operator, or one call of a compiled graph."""

    event: Ran | Called
    phase: PhaseName
    place: CallSite
    call: Call | None = None  # an operator, in the form that a wrapper's library calls have
    analysis: GraphAnalysis | None = None  # of the graph, if it was read
    in_background: bool = False

    def module(self, at_compile: str | None) -> str | None:
        """Where a part of the graph is in this call: one block's graph may serve every layer."""
        run = self.analysis.graph.run if self.analysis else None
        first, now = run.module if run else None, self.place.module
        if at_compile and first and now and f"{at_compile}.".startswith(f"{first}."):
            return now + at_compile[len(first) :]
        return at_compile or now


def step_work(
    step: ObservedStep, graphs: Mapping[str, GraphAnalysis], location: Location
) -> dict[int, StepWork]:
    """By the index of its event. `graphs` is by their keys in the capture."""
    calls = [_as_call(operator, location) for operator in step.ops]
    state = {block.id for block in step.blocks if block.role == "optimizer state"}
    phase: PhaseName = "forward"
    work = {}
    for index, event in enumerate(step.events):
        if isinstance(event, Entered):
            phase = event.phase
        elif isinstance(event, (Ran, Called)):
            place = step.places[event.place]
            updates = place.in_optimizer or (isinstance(event, Called) and state.intersection(event.inputs))
            own: PhaseName = "optimizer" if updates and phase != "backward" else phase
            if isinstance(event, Ran):
                work[index] = StepWork(
                    event, own, place, calls[event.op], None, step.ops[event.op].in_background
                )
            else:
                work[index] = StepWork(event, own, place, None, graphs.get(event.graph))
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
    call = Call("op", operator.target, args, kwargs, tuple(tensors_in(given)), writes, location)
    others = tuple(tensors_in(given[1:]))
    if _OVERWRITES.match(call.target):
        return replace(call, reads=others)
    if call.target in _PICKS_ROWS:
        return replace(call, reads=(*(replace(t, buffer=next(ids)) for t in writes), *others))
    if _PUTS_ROWS.match(call.target):
        return replace(call, reads=others, writes=tuple(replace(t, buffer=next(ids)) for t in others[-1:]))
    return call


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
