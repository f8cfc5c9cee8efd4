"""A step's communication: how many bytes, and how much computing runs while they travel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from kernlint.analysis.cost.collectives import collective_bytes
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.origins import origins
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Call
from kernlint.model.run import UserLine

_COMMUNICATES = re.compile(r"(?:_?c10d\w*|_dtensor|symm_mem)\.(?!wait|_wrap|barrier|monitored|check)")
_WAITS = re.compile(r"_?c10d\w*\.wait")


@dataclass(frozen=True, slots=True)
class Collective:
    op: str
    bytes: int | None  # of one call: the larger of what it takes and gives
    calls: int  # in a step
    overlaps: bool | None  # whether computing can run meanwhile
    overlap_us: float | None  # GPU time between the call and its wait, where the wait can be seen
    line: UserLine | None
    graph: str | None  # None if it is called eagerly


def is_communication(call: Call) -> bool:
    return bool(_COMMUNICATES.match(call.target) or _WAITS.match(call.target))


def collectives(work: Sequence[StepWork]) -> tuple[Collective, ...]:
    """The most bytes first."""
    found: Counter[Collective] = Counter()
    for position, one in enumerate(work):
        if one.analysis:
            found.update(_compiled(one.analysis))
        elif one.call and _COMMUNICATES.match(one.call.target):
            found[_eager(one, one.call, islice(work, position + 1, None))] += 1
    counted = (replace(collective, calls=calls) for collective, calls in found.items())
    return tuple(sorted(counted, key=lambda collective: -(collective.bytes or 0) * collective.calls))


def _compiled(analysis: GraphAnalysis) -> Iterator[Collective]:
    graph = analysis.graph
    calls = {index: action for index, action in enumerate(graph.actions) if isinstance(action, Call)}
    for index, call in calls.items():
        if not _COMMUNICATES.match(call.target):
            continue
        own = {graph.storage_of(tensor).id for tensor in call.writes or call.reads}
        waits = (
            later
            for later, other in calls.items()
            if later > index and _WAITS.match(other.target)
            if own.intersection(graph.storage_of(tensor).id for tensor in other.reads)
        )
        between = range(index + 1, next(waits, len(graph.actions)))
        computing = [
            at for at in between if at in analysis.times and not (at in calls and is_communication(calls[at]))
        ]
        line = next((origin.line for origin in origins(graph, call)), None)
        us = sum(analysis.times[at].us for at in computing) if analysis.rates.known else None
        yield Collective(_name(call), collective_bytes(call), 1, bool(computing), us, line, graph.id)


def _eager(one: StepWork, call: Call, later: Iterable[StepWork]) -> Collective:
    overlaps, us = one.in_background, None
    if "functional" in call.target:  # it is always asynchronous, and its wait is an operator
        meanwhile = takewhile(lambda work: not (work.call and _WAITS.match(work.call.target)), later)
        us = sum((work.us for work in meanwhile if not (work.call and is_communication(work.call))), 0.0)
        overlaps = us > 0
    return Collective(_name(call), collective_bytes(call), 1, overlaps, us, one.place.line, None)


def _name(call: Call) -> str:
    return call.target.rpartition(".")[2].strip("_")
