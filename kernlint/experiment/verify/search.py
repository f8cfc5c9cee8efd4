"""What to do next, given the trials so far and the time left. It runs nothing and keeps no state.

The most promising variants are tried alone, then the winners together, then what the best one proposes.
Rewrites are tried all at once, and one by one only if that is no gain.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from kernlint.experiment.verify import choice
from kernlint.experiment.verify.scores import CodeChanges, Score
from kernlint.experiment.verify.variants import BASELINE, Stage, Variant
from kernlint.experiment.verify.verdicts import ratio_of
from kernlint.probe.changes.change import Change

_FEWEST_ALONE = 4  # proposals that are tried however long they take, unless --budget or --max-remedies says
_MOST_PROPOSALS = 16
_MOST_FINALISTS = 3
_ROOM_FOR_LATER = 3  # trials' worth of time that the first stage leaves for building on its winner
_TUNING_TAKES = 7  # times the first guess of what a trial takes
_GAIN_WORTH_TUNING = 0.02
_CLEAR_PREVIEW = 0.03
_PLACES_FOR_A_LOSS = 3  # no more, since a predicted loss has turned out to be the best gain
_SHORTEST_SECONDS = 1.0  # for a trial; one that is found in the work folder takes none


class Task(NamedTuple):
    # "drop": its preview changed no code. "retime": with no profiler. "check": run it once, alone.
    # "confirm": run it alone until its gain shows, a few times at most.
    action: Literal["try", "drop", "analyze", "propose", "retime", "check", "confirm"]
    variant: Variant


class History(NamedTuple):
    scores: Sequence[Score] = ()  # in the order in which their trials began
    proposals: Mapping[str, Sequence[Variant]] = {}  # by the id of the variant that they would add to
    previews: Mapping[str, Score] = {}  # by key

    @property
    def waiting(self) -> list[Variant]:
        """The baseline's proposals that have not been tried, alone or on top of another."""
        tried = {v.key for score in self.scores for v in (score.variant, score.variant.addition) if v}
        untried = (variant for variant in self.proposals.get(BASELINE.id, ()) if variant.key not in tried)
        return [variant for variant in untried if not self.has_answered(variant)]

    def has_answered(self, variant: Variant) -> bool:
        """Whether a trial of several rewrites shows that these match nothing, or has gained with them."""
        gains = [score.variant for score in choice.winners(self.scores)]
        return variant.rewrites and any(
            variant.change - score.idle in (Change(), score.variant.change - score.idle)
            or (score.variant in gains and not variant.change - score.variant.change)
            for score in self.scores
            if score.variant.rewrites and score.status != "unfinished"
        )


class Limits(NamedTuple):
    goal: choice.Goal = choice.Goal()
    asked: Sequence[Variant] = ()
    most_proposals: int | None = None
    workers: int = 1
    is_preview: bool = False


class Budget(NamedTuple):
    seconds: float  # that are left for trials
    first_guess: float  # of what one takes
    is_binding: bool = False  # the user set it
    spare: float = 0  # more seconds, for a search that has found nothing
    at_most: float = math.inf  # seconds until a trial would be cut off


def next_trial(history: History, limits: Limits, budget: Budget) -> Task | None:
    """None when the search is over, or must wait for the trials that are unfinished."""
    return next(_Search(history, limits, budget).tasks(), None)


def next_check(scores: Sequence[Score], goal: choice.Goal, waits_on_host: bool) -> Task | None:
    """The choice must still show its gain in a process of its own, and no loss by the clock.

    What the user asked for gets one too, to check its results.
    """
    if task := next(_analyses(scores), None):
        return task
    finalists = [score for score in scores if score.retimed or score.ran_alone]
    if not (finalists or waits_on_host) and (held_back := choice.held_back_by_the_clock(scores, goal)):
        return Task("retime", held_back.variant)
    unchecked = [score for score in scores if score.method == "paired" and not score.ran_alone]
    for best in choice.winners(scores, goal)[:1]:
        others = [score for score in finalists if score is not best]
        if best in unchecked and len(others) < _MOST_FINALISTS:
            if choice.is_clock_in_doubt(best):
                return Task("retime", best.variant)
            return Task("check" if any(score.ran_alone for score in others) else "confirm", best.variant)
    asked = (s for s in unchecked if s.variant.kind == "setting" and s.status in ("measured", "same code"))
    return next((Task("check", score.variant) for score in asked), None)


