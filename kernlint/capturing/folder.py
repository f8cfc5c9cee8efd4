"""Writing a capture folder so that an earlier capture is lost only to one that has something."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kernlint._version import __version__
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.inputs.capture_files import DRAFT, FORMAT, MANIFEST, CaptureFiles, is_capture_folder
from kernlint.inputs.capture_folder import VERSION, Manifest, has_content
from kernlint.inputs.journal.reading import read_journals
from kernlint.inputs.journal.records import Assumptions
from kernlint.probe.redaction import redact

_CONTENT = ("processes/*.jsonl", "graphs/*.py", "graphs/*.part")
_UNFINISHED = "the capture was cut off before its program ended"


class CaptureDraft:
    """A capture in the making. It lies in `folder`, or beside the earlier capture if there is one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keeps_earlier = is_capture_folder(folder) and has_content(folder)
        self.path = folder / DRAFT if self.keeps_earlier else folder
        self.clear()

    def clear(self) -> None:
        prepare_folder(self.path, _UNFINISHED)

    def assume(self, texts: list[str]) -> None:
        """Add to the assumptions of each process."""
        for journal in read_journals(CaptureFiles(self.path), []) if texts else ():
            record = msgspec.json.encode(Assumptions((*journal.assumptions, *map(redact, texts))))
            with _writing(self.folder), open(journal.path, "ab") as file:
                file.write(record + b"\n")

    def finish(self, loss: str | None = None, failed: bool = False) -> None:
        """`loss` says why the capture may lack something, and `failed` that the program is at fault."""
        _write_manifest(self.path, loss, failed)
        if self.keeps_earlier and has_content(self.path):
            _write_manifest(self.folder, _UNFINISHED)
            _empty(self.folder)
            for file in [*self.path.glob("*/*"), self.path / MANIFEST]:
                os.renames(file, self.folder / file.relative_to(self.path))
            self.path, self.keeps_earlier = self.folder, False


@contextlib.contextmanager
def drafting(folder: str | Path) -> Iterator[CaptureDraft]:
    """One capture at a time may write to a folder. A draft that ends in an error replaces nothing."""
    path = Path(folder)
    with _writing(path), contextlib.ExitStack() as stack:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        _lock(descriptor, path)
        if is_capture_folder(path):
            shutil.rmtree(path / DRAFT, ignore_errors=True)  # that of a kernlint that was killed
            stack.callback(shutil.rmtree, path / DRAFT, ignore_errors=True)
        draft = CaptureDraft(path)
        held = stack.pop_all()
    with held:
        try:
            yield draft
        except (KeyboardInterrupt, SystemExit) as ending:  # a signal: what was captured so far is kept
            if getattr(ending, "code", True):
                draft.finish(_UNFINISHED)
            raise


def prepare_folder(folder: str | Path, loss: str | None = None) -> Path:
    """Make `folder` an empty capture. An earlier capture is replaced; other content is refused."""
    path = Path(folder)
    with _writing(path):
        if is_capture_folder(path):
            _empty(path)
        elif path.is_dir() and any(path.iterdir()):
            raise KernlintError(
                f"{folder} holds other files: give a new or empty folder, or an earlier capture"
            )
        path.mkdir(parents=True, exist_ok=True)
        _write_manifest(path, loss)
        for part in ("graphs", "processes"):
            (path / part).mkdir(exist_ok=True)
    return path


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise KernlintError(f"another capture is writing to {folder}: wait, or give another folder") from None
    except OSError:
        pass  # some cluster file systems have no locks


def _empty(folder: Path) -> None:
    for pattern in _CONTENT:
        for file in folder.glob(pattern):
            file.unlink()


def _write_manifest(folder: Path, loss: str | None, failed: bool = False) -> None:
    manifest = Manifest(format=FORMAT, version=VERSION, kernlint=__version__, loss=loss, failed=failed)
    write_atomically(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KernlintError(f"cannot make the capture folder {folder}: {error.strerror}") from error
