"""A step's communication: how many bytes, and how much computing runs while they travel."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, takewhile

from kernlint.analysis.cost.collectives import collective_bytes
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.origins import origins
from kernlint.analysis.step.work import StepWork, count_of
from kernlint.analysis.timing import ActionTime
from kernlint.model.graph import Call
from kernlint.model.run import UserLine

_COMMUNICATES = re.compile(r"(?:_?c10d\w*|_dtensor|symm_mem)\.(?!wait|_wrap|barrier|monitored|check)")
_WAITS = re.compile(r"_?c10d\w*\.wait")


@dataclass(frozen=True, slots=True)
class Collective:
    op: str
    bytes: int | None  # of one call: the larger of what it takes and gives
    calls: float  # in a step
    overlaps: bool | None  # whether computing can run meanwhile
    overlap_us: float | None  # GPU time between the call and its wait, where the wait can be seen
    line: UserLine | None
    graph: str | None  # None if it is called eagerly
    time_us: float | None = None  # of those calls, on the wire
    exposed_us: float | None = None  # the part of that which nothing hides


def communicates(call: Call) -> bool:
    return bool(_COMMUNICATES.match(call.target))


def is_wait(call: Call) -> bool:
    return bool(_WAITS.match(call.target))


def is_communication(call: Call) -> bool:
    return communicates(call) or is_wait(call)


def collectives(rounds: Iterable[tuple[float, Sequence[StepWork]]], is_timed: bool) -> tuple[Collective, ...]:
    """Of steps, each with its frequency. The most bytes first."""
    found: dict[Collective, list[tuple[float, ActionTime, ActionTime]]] = defaultdict(list)
    compiled = cache(lambda analysis: list(_compiled(analysis)))
    for frequency, work in rounds:
        for position, one in enumerate(work):
            own = compiled(one.analysis) if one.analysis else []
            if one.call and communicates(one.call):
                own = [(0, _eager(one, one.call, islice(work, position + 1, None)))]
            for at, collective in own:
                found[collective].append((frequency, (one.full_times or one.times)[at], one.times[at]))
    counted = []
    for collective, calls in found.items():
        is_known = is_timed and all(full.is_known for _, full, _ in calls)
        counted.append(
            replace(
                collective,
                calls=count_of(frequency for frequency, _, _ in calls),
                time_us=sum(frequency * full.us for frequency, full, _ in calls) if is_known else None,
                exposed_us=sum(frequency * left.us for frequency, _, left in calls) if is_known else None,
            )
        )
    return tuple(sorted(counted, key=lambda collective: -(collective.bytes or 0) * collective.calls))


def _compiled(analysis: GraphAnalysis) -> Iterator[tuple[int, Collective]]:
    """Each with its position among the graph's times."""
    graph = analysis.graph
    calls = {index: action for index, action in enumerate(graph.actions) if isinstance(action, Call)}
    for position, index in enumerate(analysis.times):
        if not ((call := calls.get(index)) and communicates(call)):
            continue
        own = {graph.storage_of(tensor).id for tensor in call.writes or call.reads}
        waits = (
            later
            for later, other in calls.items()
            if later > index and is_wait(other)
            if own.intersection(graph.storage_of(tensor).id for tensor in other.reads)
        )
        between = range(index + 1, next(waits, len(graph.actions)))
        computing = [
            at for at in between if at in analysis.times and not (at in calls and is_communication(calls[at]))
        ]
        line = next((origin.line for origin in origins(graph, call)), None)
        us = sum(analysis.times[at].us for at in computing) if analysis.rates.known else None
        yield (
            position,
            Collective(_name(call), collective_bytes(call), 1, bool(computing), us, line, graph.id),
        )


def _eager(one: StepWork, call: Call, later: Iterable[StepWork]) -> Collective:
    overlaps, us = one.in_background, None
    if "functional" in call.target:  # it is always asynchronous, and its wait is an operator
        meanwhile = takewhile(lambda work: not (work.call and is_wait(work.call)), later)
        us = sum((work.us for work in meanwhile if not (work.call and is_communication(work.call))), 0.0)
        overlaps = us > 0
    return Collective(_name(call), collective_bytes(call), 1, overlaps, us, one.place.line, None)


def _name(call: Call) -> str:
    return call.target.rpartition(".")[2].strip("_")
