"""Which of the steps that a capture wrote in full stand for the run, and for how much of it each does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernlint.model.observed import ObservedStep, WatchedStep
from kernlint.model.process import ProcessFacts

_LONGEST_PERIOD = 1000


class SampledStep(NamedTuple):
    step: ObservedStep
    frequency: float  # the share of the counted steps that it stands for
    is_counted: bool  # if not, it came before or after them, and only its memory counts


class Sampling(NamedTuple):
    samples: list[SampledStep]
    watched: int  # steps
    counted: int  # those that times are averaged over


def quality(step: ObservedStep) -> tuple[bool, ...]:
    return bool(step.events), step.sees_ops, step.whole, step.steady


def sampling(process: ProcessFacts) -> Sampling:
    watched = process.watched
    written = {step.number: step for step in process.steps if step.number in range(len(watched))}
    numbers = _counted(watched)
    usable = {number: watched[number] for number in numbers if number in written}
    if not usable:
        return _best_alone(process)
    # A step that compiled gives way to a steady one that does the same.
    steady = {(each.kind, each.size) for each in usable.values() if each.steady}
    twins = {n for n, each in usable.items() if not each.steady and (each.kind, each.size) in steady}
    usable = {number: each for number, each in usable.items() if number not in twins}
    numbers = _whole_periods(numbers, watched)
    shares: dict[int | None, float] = defaultdict(float)
    for (kind, size), count in Counter((watched[n].kind, watched[n].size) for n in numbers).items():
        alike = {number: each for number, each in usable.items() if each.kind == kind}
        for number, share in _nearest(size, alike or usable):
            shares[number] += share * count / len(numbers)
    samples = [
        SampledStep(step, shares[step.number], step.number in usable)
        for step in process.steps
        if step.number not in twins
    ]
    return Sampling(samples, len(watched), len(numbers))


def _counted(watched: Sequence[WatchedStep]) -> list[int]:
    """The whole steps, but for those at the start whose graphs were soon compiled anew."""
    numbers = [n for n, s in enumerate(watched) if s.whole and s.sees_ops and s.unit == watched[-1].unit]
    lasting = {watched[number].kind for number in numbers if watched[number].steady}
    first = next((at for at, number in enumerate(numbers) if watched[number].kind in lasting), 0)
    return numbers[first:]


def _whole_periods(numbers: list[int], watched: Sequence[WatchedStep]) -> list[int]:
    """So that what runs at every eighth step counts an eighth, wherever the program was stopped."""
    kinds = [watched[number].kind for number in numbers]
    periods = range(1, min(len(kinds) // 2, _LONGEST_PERIOD) + 1)
    period = next((each for each in periods if kinds[each:] == kinds[:-each]), 1)
    return numbers[len(numbers) % period :]


def _nearest(size: int, written: dict[int, WatchedStep]) -> list[tuple[int, float]]:
    """The steps on either side of this size, with the shares that add up to it."""
    sizes = {step.size: number for number, step in reversed(written.items())}
    low = max((each for each in sizes if each <= size), default=min(sizes))
    high = min((each for each in sizes if each >= size), default=max(sizes))
    share = (size - low) / (high - low) if high > low else 0
    return [(sizes[low], 1 - share), (sizes[high], share)]


def _best_alone(process: ProcessFacts) -> Sampling:
    """Where no step was watched whole, or the capture has no outlines."""
    steps = process.steps
    best = max(reversed(steps), key=lambda step: (step.ended and bool(step.events), *quality(step)))
    samples = [
        SampledStep(step, float(step is best), quality(step) == quality(best) and step.ended == best.ended)
        for step in steps
        if step is best
        or (step.ops, len(step.events), step.whole) != (best.ops, len(best.events), best.whole)
    ]
    return Sampling(samples, len(process.watched) or sum(step.ended for step in steps), int(best.ended))
