"""How much of each collective nothing hides: the time for which computing stands still because of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.collectives import communicates, is_wait
from kernlint.analysis.step.work import StepWork
from kernlint.analysis.timing import ActionTime
from kernlint.model.graph import Call

_Where = tuple[int, int]  # the position of the work, and of the time among its times


class _Transfer(NamedTuple):
    where: _Where
    end: float
    results: set[Hashable]  # whoever reads one of them waits for it
    is_prefetched: bool


def with_overlap(work: Sequence[StepWork]) -> Sequence[StepWork]:
    """The work of a step, in order, with each collective's time cut to what is exposed."""
    distinct = {id(one.times): one.times for one in work}
    if not any(time.kind == "communication" for times in distinct.values() for time in times):
        return work
    streams = _Streams()
    for position, one in enumerate(work):
        if position and one.phase != work[position - 1].phase:
            streams.end_phase(work[position - 1].phase)
        if one.call:
            streams.eager(position, one, one.call)
        else:
            streams.graph(position, one)
    streams.wait_for_all()
    changed = {position for position, _ in streams.exposed}

    def cut(position: int, one: StepWork) -> StepWork:
        times = (_cut(time, streams.exposed.get((position, at))) for at, time in enumerate(one.times))
        return replace(one, times=tuple(times), full_times=one.times)

    return [cut(position, one) if position in changed else one for position, one in enumerate(work)]


def _cut(time: ActionTime, us: float | None) -> ActionTime:
    return (
        time
        if us is None or not time.prediction
        else replace(time, prediction=time.prediction._replace(us=us))
    )


class _Streams:
    """One stream computes. Collectives take turns on another, since they share the link."""

    def __init__(self) -> None:
        self.exposed: dict[_Where, float] = {}
        self._clock = self._link_is_free = 0.0
        self._under_way: deque[_Transfer] = deque()
        self._last_gather: float | None = None

    def eager(self, position: int, work: StepWork, call: Call) -> None:
        inputs, outputs = (getattr(work.event, name, ()) for name in ("inputs", "outputs"))
        if communicates(call):
            # FSDP gathers on a stream of its own while the host runs ahead, and so during the unit before.
            is_prefetched = work.on_side_stream and "gather" in call.target
            self._send((position, 0), work.us, outputs or inputs, is_prefetched)
            if not (work.in_background or "functional" in call.target):
                self.wait_for_all()
        elif work.on_side_stream:
            for transfer in self._under_way:
                if not transfer.results.isdisjoint(inputs):
                    transfer.results.update(outputs)
            self._clock += work.us
        else:
            if is_wait(call) and not inputs:
                self.wait_for_all()
            self._wait_for(inputs)
            self._clock += work.us

    def graph(self, position: int, work: StepWork) -> None:
        self._wait_for(getattr(work.event, "inputs", ()))
        analysis = work.analysis
        if analysis is None or not any(time.kind == "communication" for time in work.times):
            self._clock += work.us
            return
        own: list[Hashable] = []
        for at, (index, time) in enumerate(zip(analysis.times, work.times, strict=True)):
            action, us = analysis.graph.actions[index], time.us if time.is_known else 0
            if isinstance(action, Call) and communicates(action):
                own += (results := _storages(position, analysis, action, written=True))
                self._send((position, at), us, results)
            elif isinstance(action, Call) and is_wait(action):
                self._wait_for(_storages(position, analysis, action, written=False))
            else:
                self._clock += us
        self._wait_for(own)

    def end_phase(self, phase: str) -> None:
        """DDP and FSDP end a backward pass by waiting for all that they have begun."""
        self._last_gather = None
        if phase == "backward" or any(not transfer.results for transfer in self._under_way):
            self.wait_for_all()

    def wait_for_all(self) -> None:
        self._finish(len(self._under_way))

    def _send(
        self, where: _Where, us: float, results: Iterable[Hashable], is_prefetched: bool = False
    ) -> None:
        ready = self._last_gather if is_prefetched and self._last_gather is not None else self._clock
        self._link_is_free = max(self._link_is_free, ready) + us
        self._under_way.append(_Transfer(where, self._link_is_free, set(results), is_prefetched))

    def _wait_for(self, tensors: Sequence[Hashable]) -> None:
        needed = (at for at, each in enumerate(self._under_way, 1) if not each.results.isdisjoint(tensors))
        self._finish(max(needed, default=0))

    def _finish(self, count: int) -> None:
        for _ in range(count):
            transfer = self._under_way.popleft()
            self.exposed[transfer.where] = round(max(transfer.end - self._clock, 0), 6)
            self._clock = max(self._clock, transfer.end)
            if transfer.is_prefetched:
                self._last_gather = self._clock


def _storages(position: int, analysis: GraphAnalysis, call: Call, written: bool) -> list[Hashable]:
    tensors = (written and call.writes) or call.reads
    return [(position, analysis.graph.storage_of(tensor).id) for tensor in tensors]
