"""What a search's choice must still show: its gain in a fresh process, and no loss by the clock."""

from __future__ import annotations

from kernlint.experiment.verify import choice, rows, verdicts
from kernlint.experiment.verify.fresh import FreshRuns
from kernlint.experiment.verify.paired import PairedSteps
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.rows import Entry
from kernlint.experiment.verify.search import Search
from kernlint.model.verification import Variant

_MOST_FINALISTS = _MOST_ROUNDS = 3


class Finals:
    def __init__(self, request: Request, search: Search, fresh: FreshRuns, paired: PairedSteps) -> None:
        self._request, self._search, self._fresh, self._paired = request, search, fresh, paired
        self._goal = choice.Goal(request.goal, request.max_memory)

    def run(self) -> None:
        """The choice gets a process of its own. So does what the user asked for, to check its results."""
        baseline, *variants = self._search.rows()
        held_back = choice.held_back_by_the_clock(variants, self._goal, baseline)
        if held_back and not verdicts.waits_on_host(self._fresh.baseline.samples):
            self._retime(self._search.entry_of(held_back))
        for place in range(_MOST_FINALISTS):
            best = self._best()
            if best is None or (entry := self._search.entry_of(best)).fresh:
                break
            if choice.is_clock_in_doubt(best):
                self._retime(entry)
            if not entry.fresh and (still := self._best()) and still.id == best.id:
                self._run_alone(entry, is_favourite=not place)
        for entry in self._search.entries:
            was_tried = entry.outcome and entry.outcome.failure in (None, "same code")
            if entry.candidate.kind == "setting" and was_tried and not entry.fresh:
                self._run_alone(entry, is_favourite=False)

    def _best(self) -> Variant | None:
        baseline, *variants = self._search.rows()
        return next(iter(choice.winners(variants, self._goal, baseline)), None)

    def _retime(self, entry: Entry) -> None:
        """Pairs tell far more than processes, each of which finds the host in another state."""
        entry.unprofiled = self._paired.without_a_profiler(entry.candidate)
        if entry.unprofiled:
            return
        entry.confirmation = alone = self._fresh.run_once(entry.candidate)
        if not alone.failure and alone.agrees is not False:
            self._fresh.time_in_rounds(alone, lambda: len(alone.samples) >= _MOST_ROUNDS)  # one may be lucky
            entry.unprofiled = None if alone.failure else alone

    def _run_alone(self, entry: Entry, is_favourite: bool) -> None:
        """Only the favourite gets more rounds than were asked for, if its gain does not show at once."""
        assert entry.outcome
        entry.confirmation = alone = self._fresh.run_once(entry.candidate)
        if alone.failure or entry.outcome.failure:
            return

        def is_settled() -> bool:
            if not is_favourite or alone.agrees is False or len(alone.samples) >= _MOST_ROUNDS:
                return True
            return rows.is_confirmed(entry, self._fresh.baseline)

        if self._request.rounds or not is_settled():
            self._fresh.time_in_rounds(alone, is_settled)
