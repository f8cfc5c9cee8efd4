"""Timing variants inside a running program, step by step in turn with the baseline."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from pathlib import Path

from kernlint.engine.result import Report
from kernlint.experiment.generated import Generated
from kernlint.experiment.runs import Run
from kernlint.experiment.verify import verdicts
from kernlint.experiment.verify.fresh import FreshRuns
from kernlint.experiment.verify.launcher import Launcher, to_time
from kernlint.experiment.verify.program import Program
from kernlint.experiment.verify.trial import Trial, trial_of
from kernlint.experiment.verify.variants import BASELINE, Variant

_ROUNDS = (6, 6, 18)  # a variant stops after any of these batches, once it is decided
_ROUNDS_OF_SLOW_STEPS = (4, 4)
_SLOW_STEP_US = 200_000
_STEPS_FOR_A_VARIANT = 45  # about what compiling it and the first batch take
_TRACED_STEPS = 3


class PairedSteps:
    """A variant that cannot be timed in this way gets processes of its own."""

    def __init__(self, launcher: Launcher, fresh: FreshRuns) -> None:
        self._launcher, self._fresh, self._baseline = launcher, fresh, fresh.baseline
        first = self._baseline.runs[0].ranks
        self.workers = (launcher.request.jobs or 1) if len(first) == 1 and first[0].gpu_name else 1
        self._idle = [fresh.first_program] if fresh.first_program else []
        self._lock, self._numbers = threading.Lock(), itertools.count(1)
        self._is_possible = first[0].outcome == "done" and first[0].graphs_lowered > 0
        self._length = math.inf  # how many steps the program takes before it ends or saves

    @property
    def _rounds(self) -> tuple[int, ...]:
        is_slow = (self._baseline.samples[0].wall_time_us or 0) > _SLOW_STEP_US
        return _ROUNDS_OF_SLOW_STEPS if is_slow else _ROUNDS

    def close(self) -> None:
        """Leaves the GPU's memory to the next process."""
        with self._lock:
            idle, self._idle = self._idle, []
        for program in idle:
            program.close()

    def evaluate(self, variant: Variant, parent: Trial | None = None) -> Trial:
        name = f"paired-{parent.variant.key}" if parent else "paired"
        generated = self._launcher.generated(variant, name)
        run = self._launcher.kept(variant, name)
        if run is None and not (variant.command or self._fresh.has_timed(variant)):
            run = self._in_turn(variant, generated, parent)
        if run:
            trial = self._trial(variant, self._launcher.keep(variant, name, run), generated, parent)
            request = self._launcher.request
            needs_peak = request.goal == "memory" or request.max_memory is not None
            if trial.failure or trial.peak_bytes or not needs_peak:
                return trial
        self.close()
        return self._fresh.evaluate(variant, parent)

    def without_a_profiler(self, variant: Variant) -> Trial | None:
        """Its wall time beside the baseline in a new process: once a profiler has run, launches stay slower.

        None if the program cannot give that.
        """
        launcher, name = self._launcher, "unprofiled"
        run = launcher.kept(variant, name)
        if run is None:
            self.close()
            if (program := self._take_program()) is None:
                return None
            with contextlib.closing(program):
                run = self._compile(program, variant)
                if not run.failure:
                    message = to_time([BASELINE.key, variant.key], sum(self._rounds), 0)
                    run = run.with_readings(program.ask(message, launcher.timeout))
            launcher.keep(variant, name, run)
            launcher.tell(f"  {variant.id}: {run.failure or 'timed by the clock alone'}")
        trial = Trial(variant, "paired", runs=[run])
        _fill_in_rounds(trial, run, None)
        return trial if trial.samples and not run.failure else None

    def examine(self, trial: Trial) -> Report | None:
        """With a trace of the variant, so that what is slow is known and not estimated."""
        generated, rank = trial.generated, self._baseline.runs[0].ranks[0]
        if generated is None or not rank.gpu_name:
            return trial.report
        trace = self._launcher.home(trial.variant) / self._fresh.trace.name
        program = next((program for program in self._idle if trial.variant.key in program.keys), None)
        if program and not trace.exists() and self._has_steps_left(program):
            program.ask(to_time([trial.variant.key], 0, _TRACED_STEPS, trace), self._launcher.timeout)
        python = rank.python if generated.offers_launch_configs else None
        with self._launcher.clock.raising_on_signals():
            exported = trace if trace.exists() else None
            return Generated(generated.folder, python, exported, self._launcher.request.cards).report

    def _in_turn(self, variant: Variant, generated: Generated, parent: Trial | None) -> Run | None:
        """Earlier variants may have used up a program's steps or memory, so then a new one is tried."""
        while self._is_possible and (program := self._take_program()):
            is_new = len(program.keys) == 1
            run = self._screen(program, variant, generated, parent)
            with self._lock:
                self._idle.append(program)
            if run.failure == "ended early":
                self._length = min(rank.steps_taken for rank in run.ranks) if run.ranks else 0
                self._is_possible = not is_new
            elif not run.failure and not run.has_compiled:
                self._is_possible = False  # as when it replays CUDA graphs of its own, or bypasses guards
            elif run.failure != "out of memory":
                return run
            elif is_new:
                break
        return None

    def _take_program(self) -> Program | None:
        with self._lock:
            program = self._idle.pop() if self._idle else None
        if program and self._has_steps_left(program):
            return program
        if program:
            program.close()
        launcher, name = self._launcher, f"host-{next(self._numbers)}"
        program = launcher.start(BASELINE, name, launcher.to_compile(BASELINE), hosts_variants=True)
        if program.reply(launcher.timeout).failure:
            program.close()
            return None
        return program

    def _has_steps_left(self, program: Program) -> bool:
        return program.is_running and program.steps_taken + _STEPS_FOR_A_VARIANT < self._length

    def _compile(self, program: Program, variant: Variant, capture: Path | None = None) -> Run:
        program.keys.add(variant.key)
        return program.ask(self._launcher.to_compile(variant, capture), self._launcher.timeout)

    def _screen(self, program: Program, variant: Variant, generated: Generated, parent: Trial | None) -> Run:
        keys = [BASELINE.key, variant.key, *([parent.variant.key] if parent else [])]
        if parent and parent.variant.key not in program.keys:
            run = self._compile(program, parent.variant)
            if run.failure:
                return run
        run = self._compile(program, variant, generated.folder)
        if run.failure or not run.has_compiled:
            return run
        for number, rounds in enumerate(self._rounds):
            trial = self._trial(variant, run, generated, parent)
            if trial.failure or self._is_decided(trial):
                break
            reply = program.ask(to_time(keys, rounds, rounds), self._launcher.timeout)
            if reply.failure == "ended early" and number:
                self._length = program.steps_taken
                break
            run = run.with_readings(reply)
        if not run.failure:  # its code is analysed while the next one compiles; a retry would replace it
            threading.Thread(target=lambda: generated.report, daemon=True).start()
        return run

    def _is_decided(self, trial: Trial) -> bool:
        against_baseline = verdicts.compare(trial, self._baseline)
        if against_baseline.is_a_vague_gain:
            return False
        if not trial.parent_samples:
            return against_baseline.is_decided
        against_parent = verdicts.compare(trial.against_parent, self._baseline)
        return against_parent.is_decided and against_baseline.time_verdict != "inconclusive"

    def _trial(self, variant: Variant, run: Run, generated: Generated, parent: Trial | None) -> Trial:
        trial = trial_of(variant, "paired", run, generated, parent or self._baseline)
        _fill_in_rounds(trial, run, parent)
        if run.readings and not trial.samples and not trial.failure:
            trial.failure, trial.detail = "never settled", "the compiler was at work in every timed step"
        return trial


def _fill_in_rounds(trial: Trial, run: Run, parent: Trial | None) -> None:
    rounds = run.rounds(2 + bool(parent))
    trial.samples = [steps[trial.variant.key] for steps in rounds]
    trial.controls = [steps[BASELINE.key] for steps in rounds]
    trial.parent_samples = [steps[parent.variant.key] for steps in rounds] if parent else []
