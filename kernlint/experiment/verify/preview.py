"""Regenerating a program under a variant with no GPU, and predicting what that costs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import psutil

from kernlint.analysis.program import ProgramAnalysis
from kernlint.capturing.programs import capture_without_gpu
from kernlint.cores import usable_cores
from kernlint.engine.result import Report
from kernlint.errors import KernlintError
from kernlint.experiment.samples import Sample
from kernlint.experiment.starts import RankRecord, Start
from kernlint.experiment.verify.candidates import BASELINE, Candidate
from kernlint.experiment.verify.clock import Cancelled
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.request import names_a_function
from kernlint.experiment.verify.trying import Tried, outcome_of
from kernlint.model.device import Card
from kernlint.remedy.fixes import to_document
from kernlint.runtime.child import find_python
from kernlint.runtime.sandbox.session import NoSandbox

_NAME = "preview"
_MOST_LANES = 8
_BYTES_A_LANE = 2 << 30  # of the host's memory
_REFUSAL = "not applied: "
_LOWEST_PRIORITY = 19
_OTHER_BATCHES = (
    "it got other batches than the baseline, so the two are not compared: seed the program's data"
)


class Regenerator:
    def __init__(self, launcher: Launcher, card: Card, lanes: int, in_background: bool = False) -> None:
        """In the background it compiles no kernel, which would take cores from the program that is timed."""
        self._launcher, self._card, self._in_background = launcher, card, in_background
        self._python: str | None = None  # set where registers decide, so that kernels are compiled
        self._baseline: Tried | None = None
        self._baseline_first = threading.Lock()
        self.lanes, self.is_closed = lanes, False

    @property
    def baseline(self) -> Tried:
        with self._baseline_first:
            if self._baseline is None:
                start = self._regenerate(BASELINE)
                self._baseline = self._outcome(BASELINE, start, None)
                generated = self._baseline.generated
                if generated and generated.offers_launch_configs and not self._in_background:
                    self._python = find_python(self._launcher.request.python)
                    self._baseline = self._outcome(BASELINE, start, None)
            return self._baseline

    def evaluate(self, candidate: Candidate, rival: Tried | None = None) -> Tried:
        start, baseline = self._regenerate(candidate), self.baseline
        outcome = self._outcome(candidate, start, rival or baseline)
        if outcome.samples and not (candidate.command or _batches(outcome) <= _batches(baseline)):
            outcome.detail = _OTHER_BATCHES
        else:
            outcome.controls, outcome.rivals = baseline.samples, rival.samples if rival else []
        return outcome

    def examine(self, outcome: Tried) -> Report | None:
        return outcome.generated.report if outcome.generated else None

    def _outcome(self, candidate: Candidate, start: Start, compared_with: Tried | None) -> Tried:
        generated = self._launcher.generated(self._launcher.home(candidate) / _NAME / "capture", self._python)
        outcome = outcome_of(candidate, "estimated", start, generated, compared_with)
        if not outcome.failure and generated.report:
            outcome.samples = [_predicted(generated.report.program)]
        return outcome

    def _regenerate(self, candidate: Candidate) -> Start:
        launcher, request = self._launcher, self._launcher.request
        if start := launcher.kept(candidate, _NAME):
            return start
        self._heed()
        words, began = candidate.command or request.command, launcher.clock.seconds
        niceness = _LOWEST_PRIORITY if self._in_background else 0
        settings = {"preview": to_document(candidate.fix), "niceness": niceness, "seed": request.seed}
        is_first_of_its_command = not self._in_background and launcher.lacks_dependencies(candidate)
        try:
            captured = capture_without_gpu(
                words[0] if names_a_function(words) else words,
                self._card,
                launcher.home(candidate) / _NAME / "capture",
                request.python,
                step=None if names_a_function(words) else request.step,
                plugins={"verify": settings},
                env={"PYTHONHASHSEED": str(request.seed)},
                policy=request.policy,
                with_dependencies=is_first_of_its_command,
                timeout=launcher.timeout,
                on_poll=self._heed,
            )
        except NoSandbox:
            raise
        except KernlintError as error:
            _, refused, reason = str(error).partition(_REFUSAL)
            detail = reason.splitlines()[0] if refused else str(error)
            start = Start(0, "", failure="not applied" if refused else "crashed", detail=detail)
            return start if candidate is BASELINE else launcher.keep(candidate, _NAME, start)
        launcher.withheld_in_previews.append(captured.withheld)
        if is_first_of_its_command:
            launcher.keep_dependencies(candidate, captured.dependencies)
        record = RankRecord("done", step=captured.step, gpu_name=self._card.product)
        return launcher.keep(candidate, _NAME, Start(launcher.clock.seconds - began, "", (record,)))

    def _heed(self) -> None:
        self._launcher.clock.check()
        if self.is_closed:
            raise Cancelled


class Forecast:
    """Previews that are made on idle cores while the GPU measures. Nothing ever waits for one."""

    def __init__(self, launcher: Launcher, card: Card | None, candidates: Sequence[Candidate]) -> None:
        idle = sum(100 - busy for busy in psutil.cpu_percent(0.1, percpu=True)) / 100
        lanes = lanes_for(min(idle, usable_cores()) / 2)
        self._pool = ThreadPoolExecutor(lanes)
        self._previews: dict[str, Future[Tried]] = {}
        self._regenerator = card and Regenerator(launcher, card, lanes, in_background=True)
        if (regenerator := self._regenerator) and lanes > 1 and candidates:
            self._pool.submit(self._give_up_without_a_baseline, regenerator, launcher.tell)
            self._previews = {
                each.key: self._pool.submit(regenerator.evaluate, each)
                for each in candidates
                if each.can_be_previewed
            }

    @staticmethod
    def _give_up_without_a_baseline(regenerator: Regenerator, tell: Callable[[str], None]) -> None:
        if regenerator.baseline.failure:
            regenerator.is_closed = True
            tell(f"no previews will rank the variants: {regenerator.baseline.detail}".splitlines()[0])

    def of(self, candidate: Candidate) -> Tried | None:
        """None unless it is ready and says something. What fails with no GPU may well work on one."""
        future = self._previews.get(candidate.key)
        if future and future.done() and not future.cancelled():
            with contextlib.suppress(Cancelled):
                outcome = future.result()
                return outcome if outcome.controls and outcome.failure in (None, "same code") else None
        return None

    def forget(self, candidate: Candidate) -> None:
        """It is being measured, so a preview that has not begun would come too late."""
        if future := self._previews.get(candidate.key):
            future.cancel()

    def close(self) -> None:
        if self._regenerator:
            self._regenerator.is_closed = True
        self._pool.shutdown(cancel_futures=True)


def lanes_for(cores: float) -> int:
    return max(1, int(min(cores, psutil.virtual_memory().available / _BYTES_A_LANE, _MOST_LANES)))


def _batches(outcome: Tried) -> set[object]:
    """The sizes that it was generated for. Freezing takes inputs away, and no setting adds one."""
    graphs = [g for g in outcome.generated.graphs if g.phase != "backward"] if outcome.generated else []
    shapes = {tensor.shape for graph in graphs for tensor in graph.inputs.values() if tensor}
    return {*shapes, *(size for graph in graphs for size in graph.example_sizes.items())}


def _predicted(program: ProgramAnalysis) -> Sample:
    whole = program.whole_step
    peak = whole.memory.peak_bytes if whole and whole.memory else program.peak_bytes
    return Sample(program.predicted_us, program.split.total_us, peak)
