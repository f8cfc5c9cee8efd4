"""Timing variants inside a running program, step by step in turn with the baseline."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from dataclasses import dataclass, field, replace

from kernlint.engine.result import Report
from kernlint.experiment.generated import Generated
from kernlint.experiment.outcome import Outcome
from kernlint.experiment.starts import Start
from kernlint.experiment.verify import verdicts
from kernlint.experiment.verify.candidates import BASELINE, Candidate
from kernlint.experiment.verify.fresh import FreshRuns
from kernlint.experiment.verify.launcher import Launcher, to_time
from kernlint.experiment.verify.program import Program
from kernlint.experiment.verify.trying import Tried, outcome_of

_ROUNDS = (6, 6, 18)  # a variant stops after any of these batches, once it is decided
_ROUNDS_OF_SLOW_STEPS = (4, 4)
_SLOW_STEP_US = 200_000
_STEPS_FOR_A_VARIANT = 45  # about what compiling it and the first batch take
_TRACED_STEPS = 3


@dataclass
class _Host:
    """A running program, and the variants that have been compiled into it."""

    program: Program
    keys: set[str] = field(default_factory=lambda: {BASELINE.key})


class PairedSteps:
    """A variant that cannot be timed in this way gets processes of its own."""

    def __init__(self, launcher: Launcher, fresh: FreshRuns) -> None:
        self._launcher, self._fresh, self._baseline = launcher, fresh, fresh.baseline
        first = self._baseline.starts[0].ranks
        self.lanes = (launcher.request.jobs or 1) if len(first) == 1 and first[0].gpu_name else 1
        self._idle = [_Host(fresh.first_program)] if fresh.first_program else []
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
        for host in idle:
            host.program.close()

    def evaluate(self, candidate: Candidate, rival: Tried | None = None) -> Tried:
        name = f"paired-{rival.change.key}" if rival else "paired"
        generated = self._launcher.generated(self._launcher.home(candidate) / name / "capture")
        start = self._launcher.kept(candidate, name)
        if start is None and not (candidate.command or self._fresh.has_timed(candidate)):
            start = self._in_a_host(candidate, generated, rival)
        if start:
            outcome = self._outcome(candidate, self._launcher.keep(candidate, name, start), generated, rival)
            request = self._launcher.request
            needs_peak = request.goal == "memory" or request.max_memory is not None
            if outcome.failure or outcome.peak_bytes or not needs_peak:
                return outcome
        self.close()
        return self._fresh.evaluate(candidate, rival)

    def without_a_profiler(self, candidate: Candidate) -> Tried | None:
        """Its wall time beside the baseline in a new process: once a profiler has run, launches stay slower.

        None if the program cannot give that.
        """
        launcher, name = self._launcher, "unprofiled"
        start = launcher.kept(candidate, name)
        if start is None:
            self.close()
            if (host := self._take_host()) is None:
                return None
            with contextlib.closing(host.program) as program:
                start = program.ask(launcher.to_compile(candidate), launcher.timeout)
                if not start.failure:
                    order = to_time([BASELINE.key, candidate.key], sum(self._rounds), 0)
                    start = start.with_readings(program.ask(order, launcher.timeout))
            launcher.keep(candidate, name, start)
            launcher.tell(f"  {candidate.id}: {start.failure or 'timed by the clock alone'}")
        outcome = Outcome(candidate, "paired", starts=[start])
        _fill_in_rounds(outcome, start, None)
        return outcome if outcome.samples and not start.failure else None

    def examine(self, outcome: Tried) -> Report | None:
        """With a trace of the variant, so that what is slow is known and not estimated."""
        generated, rank = outcome.generated, self._baseline.starts[0].ranks[0]
        if generated is None or not rank.gpu_name:
            return generated.report if generated else None
        trace = self._launcher.home(outcome.change) / self._fresh.trace.name
        host = next((host for host in self._idle if outcome.change.key in host.keys), None)
        if host and not trace.exists() and self._has_steps_left(host):
            host.program.ask(to_time([outcome.change.key], 0, _TRACED_STEPS, trace), self._launcher.timeout)
        python = rank.python if generated.offers_launch_configs else None
        with self._launcher.clock.raising_on_signals():
            return self._launcher.generated(
                generated.folder, python, trace if trace.exists() else None
            ).report

    def _in_a_host(self, candidate: Candidate, generated: Generated, rival: Tried | None) -> Start | None:
        """Earlier variants may have used up a host's steps or memory, so then a new one is tried."""
        while self._is_possible and (host := self._take_host()):
            is_new = len(host.keys) == 1
            start = self._screen(host, candidate, generated, rival)
            with self._lock:
                self._idle.append(host)
            if start.failure == "ended early":
                self._length = min(rank.steps_taken for rank in start.ranks) if start.ranks else 0
                self._is_possible = not is_new
            elif not start.failure and not any(rank.graphs_lowered for rank in start.ranks):
                self._is_possible = False  # as when it replays CUDA graphs of its own, or bypasses guards
            elif start.failure != "out of memory":
                return start
            elif is_new:
                break
        return None

    def _take_host(self) -> _Host | None:
        with self._lock:
            host = self._idle.pop() if self._idle else None
        if host and self._has_steps_left(host):
            return host
        if host:
            host.program.close()
        launcher, name = self._launcher, f"host-{next(self._numbers)}"
        program = launcher.start(BASELINE, name, launcher.to_compile(BASELINE), hosts_variants=True)
        if program.reply(launcher.timeout).failure:
            program.close()
            return None
        return _Host(program)

    def _has_steps_left(self, host: _Host) -> bool:
        return host.program.is_running and host.program.steps_taken + _STEPS_FOR_A_VARIANT < self._length

    def _screen(self, host: _Host, candidate: Candidate, generated: Generated, rival: Tried | None) -> Start:
        launcher, keys = self._launcher, [BASELINE.key, candidate.key]
        if rival:
            keys.append(rival.change.key)
            if rival.change.key not in host.keys:
                host.keys.add(rival.change.key)
                if (start := host.program.ask(launcher.to_compile(rival.change), launcher.timeout)).failure:
                    return start
        host.keys.add(candidate.key)
        start = host.program.ask(launcher.to_compile(candidate, generated.folder), launcher.timeout)
        if start.failure or not any(rank.graphs_lowered for rank in start.ranks):
            return start
        for number, rounds in enumerate(self._rounds):
            outcome = self._outcome(candidate, start, generated, rival)
            if outcome.failure or self._is_decided(outcome):
                break
            reply = host.program.ask(to_time(keys, rounds, rounds), launcher.timeout)
            if reply.failure == "ended early" and number:
                self._length = host.program.steps_taken
                break
            start = start.with_readings(reply)
        # Its code is analysed while the next one compiles.
        threading.Thread(target=lambda: generated.report, daemon=True).start()
        return start

    def _is_decided(self, outcome: Tried) -> bool:
        against_baseline = verdicts.compare(outcome, self._baseline)
        if against_baseline.is_a_vague_gain:
            return False
        if not outcome.rivals:
            return against_baseline.is_decided
        against_rival = verdicts.compare(replace(outcome, controls=outcome.rivals), self._baseline)
        return against_rival.is_decided and against_baseline.time_verdict != "inconclusive"

    def _outcome(
        self, candidate: Candidate, start: Start, generated: Generated, rival: Tried | None
    ) -> Tried:
        outcome = outcome_of(candidate, "paired", start, generated, rival or self._baseline)
        _fill_in_rounds(outcome, start, rival)
        if start.readings and not outcome.samples and not outcome.failure:
            outcome.failure, outcome.detail = "never settled", "the compiler was at work in every timed step"
        return outcome


def _fill_in_rounds(outcome: Tried, start: Start, rival: Tried | None) -> None:
    rounds = start.rounds(2 + bool(rival))
    outcome.samples = [steps[outcome.change.key] for steps in rounds]
    outcome.controls = [steps[BASELINE.key] for steps in rounds]
    outcome.rivals = [steps[rival.change.key] for steps in rounds] if rival else []
