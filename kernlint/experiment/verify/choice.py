"""Which variants are gains, and which one to apply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernlint.experiment.verify.verdicts import GPU_MEMORY, GPU_TIME, SLOWER_BY_THE_CLOCK, verdict_of
from kernlint.model.verification import Aim, Measure, Variant
from kernlint.remedy.fixes import from_document

Rows = Sequence[Variant]


class Goal(NamedTuple):
    aim: Aim = "time"
    max_memory: int | None = None

    def admits(self, peak_bytes: float | None) -> bool:
        return self.max_memory is None or (peak_bytes is not None and peak_bytes <= self.max_memory)

    def aim_given(self, peak_bytes: float | None) -> Aim:
        return self.aim if self.admits(peak_bytes) else "memory"


def winners(rows: Rows, goal: Goal = Goal(), baseline: Variant | None = None) -> list[Variant]:  # noqa: B008
    """Those that serve the goal and keep the results. The best first."""
    pool = [row for row in _sound(rows) if goal.admits(_peak(row))]
    must_shrink = baseline is not None and not goal.admits(_peak(baseline))
    by_id = {row.id: row for row in rows}
    if goal.aim == "memory":
        worth_it = [row for row in pool if _memory(row) < 1 and _memory(row) * _time(row, by_id) < 1]
        return _ranked(pool if must_shrink else worth_it, _smallest, by_id)
    if must_shrink:
        return _ranked(pool, _fastest, by_id)
    faster = [row for row in pool if _is_faster(row)]
    leaner = [row for row in pool if _saves_memory(row) and row not in faster]
    cures = [row for row in pool if _speeds_up_kernels(row) and row not in leaner]
    return [
        *_ranked(faster, _fastest, by_id),
        *_ranked(leaner, _smallest, by_id),
        *_ranked(cures, _fastest, by_id),
    ]


def towards_the_limit(rows: Rows, goal: Goal, baseline: Variant) -> list[Variant]:
    """While nothing fits in --max-memory: those that come nearer, at any price."""
    if goal.admits(_peak(baseline)):
        return []
    return _ranked(
        [row for row in _sound(rows) if _memory(row) < 1], _smallest, {row.id: row for row in rows}
    )


def helpers(rows: Rows, goal: Goal, baseline: Variant) -> list[Variant]:
    """Those worth adding to the best. Faster kernels that a slow host hides may show once it is cured."""
    alone = [row for row in rows if row.builds_on is None]
    leaner = towards_the_limit(alone, goal, baseline) or winners(alone, Goal(goal.aim))
    hidden = [row for row in _sound(alone) if verdict_of(row.gpu_time_us) == "better"]
    return list({row.id: row for row in (*leaner, *winners(alone), *hidden)}.values())


def is_clock_in_doubt(row: Variant) -> bool:
    """Whether a rise in its wall time may be the doing of the profiler, which slows the host for good."""
    is_profiled = row.method == "paired" and not row.wall_retimed
    return is_profiled and _rose_by_the_clock(row) and verdict_of(row.gpu_time_us) != "worse"


def held_back_by_the_clock(rows: Rows, goal: Goal, baseline: Variant) -> Variant | None:
    """The one that would be the best, if its clearly worse wall time were the profiler's doing."""
    acquitted = [
        replace(row, time_verdict="better", by_wall_time=False, wall_time_us=None)
        if is_clock_in_doubt(row) and verdict_of(row.gpu_time_us) == "better"
        else row
        for row in rows
    ]
    first = [row.id for row in winners(acquitted, goal, baseline)[:1]]
    return next((row for row in rows if row.id in first and row not in winners(rows, goal, baseline)), None)


def ratio_of(quantity: Measure | None) -> float:
    return quantity.ratio.value if quantity and quantity.ratio else 1.0


def _sound(rows: Rows) -> list[Variant]:
    return [
        row
        for row in rows
        if row.kind != "against"
        and row.status in ("measured", "estimated")
        and not row.unsafe
        and not (row.numerics and row.numerics.verdict == "different")
        and not (row.confirmation and row.confirmation.holds is False)
    ]


def _rose_by_the_clock(row: Variant) -> bool:
    return row.gpu_time_us is not None and ratio_of(row.wall_time_us) > 1 + SLOWER_BY_THE_CLOCK


