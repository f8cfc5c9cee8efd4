"""Which variant to try next: the most promising alone, then the winners together, then a second look."""

from __future__ import annotations

import math
import statistics
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from kernlint.experiment.samples import typical
from kernlint.experiment.verify import candidates, choice, verdicts
from kernlint.experiment.verify.candidates import Candidate
from kernlint.experiment.verify.clock import Clock
from kernlint.experiment.verify.preview import Forecast
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.rows import Entry, build_rows, describe_progress
from kernlint.experiment.verify.trying import Evaluator, Tried
from kernlint.model.verification import Variant

_FEWEST_ALONE = 4  # proposals that are tried however long they take, unless --budget or --max-remedies says
_MOST_PROPOSALS = 16
_ROOM_FOR_LATER = 3  # variants' worth of time that the first round leaves for building on its winner
_TUNING_TAKES = 7  # times the first guess of what a variant takes
_PROMISE_WORTH_TUNING = 0.02
_CLEAR_FORECAST = 0.03
_PLACES_FOR_A_LOSS = 3  # no more, since a predicted loss has turned out to be the best gain
_SHORTEST_SECONDS = 1.0  # for a variant; one that is found in the work folder takes none


@dataclass
class Pace:
    """Whether there is time for more variants."""

    clock: Clock
    allowance: float  # seconds
    is_binding: bool  # a --budget, which also counts waits for the GPU
    reserve: float  # for confirming the choice
    first_guess: float  # of what a variant takes
    spare: float = 0  # more seconds, for a search that has found nothing
    spent: list[float] = field(default_factory=list)

    @property
    def used(self) -> float:
        return self.clock.seconds - (0 if self.is_binding else self.clock.waited)

    def affords(self, variants: float) -> bool:
        each = max(statistics.median(self.spent or [self.first_guess]), _SHORTEST_SECONDS)
        return self.has_left(variants * each)

    def has_left(self, seconds: float) -> bool:
        return self.used + seconds + self.reserve <= self.allowance


