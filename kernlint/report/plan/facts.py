"""The sentences and tables of a plan, which every format shares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernlint.analysis.grouping import grouped
from kernlint.report.formats import format_peak, format_share
from kernlint.report.plan.records import Plan, PlanPoint, Plans
from kernlint.report.style import Columns, TextTable
from kernlint.text import format_bytes, format_parts, format_time

EVIDENCE = "Peaks are from code compiled with no GPU. Times, and what comes on top of a peak, are estimated."
_BAR = 20  # characters for a full card


def headline(name: str, plan: Plan) -> str:
    if not plan.memory:
        return "the program failed at every value that was tried"
    if not (best := plan.best):
        return f"nothing fits, not even {name}={plan.memory.value}"
    why = {
        "memory": "is the largest that",
        "range": "is the top of the range, and",
        "failure": "is the largest that the program took, and",
    }
    verb = "may fit" if best.peak_is_lower_bound else "fits"
    if plan.limited_by is None:
        return f"{name}={best.value} {verb}, and a larger one may too"
    return f"{name}={best.value} {why[plan.limited_by]} {verb}"


def format_rate(per_second: float | None) -> str:
    if per_second is None:
        return "unknown"
    return f"{per_second:,.0f}" if per_second >= 99.95 else f"{per_second:.3g}"


def summary_table(plans: Plans) -> TextTable | None:
    if len(plans.plans) < 2:
        return None
    columns: Columns = {"cards": "words", f"largest {plans.name}": "figure", **_columns(plans)}
    rows = [
        (plan.title, str(plan.largest), *_figures(plans, plan.best))
        if plan.best
        else (plan.title, "none", *[""] * (len(columns) - 2))
        for plan in plans.plans
    ]
    return TextTable("At the largest value that fits", columns, rows)


def points_table(plans: Plans, plan: Plan, with_bars: bool = False) -> TextTable:
    columns: Columns = {plans.name: "figure", **_columns(plans), "fits": "words", "source": "words"}
    rows = []
    for point in plan.points:
        verdict = {True: "yes", False: "no", None: "unknown"}[point.fits]
        source = "failed" if point.failure else "captured" if point.captured else "interpolated"
        rows.append([str(point.value), *_figures(plans, point), verdict, source])
        if with_bars:
            share = (point.needed_bytes or 0) / plan.card_bytes
            rows[-1].append(f"{'#' * round(_BAR * min(share, 1)):{_BAR}}{'>' if share > 1 else '|'}")
    if with_bars:
        columns[f"of {format_bytes(plan.card_bytes)}"] = "words"
    return TextTable(f"{plan.title}: {headline(plans.name, plan)}", columns, rows)


def _columns(plans: Plans) -> Columns:
    labels = ["peak", "needs", "step", "communicating", f"{plans.name} a second", "MFU"]
    return {label: "figure" for label, shown in zip(labels, _shown(plans), strict=True) if shown}


def _figures(plans: Plans, point: PlanPoint) -> list[str]:
    figures = [
        format_peak(point.peak_bytes, point.peak_is_lower_bound),
        format_peak(point.needed_bytes, point.peak_is_lower_bound),
        format_time(point.step_us),
        format_time(point.communication_us),
        format_rate(point.per_second),
        format_share(point.mfu),
    ]
    return [
        "" if point.failure else text for text, shown in zip(figures, _shown(plans), strict=True) if shown
    ]


def _shown(plans: Plans) -> list[bool]:
    points = [point for plan in plans.plans for point in plan.points]
    communicates, has_rate = any(p.communication_us for p in points), any(p.per_second for p in points)
    return [True, True, True, communicates, has_rate, True]


def remarks(name: str, plan: Plan) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    yield from (("error", text) for text in plan.errors)
    if memory := plan.memory:
        where = f"at {name}={memory.value} the peak is in the {memory.phase} phase"
        yield "memory", f"{where}: {format_parts(memory.at_peak)}"
        yield "on top", format_parts(memory.overhead)
        yield from (("largest", f"{format_bytes(size)}: {holder}") for holder, size in memory.holders.items())
    if plan.cure:
        yield "cure", _cure(name, plan)
    yield from (("remedy", text) for text in plan.remedies)
    failed = grouped((point for point in plan.points if point.failure), lambda point: _cause(point))
    for first, *others in failed.values():
        also = f" It fails likewise at {', '.join(str(each.value) for each in others)}." if others else ""
        yield "failed", f"{name}={first.value}: {' '.join(str(first.failure).splitlines())}{also}"
    yield from (("assumed", text) for text in plan.assumptions)


def _cause(point: PlanPoint) -> str:
    """Its message, which is the same at other values but for its numbers."""
    return "".join(letter for letter in point.failure or "" if not letter.isdigit())


def _cure(name: str, plan: Plan) -> str:
    assert plan.cure
    cure, call = plan.cure, f"kernlint.apply(rewrite={list(plan.cure.rewrite)})"
    if not any(point.captured for point in cure.points):
        return f"{call} could not be captured: {' '.join(str(cure.points[0].failure).splitlines())}"
    best = next((point for point in cure.points if point.value == cure.largest), None)
    if best is None or not _is_beyond(plan.points, best):
        return f"{call} would let no more fit"
    rate = f", at {format_rate(best.per_second)} a second" if best.per_second else ""
    return f"{call} would let {name}={best.value} fit{rate}"


def _is_beyond(plain: Sequence[PlanPoint], best: PlanPoint) -> bool:
    if isinstance(best.value, str):
        return any(point.value == best.value and not point.fits for point in plain)
    return all(best.value > point.value for point in plain if point.fits and not isinstance(point.value, str))
