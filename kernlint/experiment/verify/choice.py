"""Which variants are gains, and which one to apply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kernlint.experiment.verify.scores import Score
from kernlint.experiment.verify.verdicts import GPU_MEMORY, GPU_TIME, ratio_of, verdict_of
from kernlint.model.verification import Aim, Measure

Scores = Sequence[Score]


class Goal(NamedTuple):
    aim: Aim = "time"
    max_memory: int | None = None
    baseline_peak: float | None = None

    def admits(self, peak_bytes: float | None) -> bool:
        return self.max_memory is None or (peak_bytes is not None and peak_bytes <= self.max_memory)

    def aim_given(self, peak_bytes: float | None) -> Aim:
        return self.aim if self.admits(peak_bytes) else "memory"

    @property
    def must_shrink(self) -> bool:
        return not self.admits(self.baseline_peak)


def winners(scores: Scores, goal: Goal = Goal()) -> list[Score]:  # noqa: B008
    """Those that serve the goal and keep the results. The best first."""
    pool = [score for score in _sound(scores) if goal.admits(_peak(score))]
    if goal.must_shrink:
        return _ranked(pool, goal.aim, scores)
    if goal.aim == "memory":
        worth_it = [s for s in pool if _memory(s) < 1 and _memory(s) * _time(s, scores) < 1]
        return _ranked(worth_it, "memory", scores)
    faster = [score for score in pool if _is_faster(score)]
    leaner = [score for score in pool if _saves_memory(score) and score not in faster]
    cures = [score for score in pool if _speeds_up_kernels(score) and score not in leaner]
    return (
        _ranked(faster, "time", scores) + _ranked(leaner, "memory", scores) + _ranked(cures, "time", scores)
    )


def towards_the_limit(scores: Scores, goal: Goal) -> list[Score]:
    """While nothing fits in --max-memory: those that come nearer, at any price."""
    nearer = [score for score in _sound(scores) if goal.must_shrink and _memory(score) < 1]
    return _ranked(nearer, "memory", scores)


def worth_adding(scores: Scores, goal: Goal) -> list[Score]:
    """To the best. Faster kernels that a slow host hides may show once it is cured."""
    alone = [score for score in scores if score.variant.parent is None]
    leaner = towards_the_limit(alone, goal) or winners(alone, Goal(goal.aim))
    hidden = [score for score in _sound(alone) if verdict_of(score.comparison.gpu) == "better"]
    return list({score.variant.id: score for score in (*leaner, *winners(alone), *hidden)}.values())


def is_clock_in_doubt(score: Score) -> bool:
    """Whether a rise in its wall time may be the doing of the profiler, which slows the host for good."""
    is_profiled = score.method == "paired" and not score.retimed
    return is_profiled and score.comparison.wall_rose and verdict_of(score.comparison.gpu) != "worse"


def held_back_by_the_clock(scores: Scores, goal: Goal) -> Score | None:
    """The one that would be the best, if its clearly worse wall time were the profiler's doing."""
    by_gpu_time = [
        replace(score, comparison=score.comparison._replace(wall=None, waits_on_host=False))
        if is_clock_in_doubt(score) and verdict_of(score.comparison.gpu) == "better"
        else score
        for score in scores
    ]
    first = [score.variant for score in winners(by_gpu_time, goal)[:1]]
    return next((s for s in scores if s.variant in first and s not in winners(scores, goal)), None)


def _sound(scores: Scores) -> list[Score]:
    return [
        score
        for score in scores
        if score.is_timed
        and score.variant.kind != "against"
        and not (score.differs or (score.code and score.code.unsafe))
        and not (score.confirmation and score.confirmation.holds is False)
    ]


def _is_slower_by_the_clock(score: Score) -> bool:
    """A small rise that is in doubt does not count until the variant is confirmed."""
    is_pending = is_clock_in_doubt(score) and verdict_of(score.comparison.wall) != "worse"
    return score.comparison.wall_rose and not (is_pending and not score.confirmation)


def _is_faster(score: Score) -> bool:
    return score.comparison.time_verdict == "better" and not _is_slower_by_the_clock(score)


def _saves_memory(score: Score) -> bool:
    """At no price in time."""
    found = score.comparison
    is_as_fast = found.time_verdict != "worse" and ratio_of(found.time) <= 1 + GPU_TIME.effect
    return verdict_of(found.peak) == "better" and is_as_fast and not _is_slower_by_the_clock(score)


def _speeds_up_kernels(score: Score) -> bool:
    """A cure whose gain is clear in Inductor's kernels, and too small to show in a step of matmuls.

    GPU time must have fallen, or the work may only have moved out of those kernels. An edit to one kernel
    moves none, so it need not show through the noise of a card whose clock follows its power limit.
    """
    found, code = score.comparison, score.code
    has_fallen = found.time_verdict == "no change" and ratio_of(found.gpu) < 1
    moves_no_work = all(edit.names_a_kernel for edit in score.variant.change)
    return (
        verdict_of(found.kernel) == "better"
        and (has_fallen or (moves_no_work and found.time_verdict in ("no change", "inconclusive")))
        and not _is_slower_by_the_clock(score)
        and verdict_of(found.peak) != "worse"
        and code is not None
        and any(finding.severity != "note" for finding in code.findings_gone)
        and all(finding.severity == "note" for finding in code.findings_new)
    )


def _ranked(pool: Scores, aim: Aim, scores: Scores) -> list[Score]:
    """By the aim, then by the other quantity. Of equals, the simplest and then a plain setting come first."""
    time, memory = partial(_time, scores=scores), partial(_likely_memory, scores=scores)
    left, ranked = list(pool), []
    while left:
        if aim == "time":
            equals = _least(_least(left, time, GPU_TIME.effect), memory, GPU_MEMORY.effect)
        else:
            equals = _least(_least(left, _memory, GPU_MEMORY.effect), time, GPU_TIME.effect)
        ranked.append(min(equals, key=lambda s: (s.variant.depth, s.variant.change.needs_apply, time(s))))
        left.remove(ranked[-1])
    return ranked


def _least(pool: Scores, quantity: Callable[[Score], float], margin: float) -> Scores:
    least = min(map(quantity, pool))
    return [score for score in pool if quantity(score) <= least * (1 + margin)]


def _time(score: Score, scores: Scores) -> float:
    """One with a parent was timed beside that, which tells more than two ratios to the baseline."""
    if _speeds_up_kernels(score):
        return ratio_of(score.comparison.kernel)
    if score.added_time and (parent := _parent(score, scores)):
        return _time(parent, scores) * _clear_ratio(score.added_time)
    return ratio_of(score.comparison.time)


def _peak(score: Score) -> float | None:
    return score.comparison.peak.estimate.value if score.comparison.peak else None


def _memory(score: Score) -> float:
    return _clear_ratio(score.comparison.peak)


def _likely_memory(score: Score, scores: Scores) -> float:
    """An unknown peak must not win against the known one of its parent."""
    parent = _parent(score, scores)
    return _likely_memory(parent, scores) if parent and not score.comparison.peak else _memory(score)


def _clear_ratio(quantity: Measure | None) -> float:
    return ratio_of(quantity) if verdict_of(quantity) in ("better", "worse") else 1.0


def _parent(score: Score, scores: Scores) -> Score | None:
    parent = score.variant.parent
    return next((other for other in scores if parent and other.variant.id == parent.id), None)
