"""The order of work: the baseline, the search, and the confirmation of its choice.

What has been measured is kept on disk, so resuming is doing the same again and finding it there.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from kernlint.analysis.cards import card_for, find_card
from kernlint.cores import usable_cores
from kernlint.errors import KernlintError
from kernlint.experiment.intervals import CONFIDENCE
from kernlint.experiment.outcome import Outcome
from kernlint.experiment.starts import Start
from kernlint.experiment.verify import candidates, choice, rows
from kernlint.experiment.verify.candidates import BASELINE
from kernlint.experiment.verify.clock import Cancelled, Clock
from kernlint.experiment.verify.finals import Finals
from kernlint.experiment.verify.fresh import MOST_ROUNDS, FreshRuns
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.paired import PairedSteps
from kernlint.experiment.verify.preview import Forecast, Regenerator, lanes_for
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.result import to_json
from kernlint.experiment.verify.search import Pace, Search
from kernlint.experiment.verify.trying import Evaluator, Tried
from kernlint.experiment.verify.workspace import RESULT, State, open_workspace
from kernlint.files import write_atomically
from kernlint.model.verification import Verification
from kernlint.probe.redaction import redact, redact_command

# With no --budget, a search takes on more variants for this many times the first run, within these bounds.
_SEARCH_FACTOR, _SEARCH_SECONDS = 2.5, (40.0, 150.0)
_CACHED_SHARE = 0.7  # of compiling, that warm caches save: tracing remains
_RESERVE_FACTOR = 1.5  # a variant's fresh process may take that much longer than the baseline's would


def verify(request: Request, tell: Callable[[str], None]) -> Verification:
    """Measure or estimate, and leave the result in the request's folder. An interrupt keeps what is done."""
    clock = Clock(request.budget)
    with open_workspace(request) as state, clock.heeding_signals():
        result = Session(Launcher(request, clock, tell), state).run()
        write_atomically(request.folder / RESULT, to_json(result))
    return result


