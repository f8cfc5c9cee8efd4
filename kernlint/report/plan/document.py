"""Builds the records of a plan from its captures."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kernlint._version import __version__
from kernlint.experiment.plan import search
from kernlint.experiment.plan.axis import Axis, AxisValue
from kernlint.experiment.plan.point import Point
from kernlint.experiment.plan.session import PlanRequest, Series
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.probe.redaction import shown_command
from kernlint.report.plan.records import SCHEMA_VERSION, Plan, PlanCure, PlanMemory, PlanPoint, Plans


def plans_of(request: PlanRequest, every: Sequence[Series]) -> Plans:
    plans = [_plan(request, series) for series in every]
    return Plans(SCHEMA_VERSION, __version__, shown_command(request.command), request.axis.name, plans)


def _plan(request: PlanRequest, series: Series) -> Plan:
    axis, points, best = request.axis, series.points, search.largest(series.loads)
    value = best or min(points, default=None)
    own = points[value] if value else None
    return Plan(
        gpu=series.card.name,
        world_size=series.world_size or (own.ranks if own else 1),
        card_bytes=series.card.memory_bytes or 0,
        largest=best and axis.shown(best),
        limited_by=_limit(axis, series, best),
        points=_points(axis, series),
        memory=_memory(axis, value, own) if value and own else None,
        cure=_cure(axis, series.cure) if series.cure else None,
        remedies=(own.footprint.remedies if best else own.remedies) if own else [],
        errors=own.errors if own else [],
        assumptions=list(dict.fromkeys(_assumptions(axis, series, own))) if own else [],
        capture_command=value and _capture_command(request, series, value),
    )


def _limit(axis: Axis, series: Series, best: AxisValue | None) -> str | None:
    above = [value for value in axis.values if not best or value > best]
    if not above:
        return "range"
    if above[0] in series.points:
        return "memory"
    guess = search.predicted(axis, series.loads) if series.points else None
    if any(not guess or value <= guess for value in series.failures.keys() & set(above)):
        return "failure"
    return "memory" if guess == best else None


def _points(axis: Axis, series: Series) -> list[PlanPoint]:
    card = series.card.memory_bytes or 0
    found = {
        value: PlanPoint(axis.shown(value), None, False, failure=why)
        for value, why in series.failures.items()
    }
    for value, point in series.points.items():
        found[value] = PlanPoint(
            axis.shown(value),
            fits=point.footprint.total <= card,
            captured=True,
            peak_bytes=point.footprint.tensors,
            needed_bytes=point.footprint.total,
            peak_is_lower_bound=bool(point.why_lower_bound),
            step_us=point.step_us,
            communication_us=point.communication_us,
            mfu=point.mfu,
        )
    best = search.largest(series.loads)
    for value in axis.values if axis.is_searched and best else ():
        is_round = isinstance(value.size, int) and value.size.bit_count() == 1
        if best and is_round and value not in found and min(series.points) < value < best:
            found[value] = _between(axis, series, value)
    for value, shown in found.items():
        shown.per_second = 1e6 * value.size / shown.step_us if axis.is_numeric and shown.step_us else None
    return [found[value] for value in sorted(found)]


def _between(axis: Axis, series: Series, value: AxisValue) -> PlanPoint:
    points = series.points
    ends = max(each for each in points if each < value), min(each for each in points if each > value)

    def figure(of: Callable[[Point], float | None]) -> float | None:
        known = {each.size: found for each, point in points.items() if (found := of(point)) is not None}
        if not all(end.size in known for end in ends):
            return None
        least, most = sorted(known[end.size] for end in ends)
        return min(max(search.on_curve(known, value.size, value.size), least), most)

    step_us = figure(lambda point: point.step_us)
    at_peak_rate = figure(lambda point: point.step_us and point.mfu and point.step_us * point.mfu)
    return PlanPoint(
        axis.shown(value),
        fits=True,
        captured=False,
        peak_bytes=round(figure(lambda point: point.footprint.tensors) or 0),
        needed_bytes=round(figure(lambda point: point.footprint.total) or 0),
        peak_is_lower_bound=any(points[end].why_lower_bound for end in ends),
        step_us=step_us,
        communication_us=figure(lambda point: point.communication_us),
        mfu=at_peak_rate / step_us if at_peak_rate is not None and step_us else None,
    )


def _memory(axis: Axis, value: AxisValue, point: Point) -> PlanMemory:
    at_peak = dict(Counter(point.at_peak).most_common())
    return PlanMemory(
        axis.shown(value), point.peak_phase, at_peak, point.footprint.overhead, dict(point.holders)
    )


def _cure(axis: Axis, series: Series) -> PlanCure:
    best = search.largest(series.loads)
    return PlanCure(Rewrite.dump(series.change.of(Rewrite)), best and axis.shown(best), _points(axis, series))


def _assumptions(axis: Axis, series: Series, point: Point) -> Iterator[str]:
    if point.why_lower_bound:
        yield f"the peak is a lower bound: {point.why_lower_bound}"
    if (series.world_size or 1) > 1 and point.ranks == 1:
        yield "the program communicates with no other rank, so each runs it alone"
    if (
        len(series.points) > 1
        and len({(each.footprint, each.step_us) for each in series.points.values()}) == 1
    ):
        yield f"{axis.name} changes neither the peak nor the time: check that the program uses it"
    yield from point.assumptions


def _capture_command(request: PlanRequest, series: Series, value: AxisValue) -> str:
    flags = {
        "--gpu": series.card.name,
        "--world-size": series.world_size,
        "--python": request.python,
        "--steps": request.steps,
        "--step": request.step,
    }
    given = shlex.join(word for flag, own in flags.items() if own for word in (flag, str(own)))
    return f"kernlint capture {given} -- {shown_command(request.axis.filled(request.command, value))}"
