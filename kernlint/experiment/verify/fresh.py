"""Timing a variant in processes of its own, and checking its results."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from kernlint.errors import KernlintError
from kernlint.experiment.runs import Run
from kernlint.experiment.verify import numerics, verdicts
from kernlint.experiment.verify.checking import checked
from kernlint.experiment.verify.launcher import Launcher, to_time
from kernlint.experiment.verify.program import Message, Program
from kernlint.experiment.verify.trial import Trial, trial_of
from kernlint.experiment.verify.variants import BASELINE, Variant
from kernlint.text import format_time

MOST_ROUNDS = 5  # unless --rounds says
_FIRST = "compile"  # the name of a variant's first run, which is captured
_TRACED_STEPS = 5
_MOST_DISTURBED_WINDOWS = 5
_SHORTEST_TIMEOUT_SECONDS = 300.0
_TIMEOUT_FACTOR = 10  # a search over configs may well compile several times as long
_BASELINE_FAILURES = {
    "hung": "hung (--timeout gives it longer)",
    "out of memory": "ran out of memory",
    "ended early": "could not be timed",
    "never settled": "never stopped compiling (--skip N times it anyway)",
}


class Window(NamedTuple):
    steps: int  # timed by the wall clock
    traced_steps: int  # that follow, on a GPU


class FreshRuns:
    def __init__(self, launcher: Launcher) -> None:
        """Runs the program as it is. `first_program` is then that process, if it is still there."""
        self._launcher, self._request = launcher, launcher.request
        self._one_at_a_time = threading.Lock()
        self.window = Window(self._request.steps, min(self._request.steps, _TRACED_STEPS))
        self.first_program: Program | None = None
        self.trace = launcher.home(BASELINE) / "trace.json"
        self.baseline = self._first(BASELINE, None)
        first = self.baseline.runs[0]
        self.baseline.samples = [first.sample] if first.sample.wall_time_us else []
        if first.ranks[0].outcome == "ended":
            self.window = _window_that_fits(first, self.window)
        if self._request.timeout is None:
            launcher.timeout = max(_SHORTEST_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * first.seconds)

    def evaluate(self, variant: Variant, parent: Trial | None = None) -> Trial:
        with self._one_at_a_time:
            trial = self._first(variant, parent or self.baseline)
            if not trial.failure:
                self.time_in_rounds(trial, lambda: verdicts.compare(trial, self.baseline).is_decided)
            self.check_results(trial)
        return trial

    def has_timed(self, variant: Variant) -> bool:
        """Whether the work folder holds a process of its own."""
        return self._launcher.kept(variant, _FIRST) is not None

    def run_once(self, variant: Variant) -> Trial:
        """One process, held against the baseline's first."""
        trial = self._first(variant, self.baseline)
        if not trial.failure:
            trial.samples, trial.controls = [trial.runs[0].sample], [self.baseline.runs[0].sample]
        self.check_results(trial)
        return trial

    def time_in_rounds(self, trial: Trial, is_enough: Callable[[], bool]) -> None:
        """In turn with baseline runs of its own: machines drift between one hour and the next."""
        variant, asked = trial.variant, self._request.rounds
        trial.samples, trial.controls = [], []
        for number in range(1, (asked or MOST_ROUNDS) + 1):
            turn = 1 if number % 2 else -1  # neither always follows the other
            name = f"round-{number}-{variant.key}"
            control, run = self._side_by_side([BASELINE, variant][::turn], name)[::turn]
            if run.failure:
                trial.failure, trial.detail, trial.log = run.failure, run.detail, run.log
                return
            trial.runs.append(run)
            trial.samples.append(run.sample)
            trial.controls.append(control.sample)
            if control not in self.baseline.runs:
                self.baseline.runs.append(control)
                self.baseline.samples = [each.sample for each in self.baseline.runs[1:]]
            if asked is None and is_enough():
                break
        if trial.numerics:
            trial.numerics = replace(trial.numerics, repeatable=numerics.repeatable(trial.runs))

    def check_results(self, trial: Trial) -> None:
        if trial.runs:
            verdict = checked(trial.variant, trial.runs[0], self.baseline.runs, self._run)
            trial.numerics = replace(verdict, repeatable=numerics.repeatable(trial.runs))

    def _first(self, variant: Variant, compared_with: Trial | None) -> Trial:
        generated = self._launcher.generated(variant)
        run = self._launcher.kept(variant, _FIRST)
        run = run or self._run(variant, _FIRST, self._launcher.to_compile(variant, generated.folder))
        return trial_of(variant, "fresh", run, generated, compared_with)

    def _side_by_side(self, variants: list[Variant], name: str) -> list[Run]:
        """On the CPU they would disturb each other, and two sets of ranks would meet at one port."""
        ranks = self.baseline.runs[0].ranks
        if self._request.jobs in (None, 1) or len(ranks) > 1 or not ranks[0].gpu_name:
            return [self._run(variant, name) for variant in variants]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda variant: self._run(variant, name), variants))

    def _run(self, variant: Variant, name: str, message: Message | None = None) -> Run:
        launcher, is_very_first = self._launcher, variant is BASELINE and name == _FIRST
        if run := launcher.kept(variant, name):
            return run
        timing = to_time([variant.key], *self.window, self.trace if is_very_first else None)
        message = {**launcher.to_compile(variant), **timing, **(message or {})}
        program = launcher.start(variant, name, message, hosts_variants=is_very_first)
        run = program.reply(launcher.timeout)
        for _ in range(_MOST_DISTURBED_WINDOWS if message["keys"] and self._request.skip is None else 0):
            if not run.failure and run.is_mostly_disturbed:
                run = run.with_readings(program.ask(timing, launcher.timeout), keep_earlier=False)
        if launcher.lacks_dependencies(variant):
            words = variant.command or self._request.command
            launcher.keep_dependencies(variant, program.sandbox.dependencies(words))
        if is_very_first:
            self.first_program = program
        else:
            program.close()
        done = {_FIRST: "first run"}.get(name) or " ".join(name.split("-")[:2])
        launcher.tell(f"  {variant.id}: {run.failure or done} ({format_time(run.seconds * 1e6)})")
        if variant is BASELINE:
            run = self._sound(run, is_very_first)
        return launcher.keep(variant, name, run)

    def _sound(self, run: Run, is_very_first: bool) -> Run:
        """Without a baseline there is nothing to compare with, so its failure is an error and not a row."""
        if run.lacks_gpu:
            raise KernlintError(
                f"the program needs a GPU, and its torch finds none ({run.detail}). Run verify on a "
                "machine with one, or add `--gpu NAME` for a preview with estimated figures"
            )
        if run.failure == "ended early" and is_very_first and run.ranks:
            _window_that_fits(run, self.window)
            return replace(run, failure=None, detail=None)
        if run.failure:
            what = _BASELINE_FAILURES.get(run.failure, run.failure)
            raise KernlintError(f"the unchanged program {what}: {run.detail}. Its output is in {run.log}")
        return run


def _window_that_fits(run: Run, wanted: Window) -> Window:
    """For a program that ended before the wanted steps were timed."""
    rank = min(run.ranks, key=lambda record: record.steps_taken)
    spare = rank.steps_taken - (rank.skipped_steps or rank.steps_taken)
    if rank.gpu_name:
        spare = (spare - 2) // 2  # as many again are traced, and each span has a step to warm up
    if spare < 1:
        raise KernlintError(
            f"the program ended after step {rank.steps_taken}, too soon to time it: "
            "make it run longer, or use --skip 1 or another --step"
        )
    return Window(min(wanted.steps, spare), min(wanted.traced_steps, spare))
