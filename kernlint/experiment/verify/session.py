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
from kernlint.cores import capture_workers
from kernlint.errors import KernlintError
from kernlint.experiment.intervals import CONFIDENCE
from kernlint.experiment.runs import Run
from kernlint.experiment.verify import choice
from kernlint.experiment.verify.clock import Cancelled, Clock
from kernlint.experiment.verify.driver import Driver, Reserve
from kernlint.experiment.verify.fresh import MOST_ROUNDS, FreshRuns
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.notes import caveats
from kernlint.experiment.verify.paired import PairedSteps
from kernlint.experiment.verify.preview import BackgroundPreviews, Previewer
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.result import to_json
from kernlint.experiment.verify.rows import build_rows
from kernlint.experiment.verify.search import Budget
from kernlint.experiment.verify.workspace import RESULT, open_workspace
from kernlint.files import write_atomically
from kernlint.model.verification import Verification
from kernlint.probe.redaction import redact, redact_command

# With no --budget, a search takes on more variants for this many times the first run, within these bounds.
_SEARCH_FACTOR, _SEARCH_SECONDS = 2.5, (40.0, 150.0)
_CACHED_SHARE = 0.7  # of compiling, that warm caches save: tracing remains
_RESERVE_FACTOR = 1.5  # a variant's fresh process may take that much longer than the baseline's would
_DEADLINE_SECONDS = 275.0  # after the first run. The rest of five minutes is to stop and write the result


def verify(request: Request, tell: Callable[[str], None]) -> Verification:
    """Measure or estimate, and leave the result in the request's folder. An interrupt keeps what is done."""
    clock = Clock(request.budget)
    with open_workspace(request), clock.heeding_signals():
        result = Session(Launcher(request, clock, tell)).run()
        write_atomically(request.folder / RESULT, to_json(result))
    return result


class Session:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._request = launcher, launcher.request
        self._driver = Driver(launcher)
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
        previewer = Previewer(self._launcher, card, request.jobs or capture_workers())
        baseline = previewer.baseline
        if baseline.failure or not baseline.samples:
            problem = baseline.detail or (baseline.generated and baseline.generated.problem)
            raise KernlintError(problem or "the program compiled nothing that a step runs")
        self._start_the_deadline()
        self._driver.begin(previewer, baseline)
        budget = Budget(request.budget or math.inf, baseline.runs[0].seconds, bool(request.budget))
        self._driver.search(budget)

    def _measure(self) -> None:
        request, launcher, driver = self._request, self._launcher, self._driver
        fate = "Whatever it writes is really written" if request.policy.no_sandbox else "It runs in a sandbox"
        launcher.tell(
            f"verify will start the program a few times, and try the variants while it runs. {fate}, "
            "and it is stopped before its end."
        )
        fresh = FreshRuns(launcher)
        self._start_the_deadline()
        first, self._timed_steps = fresh.baseline.runs[0], fresh.window.steps
        rank = first.ranks[0]
        launcher.tell(f"a step is {rank.step}; timing starts after step {rank.skipped_steps}")
        paired = PairedSteps(launcher, fresh)
        budget, reserve = self._budget_after(first)
        driver.begin(paired, fresh.baseline)
        gpu_name, graphs = rank.gpu_name, fresh.baseline.graphs
        card = next(filter(None, (card_for(g.device, gpu_name, request.cards) for g in graphs)), None)
        # The first proposals would be measured before their previews were ready.
        later = driver.history().waiting[2:]
        driver.previews = BackgroundPreviews(launcher, card if gpu_name else None, later)
        self._search_and_confirm(fresh, paired, budget, reserve)
        # Results are checked last, and where those of several rewrites differ, each alone may be right.
        if any(score.differs and score.variant.rewrites for score in driver.scores()):
            self._search_and_confirm(fresh, paired, budget, reserve)

    def _search_and_confirm(
        self, fresh: FreshRuns, paired: PairedSteps, budget: Budget, reserve: Reserve
    ) -> None:
        driver = self._driver
        assert driver.previews
        try:
            with contextlib.closing(driver.previews), contextlib.closing(paired):
                driver.search(budget, reserve)
        except Cancelled:
            self._launcher.close()  # the trial that was cut off
            driver.confirm(fresh, paired)
            raise
        driver.confirm(fresh, paired)

    def _start_the_deadline(self) -> None:
        if not self._request.says_how_long:
            self._launcher.clock.end_within(_DEADLINE_SECONDS)

    def _budget_after(self, first: Run) -> tuple[Budget, Reserve]:
        compiling = _CACHED_SHARE * first.compile_seconds
        confirming = _RESERVE_FACTOR * (first.seconds - compiling)
        # Its reference may have to run as eager code. Without dropout, the variant is also compiled anew.
        checking = first.seconds - compiling + first.seconds * first.has_dropout
        reserve = Reserve(confirming, confirming + checking)
        if seconds := self._request.budget:
            return Budget(seconds, compiling, is_binding=True), reserve
        searching = sorted([_SEARCH_FACTOR * first.seconds, *_SEARCH_SECONDS])[1]
        until = self._launcher.clock.working_seconds + searching
        return Budget(until, compiling, spare=_SEARCH_SECONDS[1] - searching), reserve

    def _result(self, stopped: Literal["budget", "interrupt"] | None) -> Verification:
        request, driver, clock = self._request, self._driver, self._launcher.clock
        tried = driver.trials.values()
        for trials in tried:
            trials.is_analysed = True
        # Only a search that was cut short may end with an unconfirmed choice.
        chosen = (
            score.variant.id
            for score in choice.winners(driver.scores(), driver.goal)
            if score.method != "paired"
            or score.confirmation
            or (stopped and not (choice.is_clock_in_doubt(score) and request.goal == "time"))
        )
        result = Verification(
            command=redact_command(request.command),
            variants=tuple(build_rows(driver.baseline, tried)),
            best=next(chosen, None),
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
        if not driver.baseline.runs:
            return result
        ranks = driver.baseline.runs[0].ranks
        return replace(
            result,
            step=ranks[0].step,
            skipped_steps=ranks[0].skipped_steps,
            timed_steps=self._timed_steps,
            ranks=len(ranks),
            gpu_name=ranks[0].gpu_name,
            notes=(*self._about_the_deadline(stopped), *self._untried(), *caveats(driver.baseline, tried)),
        )

    def _about_the_deadline(self, stopped: str | None) -> list[str]:
        note = "By default verify ends within five minutes of the first run. --budget gives it longer."
        return [note] if stopped == "budget" and not self._request.budget else []

    def _untried(self) -> list[str]:
        request, driver = self._request, self._driver
        if waiting := driver.history().waiting:
            titles = "; ".join(variant.title for variant in waiting)
            limit = "a longer --budget" if request.max_remedies is None else "a higher --max-remedies"
            return [f"Left to try, by --resume with {limit}: {titles}."]
        return [] if driver.trials else ["Nothing was proposed. --set KEY=VALUE tries any setting."]
