"""What the rules on eager work share: which steps to look at, and where and whether to report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

from kernlint.analysis.eager.flow import EagerFlow
from kernlint.analysis.eager.fusion import can_fuse
from kernlint.analysis.memory.process import any_layer
from kernlint.analysis.operator_families import plain_name
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.model.finding import MATERIAL_BYTES, MATERIAL_SHARE, MATERIAL_TIME_US, Cost, Occurrence

_Key = TypeVar("_Key", bound=Hashable)
_WORTH_A_NOTE = MATERIAL_SHARE / 2  # every loop has a little eager work
_MOST_LINES = 12


def eager_flows(step: WholeStep, in_optimizer: bool) -> Iterator[EagerFlow]:
    """Of the rounds with work to fuse. One that is not timed may still hold the peak."""
    for each in step.all_rounds if step.rates.known and step.rounds else ():
        own = (work for work in each.work.values() if (work.phase == "optimizer") == in_optimizer)
        if any(can_fuse(work) for work in own):
            yield EagerFlow(each, in_optimizer)


def is_worth_telling(step: WholeStep, cost: Cost) -> bool:
    if (cost.time_us or 0) >= max(_WORTH_A_NOTE * step.wall_us, MATERIAL_TIME_US):
        return True
    return (cost.memory_bytes or 0) >= max(_WORTH_A_NOTE * step.peak_bytes, MATERIAL_BYTES)


def places_of(step: WholeStep, times: Mapping[StepWork, float]) -> list[Occurrence]:
    """Their lines, the costliest first."""
    lines = _ranked(times, lambda work: work.place.line)[:_MOST_LINES]
    return [outside_graphs(step.location, line) for line in lines if line or not any(lines)]


def operator_names(times: Mapping[StepWork, float]) -> list[str]:
    """The costliest first."""
    return _ranked(times, lambda work: plain_name(work.call) if work.call else "")


def module_names(times: Mapping[StepWork, float]) -> list[str]:
    """The costliest first, with numbered layers together."""
    modules = _ranked(times, lambda work: work.place.module and any_layer(work.place.module))
    return list(filter(None, modules))


def _ranked(times: Mapping[StepWork, float], key: Callable[[StepWork], _Key]) -> list[_Key]:
    totals: dict[_Key, float] = defaultdict(float)
    for work, us in times.items():
        totals[key(work)] += us
    return sorted(totals, key=lambda each: -totals[each])
