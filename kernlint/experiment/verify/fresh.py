"""Timing a variant in processes of its own, and checking its results."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from kernlint.cache import digest
from kernlint.errors import KernlintError
from kernlint.experiment.starts import Start
from kernlint.experiment.verify import numerics, verdicts
from kernlint.experiment.verify.candidates import BASELINE, Candidate
from kernlint.experiment.verify.launcher import Launcher, to_time
from kernlint.experiment.verify.program import Order, Program
from kernlint.experiment.verify.trying import Tried, outcome_of
from kernlint.experiment.verify.workspace import State
from kernlint.model.change import Change
from kernlint.model.verification import Numerics
from kernlint.text import format_time

MOST_ROUNDS = 5  # unless --rounds says
_FIRST = "compile"  # the name of a variant's first run, which is captured
_TRACED_STEPS = 5
_MOST_DISTURBED_WINDOWS = 5
_SHORTEST_TIMEOUT_SECONDS = 300.0
_TIMEOUT_FACTOR = 10  # a search over configs may well compile several times as long
_ROUNDING_AS_EAGER = Candidate("setting", Change({"emulate_precision_casts": True}))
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
    def __init__(self, launcher: Launcher, state: State) -> None:
        """Runs the program as it is. `first_program` is then that process, if it is still there."""
        self._launcher, self._request, self._state = launcher, launcher.request, state
        self._one_at_a_time = threading.Lock()
        self.window = Window(self._request.steps, min(self._request.steps, _TRACED_STEPS))
        self.first_program: Program | None = None
        self.trace = launcher.home(BASELINE) / "trace.json"
        self.baseline = self._first(BASELINE, None)
        first = self.baseline.starts[0]
        self.baseline.samples = [first.sample] if first.sample.wall_time_us else []
        if first.ranks[0].outcome == "ended":
            self.window = _window_that_fits(first, self.window)
        if self._request.timeout is None:
            launcher.timeout = max(_SHORTEST_TIMEOUT_SECONDS, _TIMEOUT_FACTOR * first.seconds)

    def evaluate(self, candidate: Candidate, rival: Tried | None = None) -> Tried:
        with self._one_at_a_time:
            outcome = self._first(candidate, rival or self.baseline)
            if not outcome.failure:
                self.time_in_rounds(outcome, lambda: verdicts.compare(outcome, self.baseline).is_decided)
            self.check_results(outcome)
        return outcome

    def has_timed(self, candidate: Candidate) -> bool:
        """Whether the work folder holds rounds of it, or was about to."""
        return any(candidate.key in stage for stage in self._state.stages)

    def run_once(self, candidate: Candidate) -> Tried:
        """One process, held against the baseline's first."""
        outcome = self._first(candidate, self.baseline)
        if not outcome.failure:
            outcome.samples, outcome.controls = [outcome.starts[0].sample], [self.baseline.starts[0].sample]
        self.check_results(outcome)
        return outcome

    def time_in_rounds(self, outcome: Tried, is_enough: Callable[[], bool]) -> None:
        """In turn with baseline runs of its own: machines drift between one hour and the next."""
        candidate, asked = outcome.change, self._request.rounds
        stage = digest(*self._state.stage_of(candidate.key, self._request.folder))[:4]
        outcome.samples, outcome.controls = [], []
        for number in range(1, (asked or MOST_ROUNDS) + 1):
            turn = 1 if number % 2 else -1  # neither always follows the other
            control, start = self._side_by_side([BASELINE, candidate][::turn], f"round-{number}-{stage}")[
                ::turn
            ]
            if start.failure:
                outcome.failure, outcome.detail, outcome.log = start.failure, start.detail, start.log
                return
            outcome.starts.append(start)
            outcome.samples.append(start.sample)
            outcome.controls.append(control.sample)
            if control not in self.baseline.starts:
                self.baseline.starts.append(control)
                self.baseline.samples = [each.sample for each in self.baseline.starts[1:]]
            if asked is None and is_enough():
                break
        if outcome.numerics:
            outcome.numerics = replace(outcome.numerics, repeatable=numerics.repeatable(outcome.starts))

    def check_results(self, outcome: Tried) -> None:
        """A difference counts only if it is more than the program's own rounding explains."""
        if not outcome.starts:
            return
        ours, baseline = outcome.starts[0], self.baseline.starts
        verdict = numerics.check(ours, baseline)
        if numerics.is_in_doubt(verdict):
            verdict = self._settled(ours) or verdict
        if numerics.is_in_doubt(verdict) and len(baseline) == 1:
            baseline.append(self._run(BASELINE, "repeat"))
            verdict = self._settled(ours) or numerics.check(ours, baseline)
        outcome.numerics = replace(verdict, repeatable=numerics.repeatable(outcome.starts))

    def _settled(self, ours: Start) -> Numerics | None:
        """Higher precision may not fit in memory. Other rounding then shows how much rounding matters."""
        first = self.baseline.starts[0]
        calls: Order = {"calls": len(first.ranks[0].calls), "keys": []}
        references = {
            "in higher precision": (
                replace(BASELINE, kind="setting", id="reference"),
                {**calls, "widen": True},
            ),
            "that rounds as eager code does": (replace(_ROUNDING_AS_EAGER, id="reference"), calls),
        }
        for words, (candidate, order) in references.items():
            reference = self._run(candidate, "reference", order)
            if not reference.failure and numerics.can_refer_to(reference, first):
                return numerics.check(ours, self.baseline.starts, numerics.Reference(reference, words))
        return None

    def _first(self, candidate: Candidate, compared_with: Tried | None) -> Tried:
        capture = self._launcher.home(candidate) / "capture"
        start = self._launcher.kept(candidate, _FIRST)
        start = start or self._run(candidate, _FIRST, self._launcher.to_compile(candidate, capture))
        return outcome_of(candidate, "fresh", start, self._launcher.generated(capture), compared_with)

    def _side_by_side(self, candidates: list[Candidate], name: str) -> list[Start]:
        """On the CPU they would disturb each other, and two sets of ranks would meet at one port."""
        ranks = self.baseline.starts[0].ranks
        if self._request.jobs in (None, 1) or len(ranks) > 1 or not ranks[0].gpu_name:
            return [self._run(candidate, name) for candidate in candidates]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda candidate: self._run(candidate, name), candidates))

    def _run(self, candidate: Candidate, name: str, order: Order | None = None) -> Start:
        launcher, is_very_first = self._launcher, candidate is BASELINE and name == _FIRST
        if start := launcher.kept(candidate, name):
            return start
        timing = to_time([candidate.key], *self.window, self.trace if is_very_first else None)
        order = {**launcher.to_compile(candidate), **timing, **(order or {})}
        program = launcher.start(candidate, name, order, hosts_variants=is_very_first)
        start = program.reply(launcher.timeout)
        for _ in range(_MOST_DISTURBED_WINDOWS if order["keys"] and self._request.skip is None else 0):
            if not start.failure and start.is_mostly_disturbed:
                start = start.with_readings(program.ask(timing, launcher.timeout), keep_earlier=False)
        if launcher.lacks_dependencies(candidate):
            words = candidate.command or self._request.command
            launcher.keep_dependencies(candidate, program.sandbox.dependencies(words))
        if is_very_first:
            self.first_program = program
        else:
            program.close()
        done = {_FIRST: "first run"}.get(name) or " ".join(name.split("-")[:2])
        launcher.tell(f"  {candidate.id}: {start.failure or done} ({format_time(start.seconds * 1e6)})")
        if candidate is BASELINE:
            start = self._sound(start, is_very_first)
        return launcher.keep(candidate, name, start)

    def _sound(self, start: Start, is_very_first: bool) -> Start:
        """Without a baseline there is nothing to compare with, so its failure is an error and not a row."""
        if start.lacks_gpu:
            raise KernlintError(
                f"the program needs a GPU, and its torch finds none ({start.detail}). Run verify on a "
                "machine with one, or add `--gpu NAME` for a preview with estimated figures"
            )
        if start.failure == "ended early" and is_very_first and start.ranks:
            _window_that_fits(start, self.window)
            return replace(start, failure=None, detail=None)
        if start.failure:
            what = _BASELINE_FAILURES.get(start.failure, start.failure)
            raise KernlintError(f"the unchanged program {what}: {start.detail}. Its output is in {start.log}")
        return start


def _window_that_fits(start: Start, wanted: Window) -> Window:
    """For a program that ended before the wanted steps were timed."""
    rank = min(start.ranks, key=lambda record: record.steps_taken)
    spare = rank.steps_taken - (rank.skipped_steps or rank.steps_taken)
    if rank.gpu_name:
        spare = (spare - 2) // 2  # as many again are traced, and each span has a step to warm up
    if spare < 1:
        raise KernlintError(
            f"the program ended after step {rank.steps_taken}, too soon to time it: "
            "make it run longer, or use --skip 1 or another --step"
        )
    return Window(min(wanted.steps, spare), min(wanted.traced_steps, spare))