def _analyses(scores: Sequence[Score]) -> Iterator[Task]:
    return (Task("analyze", score.variant) for score in scores if score.is_timed and score.code is None)


class _Search:
    def __init__(self, history: History, limits: Limits, budget: Budget) -> None:
        self._history, self._limits, self._budget = history, limits, budget
        self._scores, self._goal = scores, goal = history.scores, limits.goal
        self._tried = [score.variant for score in history.scores]
        self._keys = {variant.key for variant in self._tried}
        self._proposed = sum(variant.stage not in (Stage.ASKED, Stage.COMBINED) for variant in self._tried)
        ranked = choice.winners(scores, goal) or choice.towards_the_limit(scores, goal)
        self._best = next(iter(ranked), None)

    def tasks(self) -> Iterator[Task]:
        """Only the first is ever taken."""
        limits, best, previews = self._limits, self._best, self._history.previews
        stages = {Stage.ASKED, *(variant.stage for variant in self._tried)}
        is_busy = any(score.status == "unfinished" for score in self._scores)
        yield from self._trials(limits.asked, Stage.ASKED)
        for variant in self._history.waiting:
            if variant.key in previews and previews[variant.key].status == "same code":
                yield Task("drop", replace(variant, id=self._id_for(variant)))
        if max(stages) <= Stage.ALONE:
            # A trial on top of the best tells more than one alone, but those cannot be made side by side.
            room = _ROOM_FOR_LATER if limits.workers > 1 or limits.is_preview else math.inf
            yield from self._alone(Stage.ALONE, room)
        if not is_busy:
            yield from _analyses(self._scores)
        if not is_busy and max(stages) <= Stage.ALONE:
            yield from self._under_cuda_graphs()
        if not best or Stage.EXTENDED in stages:
            self._budget = self._budget._replace(seconds=self._budget.seconds + self._budget.spare)
        if not best and (max(stages) == Stage.EXTENDED or not is_busy):
            yield from self._alone(Stage.EXTENDED, 1)
        if not best or is_busy:
            return
        # In each of the last two stages, only the user's own limits hold the first trial back.
        is_due = Stage.COMBINED not in stages and not self._budget.is_binding
        if max(stages) <= Stage.COMBINED and (is_due or self._affords(1)) and self._would_end_in_time():
            yield from self._on_top_of(best, self._other_winners(best), Stage.COMBINED)
        if self._may_propose(1, is_due=Stage.SECOND_LOOK not in stages):
            yield from self._look_again(best, Stage.SECOND_LOOK)

    def _alone(self, stage: Stage, room: float) -> Iterator[Task]:
        # Once CUDA graphs lead, the rest go on top: alone, their gains would hide behind the host's wait.
        # So they do once rewrites lead, which take away many of the kernels that they were meant for.
        best = self._best
        frees_the_host = best and best.variant.replays_graphs and best.method == "paired"
        if (frees_the_host or (best and best.variant.rewrites)) and self._limits.workers == 1:
            return
        if self._may_propose(room, is_due=self._proposed < _FEWEST_ALONE):
            yield from self._trials(self._in_order(self._history.proposals.get(BASELINE.id, ())), stage)

    def _under_cuda_graphs(self) -> Iterator[Task]:
        """A gain in GPU time that costs the host more than it saves may pay there."""
        held_back = choice.held_back_by_the_clock(self._scores, self._goal)
        if held_back and self._may_propose(1, is_due=True):
            yield from self._look_again(held_back, Stage.UNDER_CUDA_GRAPHS)

    def _other_winners(self, best: Score) -> list[Variant]:
        """Those that the best has left something to do for. Those that cure something else come first."""
        code = best.code or CodeChanges()
        gone = {finding.fingerprint for finding in code.findings_gone}
        others = (score.variant for score in choice.worth_adding(self._scores, self._goal))
        uncured = (other for other in others if not (other.cures and other.cures <= gone))
        useful = (other for other in uncured if other.change.kernels.keys() <= code.kernel_keys)
        return sorted(useful, key=lambda other: bool(other.cures) and other.cures <= best.variant.cures)

    def _look_again(self, parent: Score, stage: Stage) -> Iterator[Task]:
        """Add to `parent` what its own code proposes."""
        if (proposals := self._history.proposals.get(parent.variant.id)) is None:
            return iter([Task("propose", parent.variant)])
        wanted = (v for v in self._in_order(proposals) if v.replays_graphs or stage == Stage.SECOND_LOOK)
        return self._on_top_of(parent, wanted, stage)

    def _on_top_of(self, parent: Score, additions: Iterable[Variant], stage: Stage) -> Iterator[Task]:
        added = {tried.addition.key for tried in self._tried if tried.addition and tried.stage == stage}
        merged = (addition.on_top_of(parent.variant) for addition in additions if addition.key not in added)
        return self._trials((v for v in merged if v and not self._history.has_answered(v)), stage)

    def _trials(self, variants: Iterable[Variant], stage: Stage) -> Iterator[Task]:
        new = (variant for variant in variants if variant.key not in self._keys)
        return (Task("try", replace(variant, id=self._id_for(variant), stage=stage)) for variant in new)

    def _id_for(self, variant: Variant) -> str:
        ids = {each.id for each in self._tried}
        return "combined" if variant.parent and "combined" not in ids else f"v{len(ids - {'combined'}) + 1}"

    def _in_order(self, proposals: Sequence[Variant]) -> list[Variant]:
        """By their previews, clear gains go first and a clear loss falls back. The rest keep their order."""
        wants_memory = self._goal.aim_given(self._goal.baseline_peak) == "memory"

        def place(variant: Variant) -> float:
            found = self._history.previews.get(variant.key, Score(variant)).comparison
            gain = 1 - ratio_of(found.peak if wants_memory else found.time)
            delay = _PLACES_FOR_A_LOSS + 0.5 if gain < -_CLEAR_PREVIEW else 0  # behind the one in that place
            return -gain if gain > _CLEAR_PREVIEW else proposals.index(variant) + delay

        new = (v for v in proposals if v.key not in self._keys and not self._history.has_answered(v))
        return sorted(filter(self._has_time_for, new), key=place)

    def _has_time_for(self, variant: Variant) -> bool:
        if self._limits.most_proposals is not None or not any(edit.autotunes for edit in variant.change):
            return True
        is_worth_it = variant.expected_gain >= _GAIN_WORTH_TUNING and not self._budget.is_binding
        seconds = self._budget.at_most if is_worth_it else min(self._budget.seconds, self._budget.at_most)
        return _TUNING_TAKES * self._budget.first_guess <= seconds

    def _may_propose(self, room: float, is_due: bool) -> bool:
        """`is_due`: only the user's own limits hold it back."""
        most = self._limits.most_proposals
        if (most is not None and self._proposed >= most) or not self._would_end_in_time():
            return False
        if self._budget.is_binding:
            return not self._proposed or self._affords(1 if is_due else room)
        return most is not None or is_due or (self._proposed < _MOST_PROPOSALS and self._affords(room))

    def _affords(self, trials: float) -> bool:
        return trials * self._seconds_a_trial <= self._budget.seconds

    def _would_end_in_time(self) -> bool:
        """The first trial is begun in any case."""
        return not self._scores or self._seconds_a_trial <= self._budget.at_most

    @property
    def _seconds_a_trial(self) -> float:
        spent = [score.seconds for score in self._scores if score.seconds is not None]
        return max(statistics.median(spent or [self._budget.first_guess]), _SHORTEST_SECONDS)
