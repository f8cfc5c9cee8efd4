"""Carries out what the search asks for. The threads, the clock and the trials so far are all here."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent import futures
from typing import NamedTuple

from kernlint.experiment.runs import typical
from kernlint.experiment.verify import variants, verdicts
from kernlint.experiment.verify.choice import Goal
from kernlint.experiment.verify.fresh import FreshRuns
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.paired import PairedSteps
from kernlint.experiment.verify.preview import BackgroundPreviews, Previewer
from kernlint.experiment.verify.scores import Score, Trials, score
from kernlint.experiment.verify.search import Budget, History, Limits, Task, next_check, next_trial
from kernlint.experiment.verify.trial import Trial
from kernlint.experiment.verify.variants import Variant
from kernlint.text import format_time

_MOST_ROUNDS = 3  # to confirm a gain


class Reserve(NamedTuple):
    """The seconds that are kept for confirming a gain."""

    usual: float = 0
    for_rewrites: float = 0


class Driver:
    def __init__(self, launcher: Launcher) -> None:
        self._request, self._clock, self._tell = launcher.request, launcher.clock, launcher.tell
        self.baseline = Trial(variants.BASELINE)
        self.trials: dict[str, Trials] = {}  # by id
        self.previews: BackgroundPreviews | None = None
        self._proposals: dict[str, Sequence[Variant]] = {}

    def begin(self, evaluator: PairedSteps | Previewer, baseline: Trial) -> None:
        """Analysing the baseline takes long, and an interrupt there must not lose its measurement."""
        self._evaluator, self.baseline = evaluator, baseline
        self._propose(baseline)

    @property
    def goal(self) -> Goal:
        """A short program's first run has no samples, so the baseline's peak may become known late."""
        return Goal(self._request.goal, self._request.max_memory, self.baseline.peak_bytes)

    def scores(self) -> list[Score]:
        return [score(trials, self.baseline) for trials in self.trials.values()]

    def history(self) -> History:
        ready = self.previews.ready() if self.previews else {}
        previews = {key: score(Trials(each.variant, each), self.baseline) for key, each in ready.items()}
        return History(self.scores(), self._proposals, previews)

    def search(self, budget: Budget, reserve: Reserve = Reserve()) -> None:  # noqa: B008
        """`budget` counts from the start of the verification."""
        asked = variants.asked_for(self._request, self.baseline.torch_version)
        workers, is_preview = self._evaluator.workers, bool(self._request.gpu)
        running: set[futures.Future[None]] = set()
        with futures.ThreadPoolExecutor(workers) as pool:
            while True:
                limits = Limits(self.goal, asked, self._request.max_remedies, workers, is_preview)
                kept = max(reserve.usual, self._clock.kept_back) if budget.is_binding else 0
                seconds = budget.seconds - kept - self._clock.working_seconds
                left = budget._replace(seconds=seconds, at_most=self._clock.seconds_to_the_deadline)
                task = next_trial(self.history(), limits, left) if len(running) < workers else None
                if task and task.action == "try":
                    self.trials[task.variant.id] = Trials(task.variant)
                    running.add(pool.submit(self._try, self.trials[task.variant.id], reserve))
                elif task:
                    self._do(task)
                elif not running:
                    return
                else:
                    done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                    for future in done:
                        future.result()

    def confirm(self, fresh: FreshRuns, paired: PairedSteps) -> None:
        self._clock.kept_back = 0
        self._clock.check()
        waits_on_host = verdicts.waits_on_host(self.baseline.samples)
        while task := next_check(self.scores(), self.goal, waits_on_host):
            trials = self.trials[task.variant.id]
            if task.action == "analyze":
                self._do(task)
            elif task.action == "retime":
                self._retime(trials, fresh, paired)
            else:
                self._run_alone(trials, fresh, until_it_shows=task.action == "confirm")

    def _do(self, task: Task) -> None:
        variant = task.variant
        if task.action == "drop":
            why = "it changes no code generated without the GPU"
            self.trials[variant.id] = Trials(variant, Trial(variant, "estimated", "same code", why))
        elif task.action == "analyze":
            self.trials[variant.id].is_analysed = True
        elif first := self.trials[variant.id].first:
            self._propose(first)

    def _propose(self, trial: Trial) -> None:
        """For the kernels that are the slowest under this variant."""
        report = None if self._request.max_remedies == 0 else self._evaluator.examine(trial)
        is_preview = trial.method == "estimated"
        # A profiler slows the host for good. Without one, it kept up with the baseline's own steps.
        waits = verdicts.waits_on_host(trial.samples, typical(self.baseline.samples).wall_time_us)
        aim = self.goal.aim_given(trial.peak_bytes)
        proposed = variants.proposed(report, aim, None if is_preview else waits) if report else []
        self._proposals[trial.variant.id] = [v for v in proposed if v.can_be_previewed or not is_preview]

    def _try(self, trials: Trials, reserve: Reserve) -> None:
        variant, began = trials.variant, self._clock.working_seconds
        self._tell(f"{variant.id}: {variant.title}")
        if self.previews:
            self.previews.forget(variant)
        parent = self.trials[variant.parent.id].first if variant.parent else None
        trial = self._evaluator.evaluate(variant, parent)
        trials.preview = self.previews.ready().get(variant.key) if self.previews else None
        trials.seconds, trials.first = self._clock.working_seconds - began, trial
        found = verdicts.compare(trial, self.baseline)
        if "better" in (found.time_verdict, verdicts.verdict_of(found.peak)):
            # A trial that overruns is now cut off, and not this gain's proof.
            needed = reserve.for_rewrites if variant.rewrites else reserve.usual
            self._clock.kept_back = max(self._clock.kept_back, needed)
        took = format_time(trials.seconds * 1e6)
        matched = f"as {variant.change - trial.idle}, " if trial.idle and not trial.failure else ""
        self._tell(f"  {variant.id}: {matched}{trial.failure or _describe(found)}; took {took}")

    def _retime(self, trials: Trials, fresh: FreshRuns, paired: PairedSteps) -> None:
        """Pairs tell far more than processes, each of which finds the host in another state."""
        trials.unprofiled = paired.without_a_profiler(trials.variant)
        if trials.unprofiled:
            return
        trials.alone = alone = fresh.run_once(trials.variant)
        if not (alone.failure or alone.differs):
            fresh.time_in_rounds(alone, lambda: len(alone.samples) >= _MOST_ROUNDS)  # one may be lucky
            trials.unprofiled = None if alone.failure else alone

    def _run_alone(self, trials: Trials, fresh: FreshRuns, until_it_shows: bool) -> None:
        trials.alone = alone = fresh.run_once(trials.variant)

        def is_settled() -> bool:
            if not until_it_shows or alone.differs or len(alone.samples) >= _MOST_ROUNDS:
                return True
            confirmation = score(trials, self.baseline).confirmation
            return confirmation is None or confirmation.holds is not False

        if not (alone.failure or trials.failed) and (self._request.rounds or not is_settled()):
            fresh.time_in_rounds(alone, is_settled)


def _describe(found: verdicts.Comparison) -> str:
    quantities = {"wall time" if found.by_wall else "GPU time": found.time, "memory": found.peak}
    changes = [
        f"{name} {each.ratio.value - 1:+.1%}{' (inconclusive)' * (each.verdict == 'inconclusive')}"
        for name, each in quantities.items()
        if each and each.ratio
    ]
    return ", ".join(changes) or "not compared"