class Session:
    def __init__(self, launcher: Launcher, state: State) -> None:
        self._launcher, self._request, self._state = launcher, launcher.request, state
        self._goal = choice.Goal(self._request.goal, self._request.max_memory)
        self._search: Search | None = None
        self._timed_steps: int | None = None

    def run(self) -> Verification:
        stopped: Literal["budget", "interrupt"] | None = None
        try:
            with contextlib.closing(self._launcher):
                self._preview() if self._request.gpu else self._measure()
        except Cancelled:
            stopped = "interrupt" if self._launcher.clock.interrupted else "budget"
        return self._result(stopped)

    def _preview(self) -> None:
        request, tell = self._request, self._launcher.tell
        card = find_card(request.gpu or "", request.cards)
        tell(f"verify will generate each variant's code for the {card.name}. Nothing is run or timed.")
        regenerator = Regenerator(self._launcher, card, request.jobs or lanes_for(usable_cores()))
        baseline = regenerator.baseline
        if baseline.failure or not baseline.samples:
            problem = baseline.detail or (baseline.generated and baseline.generated.problem)
            raise KernlintError(problem or "the program compiled nothing that a step runs")
        seconds = baseline.starts[0].seconds
        pace = Pace(self._launcher.clock, request.budget or math.inf, bool(request.budget), 0, seconds)
        search = self._begin(regenerator, baseline, pace)
        search.run(candidates.asked_for(request, rows.torch_version(baseline)))

    def _measure(self) -> None:
        request, launcher = self._request, self._launcher
        fate = "Whatever it writes is really written" if request.policy.no_sandbox else "It runs in a sandbox"
        launcher.tell(
            f"verify will start the program a few times, and try the variants while it runs. {fate}, "
            "and it is stopped before its end."
        )
        fresh = FreshRuns(launcher, self._state)
        first, self._timed_steps = fresh.baseline.starts[0], fresh.window.steps
        launcher.tell(
            f"a step is {first.ranks[0].step}; timing starts after step {first.ranks[0].skipped_steps}"
        )
        paired = PairedSteps(launcher, fresh)
        search = self._begin(paired, fresh.baseline, self._pace_after(first))
        graphs = fresh.baseline.generated.graphs if fresh.baseline.generated else ()
        gpu_name = first.ranks[0].gpu_name
        card = next(filter(None, (card_for(g.device, gpu_name, request.cards) for g in graphs)), None)
        # The first proposals would be measured before their previews were ready.
        search.forecast = Forecast(launcher, card if gpu_name else None, search.waiting[2:])
        try:
            with contextlib.closing(search.forecast), contextlib.closing(paired):
                search.run(candidates.asked_for(request, first.ranks[0].torch_version))
        except Cancelled:
            launcher.close()  # the trial that was cut off
            self._confirm(search, fresh, paired)
            raise
        self._confirm(search, fresh, paired)

    def _confirm(self, search: Search, fresh: FreshRuns, paired: PairedSteps) -> None:
        clock = self._launcher.clock
        clock.kept_back = 0
        clock.check()
        Finals(self._request, search, fresh, paired).run()

    def _pace_after(self, first: Start) -> Pace:
        clock, compiling = self._launcher.clock, _CACHED_SHARE * first.compile_seconds
        if budget := self._request.budget:
            return Pace(clock, budget, True, _RESERVE_FACTOR * (first.seconds - compiling), compiling)
        searching = sorted([_SEARCH_FACTOR * first.seconds, *_SEARCH_SECONDS])[1]
        allowance, spare = clock.seconds - clock.waited + searching, _SEARCH_SECONDS[1] - searching
        return Pace(clock, allowance, False, 0, compiling, spare)

    def _begin(self, evaluator: Evaluator, baseline: Tried, pace: Pace) -> Search:
        self._search = Search(self._request, evaluator, baseline, pace, self._launcher.tell)
        self._search.propose()
        return self._search

    def _result(self, stopped: Literal["budget", "interrupt"] | None) -> Verification:
        request, search, clock = self._request, self._search, self._launcher.clock
        baseline, *variants = search.rows() if search else rows.build_rows(Outcome(BASELINE), [])
        ranked = choice.winners(variants, self._goal, baseline)
        for row in [row for row in ranked if row.method == "paired" and not row.confirmation]:
            if stopped is None or (choice.is_clock_in_doubt(row) and request.goal == "time"):
                ranked.remove(row)  # only a search that was cut short may end with an unconfirmed choice
        result = Verification(
            command=redact_command(request.command),
            variants=(baseline, *variants),
            best=ranked[0].id if ranked else None,
            stopped=stopped,
            rounds=request.rounds or MOST_ROUNDS,
            confidence=CONFIDENCE,
            evidence="estimated" if request.gpu else "measured",
            goal=request.goal,
            max_memory=request.max_memory,
            starts=len(self._launcher.programs),
            seconds=clock.seconds,
            seconds_waited=clock.waited,
            safety_checked=True,
            withheld=tuple(map(redact, self._launcher.withheld().sentences())),
        )
        if search is None:
            return result
        ranks = search.baseline.starts[0].ranks
        return replace(
            result,
            step=ranks[0].step,
            skipped_steps=ranks[0].skipped_steps,
            timed_steps=self._timed_steps,
            ranks=len(ranks),
            gpu_name=ranks[0].gpu_name,
            notes=(*self._untried(search), *rows.caveats(search.baseline, search.entries)),
        )

    def _untried(self, search: Search) -> list[str]:
        request = self._request
        if search.waiting:
            titles = "; ".join(candidate.title for candidate in search.waiting)
            limit = "a longer --budget" if request.max_remedies is None else "a higher --max-remedies"
            return [f"Left to try, by --resume with {limit}: {titles}."]
        return [] if search.entries else ["Nothing was proposed. --set KEY=VALUE tries any setting."]