class Search:
    def __init__(
        self, request: Request, evaluator: Evaluator, baseline: Tried, pace: Pace, tell: Callable[[str], None]
    ) -> None:
        self._request, self._evaluator, self._pace, self._tell = request, evaluator, pace, tell
        self._goal = choice.Goal(request.goal, request.max_memory)
        self._lock = threading.Lock()
        self._proposals_tried = 0
        self._taken: set[str] = set()
        self.baseline = baseline
        self.entries: list[Entry] = []
        self.waiting: list[Candidate] = []  # proposed, and not tried
        self.forecast: Forecast | None = None

    def rows(self) -> list[Variant]:
        return build_rows(self.baseline, self.entries)

    def entry_of(self, row: Variant) -> Entry:
        return next(entry for entry in self.entries if entry.candidate.id == row.id)

    def propose(self) -> None:
        self.waiting = self._proposals_for(self.baseline)

    def run(self, asked: list[Candidate]) -> None:
        queue = list({candidate.key: candidate for candidate in asked}.values())
        # A trial on top of the leader tells more than one alone, but those cannot be made side by side.
        is_wide = self._evaluator.lanes > 1 or self.baseline.method == "estimated"
        room = _ROOM_FOR_LATER if is_wide else math.inf
        self._side_by_side(lambda: queue.pop(0) if queue else self._next_alone(room))
        self._free_the_host()
        if self._leader() is None:
            self._pace.allowance += self._pace.spare
            self._side_by_side(lambda: None if self._leader() else self._next_alone(1))
        self._build_on_the_leader(self._other_winners, are_proposals=False)
        self._build_on_the_leader(self._second_look, are_proposals=True)

    def _side_by_side(self, take_next: Callable[[], Candidate | None]) -> None:
        def work() -> None:
            while True:
                with self._lock:
                    candidate = take_next()
                    if candidate is None:
                        return
                    entry = self._enter(candidate)
                self._try(entry, None)

        with ThreadPoolExecutor(self._evaluator.lanes) as pool:
            for future in [pool.submit(work) for _ in range(self._evaluator.lanes)]:
                future.result()

    def _next_alone(self, room: float) -> Candidate | None:
        ranked = [] if self._leader_frees_the_host() else self._in_order(self.waiting)
        if not (ranked and self._may_propose(room, self._proposals_tried < _FEWEST_ALONE)):
            return None
        self._proposals_tried += 1
        return ranked[0]

    def _leader_frees_the_host(self) -> bool:
        """Then the rest go on top of it: alone, their gains would hide behind the wait that it removes."""
        replaying = [
            entry
            for entry in self.entries
            if entry.candidate.replays_graphs and entry.outcome and entry.outcome.method == "paired"
        ]
        # Finding the leader waits for the analysis that would otherwise run beside the next trial.
        return self._evaluator.lanes == 1 and any(entry is self._leader() for entry in replaying)

    def _free_the_host(self) -> None:
        """A gain in GPU time that costs the host more than it saves may pay under CUDA graphs."""
        baseline, *rows = self.rows()
        held_back = choice.held_back_by_the_clock(rows, self._goal, baseline)
        if held_back is None or not self._may_propose(1, is_due=True):
            return
        entry = self.entry_of(held_back)
        replaying = next((each for each in self._second_look(entry) if each.replays_graphs), None)
        if merged := replaying and replaying.on_top_of(entry.candidate):
            self._proposals_tried += 1
            self._try(self._enter(merged), entry.outcome)

    def _in_order(self, proposals: list[Candidate]) -> list[Candidate]:
        """Those that are left to try, once those whose preview changed no code are dropped."""
        for candidate in self.waiting:
            if (preview := self._preview_of(candidate)) and preview.failure:
                entry = self._enter(candidate)
                entry.outcome = replace(preview, change=entry.candidate)
        left = [each for each in proposals if each.key not in self._taken and self._has_time_for(each)]
        return sorted(left, key=self._forecast_order)

    def _may_propose(self, room: float, is_due: bool) -> bool:
        """`is_due`: only the user's own limits hold it back."""
        most, pace = self._request.max_remedies, self._pace
        if most is not None and self._proposals_tried >= most:
            return False
        if pace.is_binding:
            return not self._proposals_tried or pace.affords(1 if is_due else room)
        return most is not None or is_due or (self._proposals_tried < _MOST_PROPOSALS and pace.affords(room))

    def _preview_of(self, candidate: Candidate) -> Tried | None:
        return self.forecast.of(candidate) if self.forecast else None

    def _has_time_for(self, candidate: Candidate) -> bool:
        pace = self._pace
        if not candidate.tunes or self._request.max_remedies is not None:
            return True
        is_worth_it = candidate.promise >= _PROMISE_WORTH_TUNING and not pace.is_binding
        return is_worth_it or pace.has_left(_TUNING_TAKES * pace.first_guess)

    def _forecast_order(self, candidate: Candidate) -> float:
        """Clear gains go first, and a clear loss falls back. The rest keep the order of their proposal."""
        preview, place = self._preview_of(candidate), candidate.place
        if not preview or preview.failure:
            return place
        comparison = verdicts.compare(preview, self.baseline)
        wants_memory = self._goal.aim_given(self.baseline.peak_bytes) == "memory"
        ratio = choice.ratio_of(comparison.peak if wants_memory else comparison.time)
        if ratio < 1 - _CLEAR_FORECAST:
            return ratio - 1
        if ratio > 1 + _CLEAR_FORECAST:
            return place + _PLACES_FOR_A_LOSS + 0.5  # behind the one that has that place
        return place

    def _build_on_the_leader(
        self, additions: Callable[[Entry], Iterator[Candidate]], are_proposals: bool
    ) -> None:
        """Each addition is tried on top of the best so far, and the first one whatever the allowance."""
        added: set[str] = set()
        while leader := self._leader():
            is_due = not added
            if are_proposals and not self._may_propose(1, is_due):
                return
            if not (self._pace.affords(1) or are_proposals or (is_due and not self._pace.is_binding)):
                return
            for addition in additions(leader):
                merged = addition.on_top_of(leader.candidate)
                if addition.key not in added and merged and merged.key not in self._taken:
                    break
            else:
                return
            added.add(addition.key)
            self._proposals_tried += are_proposals
            self.waiting = [candidate for candidate in self.waiting if candidate.key != addition.key]
            self._try(self._enter(merged), leader.outcome)

    def _other_winners(self, leader: Entry) -> Iterator[Candidate]:
        """Those that the leader has left something to do for. Those that cure something else come first."""
        baseline, *rows = self.rows()
        by_id = {entry.candidate.id: entry.candidate for entry in self.entries}
        others = [by_id[row.id] for row in choice.helpers(rows, self._goal, baseline)]
        gone = {f.fingerprint for row in rows if row.id == leader.candidate.id for f in row.findings_gone}
        generated = leader.outcome and leader.outcome.generated
        kernels = generated.kernel_keys if generated else frozenset()
        useful = (
            other
            for other in others
            if not (other.cures and other.cures <= gone) and other.fix.launch_configs.keys() <= kernels
        )
        yield from sorted(
            useful, key=lambda other: bool(other.cures) and other.cures <= leader.candidate.cures
        )

    def _second_look(self, leader: Entry) -> Iterator[Candidate]:
        """At the kernels that are the slowest under the leader."""
        assert leader.outcome
        if leader.proposals is None:
            leader.proposals = self._proposals_for(leader.outcome)
        yield from self._in_order(leader.proposals)

    def _proposals_for(self, outcome: Tried) -> list[Candidate]:
        report = None if self._request.max_remedies == 0 else self._evaluator.examine(outcome)
        if report is None:
            return []
        # A profiler slows the host for good. Without one, it kept up with the baseline's own steps.
        measured = bool(verdicts.waits_on_host(outcome.samples, typical(self.baseline.samples).wall_time_us))
        waits = None if outcome.method == "estimated" else measured
        proposed = candidates.proposed(report, self._goal.aim_given(outcome.peak_bytes), waits)
        usable = (each for each in proposed if each.can_be_previewed or outcome.method != "estimated")
        return [replace(each, place=place) for place, each in enumerate(usable)]

    def _leader(self) -> Entry | None:
        baseline, *rows = self.rows()
        ranked = choice.winners(rows, self._goal, baseline) or choice.towards_the_limit(
            rows, self._goal, baseline
        )
        return self.entry_of(ranked[0]) if ranked else None

    def _enter(self, candidate: Candidate) -> Entry:
        ids = {entry.candidate.id for entry in self.entries}
        is_first_combination = candidate.kind == "combination" and "combined" not in ids
        name = "combined" if is_first_combination else f"v{len(ids - {'combined'}) + 1}"
        entry = Entry(replace(candidate, id=name), preview=self._preview_of(candidate))
        self._taken.add(candidate.key)
        self.waiting = [other for other in self.waiting if other.key != candidate.key]
        self.entries.append(entry)
        return entry

    def _try(self, entry: Entry, rival: Tried | None) -> None:
        self._tell(f"{entry.candidate.id}: {entry.candidate.title}")
        if self.forecast:
            self.forecast.forget(entry.candidate)
        began = self._pace.used
        entry.outcome = self._evaluator.evaluate(entry.candidate, rival)
        self._pace.spent.append(self._pace.used - began)
        self._keep_time_to_confirm(entry.outcome)
        entry.preview = self._preview_of(entry.candidate)
        self._tell(
            f"  {entry.candidate.id}: {describe_progress(entry.outcome, self.baseline, self._pace.spent[-1])}"
        )

    def _keep_time_to_confirm(self, outcome: Tried) -> None:
        """Once there is a gain, a trial that takes longer than expected is cut off rather than its proof."""
        comparison = verdicts.compare(outcome, self.baseline)
        if "better" in (comparison.time_verdict, verdicts.verdict_of(comparison.peak)):
            self._pace.clock.kept_back = self._pace.reserve
