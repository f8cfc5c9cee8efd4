"""Regenerating a program under a variant with no GPU, and predicting what that costs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import psutil

from kernlint.capturing.programs import capture_without_gpu
from kernlint.cores import capture_workers, usable_cores
from kernlint.engine.result import Report
from kernlint.errors import KernlintError
from kernlint.experiment.runs import RankRecord, Run, Sample
from kernlint.experiment.verify.clock import Cancelled
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.request import names_a_function
from kernlint.experiment.verify.trial import Trial, trial_of
from kernlint.experiment.verify.variants import BASELINE, Variant
from kernlint.model.device import Card
from kernlint.runtime.child import find_python
from kernlint.runtime.sandbox.session import NoSandbox

_NAME = "preview"
_MOST_WORKERS = 8
_REFUSAL = "not applied: "
_LOWEST_PRIORITY = 19
_OTHER_BATCHES = (
    "it got other batches than the baseline, so the two are not compared: seed the program's data"
)


class Previewer:
    def __init__(self, launcher: Launcher, card: Card, workers: int, in_background: bool = False) -> None:
        """In the background it compiles no kernel, which would take cores from the program that is timed."""
        self._launcher, self._card, self._in_background = launcher, card, in_background
        self._python: str | None = None  # set where registers decide, so that kernels are compiled
        self._baseline: Trial | None = None
        self._baseline_first = threading.Lock()
        self.workers, self.is_closed = workers, False

    @property
    def baseline(self) -> Trial:
        with self._baseline_first:
            if self._baseline is None:
                run = self._regenerate(BASELINE)
                self._baseline = self._trial(BASELINE, run, None)
                generated = self._baseline.generated
                if generated and generated.offers_launch_configs and not self._in_background:
                    self._python = find_python(self._launcher.request.python)
                    self._baseline = self._trial(BASELINE, run, None)
            return self._baseline

    def evaluate(self, variant: Variant, parent: Trial | None = None) -> Trial:
        run, baseline = self._regenerate(variant), self.baseline
        trial = self._trial(variant, run, parent or baseline)
        if trial.samples and not (variant.command or _batches(trial) <= _batches(baseline)):
            trial.detail = _OTHER_BATCHES
        else:
            trial.controls, trial.parent_samples = baseline.samples, parent.samples if parent else []
        return trial

    def examine(self, trial: Trial) -> Report | None:
        return trial.report

    def _trial(self, variant: Variant, run: Run, compared_with: Trial | None) -> Trial:
        generated = self._launcher.generated(variant, _NAME, self._python)
        trial = trial_of(variant, "estimated", run, generated, compared_with)
        if not trial.failure and generated.report:
            step = generated.report.program.step
            trial.samples = [Sample(step.gpu_us, step.wall_us, step.peak_bytes)]
        return trial

    def _regenerate(self, variant: Variant) -> Run:
        launcher, request = self._launcher, self._launcher.request
        if run := launcher.kept(variant, _NAME):
            return run
        self._heed()
        words, began = variant.command or request.command, launcher.clock.seconds
        niceness = _LOWEST_PRIORITY if self._in_background else 0
        settings = {"preview": variant.change.to_document(), "niceness": niceness, "seed": request.seed}
        is_first_of_its_command = not self._in_background and launcher.lacks_dependencies(variant)
        try:
            captured = capture_without_gpu(
                words[0] if names_a_function(words) else words,
                self._card,
                launcher.generated(variant, _NAME).folder,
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
            run = Run(0, "", failure="not applied" if refused else "crashed", detail=detail)
            return run if variant is BASELINE else launcher.keep(variant, _NAME, run)
        launcher.withheld_in_previews.append(captured.withheld)
        if is_first_of_its_command:
            launcher.keep_dependencies(variant, captured.dependencies)
        record = RankRecord("done", step=captured.step, gpu_name=self._card.product)
        return launcher.keep(variant, _NAME, Run(launcher.clock.seconds - began, "", (record,)))

    def _heed(self) -> None:
        self._launcher.clock.check()
        if self.is_closed:
            raise Cancelled


class BackgroundPreviews:
    """Previews that are made on idle cores while the GPU measures. Nothing ever waits for one."""

    def __init__(self, launcher: Launcher, card: Card | None, variants: Sequence[Variant]) -> None:
        idle = sum(100 - busy for busy in psutil.cpu_percent(0.1, percpu=True)) / 100
        workers = capture_workers(min(min(idle, usable_cores()) / 2, _MOST_WORKERS))
        self._pool = ThreadPoolExecutor(workers)
        self._previews: dict[str, Future[Trial]] = {}
        self._previewer = card and Previewer(launcher, card, workers, in_background=True)
        if (previewer := self._previewer) and workers > 1 and variants:
            self._pool.submit(self._give_up_without_a_baseline, previewer, launcher.tell)
            possible = (variant for variant in variants if variant.can_be_previewed)
            self._previews = {each.key: self._pool.submit(previewer.evaluate, each) for each in possible}

    @staticmethod
    def _give_up_without_a_baseline(previewer: Previewer, tell: Callable[[str], None]) -> None:
        if previewer.baseline.failure:
            previewer.is_closed = True
            tell(f"no previews will rank the variants: {previewer.baseline.detail}".splitlines()[0])

    def ready(self) -> dict[str, Trial]:
        """By key, those that say something. What fails with no GPU may well work on one."""
        ready = {}
        for key, future in self._previews.items():
            with contextlib.suppress(Cancelled, CancelledError):
                trial = future.result() if future.done() else None
                if trial and trial.controls and trial.failure in (None, "same code"):
                    ready[key] = trial
        return ready

    def forget(self, variant: Variant) -> None:
        """It is being measured, so a preview that has not begun would come too late."""
        if future := self._previews.get(variant.key):
            future.cancel()

    def close(self) -> None:
        if self._previewer:
            self._previewer.is_closed = True
        self._pool.shutdown(cancel_futures=True)


def _batches(trial: Trial) -> set[object]:
    """The sizes that it was generated for. Freezing takes inputs away, and no setting adds one."""
    graphs = [graph for graph in trial.graphs if graph.phase != "backward"]
    shapes = {tensor.shape for graph in graphs for tensor in graph.inputs.values() if tensor}
    return {*shapes, *(size for graph in graphs for size in graph.example_sizes.items())}
