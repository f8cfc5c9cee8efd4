"""The page of `kernlint verify`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernlint.errors import KernlintError
from kernlint.experiment.verify import verdicts
from kernlint.experiment.verify.result import change_of
from kernlint.model.verification import Interval, Measure, VariantRow, Verdict, Verification
from kernlint.report.html.findings import fix_code
from kernlint.report.html.page import render_page
from kernlint.report.verify import summary, terminal
from kernlint.text import format_bytes, format_time

_TICK_STEPS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)
_MOST_TICK_STEPS = 4
_LARGEST_DRAWN = 2.0  # as a ratio; a worse variant would flatten all the others


class RatioAxis:
    """Its ticks are changes: -0.1 is a tenth less."""

    def __init__(self, ratios: Sequence[Interval], margin: float) -> None:
        ends = [min(end, _LARGEST_DRAWN) - 1 for r in ratios for end in (r.value, r.low, r.high) if end]
        low, high = min([*ends, -2 * margin]), max([*ends, 2 * margin])
        step = next(step for step in _TICK_STEPS if high - low <= step * _MOST_TICK_STEPS)
        self.ticks = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def at(self, ratio: float) -> float:
        return min(max((ratio - 1 - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 0), 1)

    def holds(self, ratio: float) -> bool:
        return ratio - 1 <= self.ticks[-1]


class Row(NamedTuple):
    variant: VariantRow
    measure: Measure | None
    verdict: Verdict | None
    by_wall_time: bool  # the verdict is not this quantity's own


class Quantity(NamedTuple):
    """One table of intervals."""

    key: str
    title: str
    show: Callable[[float | None], str]
    margin: float  # a change within this does not count
    axis: RatioAxis
    rows: list[Row]


def render_verification(result: Verification) -> str:
    return render_page(
        "verification.html",
        subject=shlex.join(result.command),
        result=result,
        quantities=list(_quantities(result)),
        code_of=_code,
        summary=summary,
        details=terminal,
    )


def _quantities(result: Verification) -> Iterator[Quantity]:
    """The first two carry each variant's verdicts on time and memory. The others only explain."""
    times = [
        ("gpu_time_us", "GPU time a step", verdicts.GPU_TIME),
        ("wall_time_us", "Wall time a step", verdicts.WALL_TIME),
        ("kernel_time_us", "Time in generated kernels, a step", verdicts.GPU_TIME),
    ][0 if result.baseline.gpu_time_us else 1 :]
    memory = (
        ("Peak memory", verdicts.GPU_MEMORY) if result.gpu_name else ("Peak RSS", verdicts.RESIDENT_MEMORY)
    )
    for key, title, margins in (times[0], ("peak_bytes", *memory), *times[1:]):
        rows = [_row(variant, key, times[0][0]) for variant in result.variants]
        if key != times[0][0]:
            rows = [row for row in rows if row.measure]
        if rows:
            ratios = [row.measure.ratio for row in rows if row.measure and row.measure.ratio]
            show = format_bytes if key == "peak_bytes" else format_time
            yield Quantity(key, title, show, margins.effect, RatioAxis(ratios, margins.effect), rows)


def _row(variant: VariantRow, key: str, main_time: str) -> Row:
    measure: Measure | None = getattr(variant, key)
    own = measure.verdict if measure else None
    verdict = {main_time: variant.time_verdict, "peak_bytes": variant.memory_verdict}.get(key, own)
    return Row(variant, measure, verdict, key == "gpu_time_us" and summary.judged_by_wall_time(variant))


def _code(variant: VariantRow) -> str | None:
    if variant.change.command:
        return shlex.join(variant.change.command)
    try:
        return fix_code(change_of(variant)) or None
    except KernlintError as error:
        return f"# {error}"