def _is_slower_by_the_clock(row: Variant) -> bool:
    """A small rise that is in doubt does not count until the variant is a finalist."""
    is_pending = is_clock_in_doubt(row) and verdict_of(row.wall_time_us) != "worse" and not row.confirmation
    return _rose_by_the_clock(row) and not is_pending


def _is_faster(row: Variant) -> bool:
    return row.time_verdict == "better" and not _is_slower_by_the_clock(row)


def _saves_memory(row: Variant) -> bool:
    """At no price in time."""
    is_as_fast = row.time_verdict != "worse" and ratio_of(_clock(row)) <= 1 + GPU_TIME.effect
    return row.memory_verdict == "better" and is_as_fast and not _is_slower_by_the_clock(row)


def _speeds_up_kernels(row: Variant) -> bool:
    """A cure whose gain is clear in Inductor's kernels, and too small to show in a step of matmuls.

    GPU time must have fallen, or the work may only have moved out of those kernels. Launch configs move
    none, so they need not show through the noise of a card whose clock follows its power limit.
    """
    has_fallen = row.time_verdict == "no change" and ratio_of(row.gpu_time_us) < 1
    moves_no_work = row.time_verdict in ("no change", "inconclusive") and _only_pins_launches(row)
    return (
        verdict_of(row.kernel_time_us) == "better"
        and (has_fallen or moves_no_work)
        and not _is_slower_by_the_clock(row)
        and row.memory_verdict != "worse"
        and any(finding.severity != "note" for finding in row.findings_gone)
        and all(finding.severity == "note" for finding in row.findings_new)
    )


def _only_pins_launches(row: Variant) -> bool:
    return row.change.fix is not None and not replace(from_document(row.change.fix), launch_configs={})


def _ranked(
    pool: Rows, narrow: Callable[[Rows, Mapping[str, Variant]], Rows], by_id: Mapping[str, Variant]
) -> list[Variant]:
    """Of those that `narrow` finds equal, the simplest and then a plain setting come first."""

    def preference(row: Variant) -> tuple[int, bool, float]:
        return _depth(row, by_id), row.change.fix is not None, _time(row, by_id)

    left, ranked = list(pool), []
    while left:
        ranked.append(min(narrow(left, by_id), key=preference))
        left.remove(ranked[-1])
    return ranked


def _fastest(pool: Rows, by_id: Mapping[str, Variant]) -> Rows:
    fastest = _least(pool, lambda row: _time(row, by_id), GPU_TIME.effect)
    return _least(fastest, lambda row: _likely_memory(row, by_id), GPU_MEMORY.effect)


def _smallest(pool: Rows, by_id: Mapping[str, Variant]) -> Rows:
    return _least(_least(pool, _memory, GPU_MEMORY.effect), lambda row: _time(row, by_id), GPU_TIME.effect)


def _least(pool: Rows, figure: Callable[[Variant], float], margin: float) -> Rows:
    least = min(map(figure, pool))
    return [row for row in pool if figure(row) <= least * (1 + margin)]


def _depth(row: Variant, by_id: Mapping[str, Variant]) -> int:
    parent = by_id.get(row.builds_on or "")
    return 1 + _depth(parent, by_id) if parent else row.kind == "combination"


def _time(row: Variant, by_id: Mapping[str, Variant]) -> float:
    """One that builds on another was timed beside that, which tells more than two ratios to the baseline."""
    parent = by_id.get(row.builds_on or "")
    if row.added_time and parent and not _speeds_up_kernels(row):
        is_clear = row.added_time.verdict in ("better", "worse")
        return _time(parent, by_id) * (ratio_of(row.added_time) if is_clear else 1)
    return ratio_of(row.kernel_time_us if _speeds_up_kernels(row) else _clock(row))


def _clock(row: Variant) -> Measure | None:
    return row.wall_time_us if row.by_wall_time or row.gpu_time_us is None else row.gpu_time_us


def _memory(row: Variant) -> float:
    return ratio_of(row.peak_bytes) if row.memory_verdict in ("better", "worse") else 1.0


def _likely_memory(row: Variant, by_id: Mapping[str, Variant]) -> float:
    """An unknown peak must not win against the known one of the variant that it builds on."""
    parent = by_id.get(row.builds_on or "")
    return _likely_memory(parent, by_id) if parent and row.peak_bytes is None else _memory(row)


def _peak(row: Variant) -> float | None:
    return row.peak_bytes.estimate.value if row.peak_bytes else None
