"""The page of `kernlint plan`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from kernlint.report.formats import format_share
from kernlint.report.html.page import render_page
from kernlint.report.plan import facts
from kernlint.report.plan.records import Plan, PlanPoint, Plans
from kernlint.text import format_bytes, format_time

_GIB = 1 << 30
_BEYOND = 1.5  # times the card. A point past that would flatten the others


class Mark(NamedTuple):
    """Its place is a share of the chart's width and height."""

    x: float
    y: float
    point: PlanPoint
    text: str


class PlanChart(NamedTuple):
    title: str
    plain: list[Mark]
    cured: list[Mark]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    limit: float | None


def render_plans(plans: Plans) -> str:
    charts = [list(_charts(plans.name, plan)) for plan in plans.plans]
    return render_page("plan.html", subject=plans.command, plans=plans, charts=charts, facts=facts)


def _charts(name: str, plan: Plan) -> Iterator[PlanChart]:
    plain = _near(plan.points, plan.card_bytes)
    cured = _near(plan.cure.points, plan.card_bytes) if plan.cure else []
    words = [point.value for point in plan.points if isinstance(point.value, str)]
    sizes = {
        p.value: words.index(p.value) + 1 if isinstance(p.value, str) else p.value for p in (*plain, *cured)
    }
    across: list[tuple[float, str]] = [*enumerate(words, 1)]
    across = across or [(tick, f"{tick:,.10g}") for tick in _ticks(max(sizes.values(), default=0))]
    quantities: list[tuple[str, str, Callable[[Any], str], float]] = [
        ("Memory needed", "needed_bytes", format_bytes, _GIB),
        ("Step time", "step_us", format_time, 1),
        (f"{name} a second", "per_second", facts.format_rate, 1),
        ("MFU", "mfu", format_share, 1),
    ]
    for title, field, show, unit in quantities:
        known = [
            [(p, y) for p in points if (y := getattr(p, field)) is not None] for points in (plain, cured)
        ]
        if not known[0]:
            continue
        limit = plan.card_bytes if field == "needed_bytes" else 0
        up = [tick * unit for tick in _ticks(max(limit, *(y for line in known for _, y in line)) / unit)]
        width, height = across[-1][0], up[-1]
        lines = [[Mark(sizes[p.value] / width, y / height, p, show(y)) for p, y in line] for line in known]
        x_ticks, y_ticks = [(x / width, text) for x, text in across], [(y / height, show(y)) for y in up]
        yield PlanChart(title, lines[0], lines[1], x_ticks, y_ticks, limit / height or None)


def _near(points: Sequence[PlanPoint], card: int) -> list[PlanPoint]:
    known = [point for point in points if point.needed_bytes]
    return [point for point in known if (point.needed_bytes or 0) <= _BEYOND * card] or known


def _ticks(top: float) -> list[float]:
    """Round numbers from 0 to `top` or a little more."""
    top = top or 1
    unit = 10 ** math.floor(math.log10(top / 5))
    step = next(unit * digit for digit in (1, 2, 5, 10) if top <= 5 * unit * digit)
    return [at * step for at in range(math.ceil(top / step) + 1)]
