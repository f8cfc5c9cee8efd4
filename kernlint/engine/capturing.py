"""`with kernlint.capture() as run:` keeps what this process compiles and runs inside the block."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kernlint.capturing.folder import drafting
from kernlint.capturing.programs import capture_without_gpu
from kernlint.engine.pipeline import analyze
from kernlint.engine.result import Report
from kernlint.errors import KernlintError
from kernlint.model.finding import Finding
from kernlint.probe.capture.recorder import Recorder
from kernlint.probe.steps.watcher import Watcher


class Capture:
    """A capture, in progress or finished."""

    def __init__(self, folder: Path, recorder: Recorder, options: dict[str, Any]) -> None:
        self.folder = folder
        self._recorder = recorder
        self._options = options
        self._analyzed: tuple[object, Report] | None = None

    @property
    def report(self) -> Report:
        """The analysis of all that has been captured so far."""
        self._recorder.flush()
        content = sorted((file.name, file.stat().st_size) for file in self.folder.glob("processes/*"))
        if self._analyzed is None or self._analyzed[0] != content:
            if not any(self.folder.glob("graphs/*.py")) and not self._options.get("allow_empty"):
                raise KernlintError("nothing was captured: no graph compiled by Inductor ran in the block")
            self._analyzed = content, analyze(self.folder, **self._options)
        return self._analyzed[1]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings

    def add_target(
        self, target: str, *, gpu: str, python: str | None = None, world_size: int | None = None
    ) -> None:
        """Add the code of `FILE.py:FUNCTION` for a card that is not there, generated in a child process."""
        with tempfile.TemporaryDirectory(prefix="kernlint-") as scratch:
            capture_without_gpu(target, gpu, scratch, python, world_size=world_size)
            for file in Path(scratch).glob("*/*"):
                shutil.move(file, self.folder / file.relative_to(scratch))


@contextmanager
def capture(
    folder: str | os.PathLike[str] | None = None, *, step: str | None = None, **options: Any
) -> Iterator[Capture]:
    """Keep the graphs that are compiled or run in the block, in `folder` or a temporary one.

    `step` is `--step` of `kernlint capture`. `options` are keywords of `kernlint.analyze`, for its `report`.
    """
    try:
        watcher = Watcher(step)
    except ValueError as error:
        raise KernlintError(f"step={error}") from error
    path = Path(os.path.abspath(folder or tempfile.mkdtemp(prefix="kernlint-")))
    with closing(watcher), drafting(path) as draft:
        draft.finish()  # the block may ask for the report at any time
        recorder = Recorder(str(draft.path), watcher)
        watcher.listeners.append(recorder.on_step)
        watcher.early_listeners.append(recorder.on_step)
        run = Capture(draft.path, recorder, options)
        if folder is None:
            weakref.finalize(run, shutil.rmtree, path, ignore_errors=True)
        failure = None
        try:
            yield run
        except Exception as error:
            failure = f"the captured program failed: it raised {type(error).__name__}"
            raise
        finally:
            recorder.close()
            draft.finish(failure, failed=failure is not None)
            run.folder = draft.path
