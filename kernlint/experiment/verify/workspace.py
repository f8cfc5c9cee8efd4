"""The folder that holds a verification's caches, logs and finished runs, so that it can be resumed."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from kernlint.cache import digest
from kernlint.errors import KernlintError
from kernlint.experiment.verify.request import Request
from kernlint.files import write_atomically
from kernlint.runtime.dependencies import Dependencies

RESULT = "result.json"
DEPENDENCIES = "dependencies.json"  # in the folder of each command
_VERSION = 2


class _FolderState(msgspec.Struct):
    format: Literal["kernlint-verify-state"]
    version: int
    identity: dict[str, Any]


def retire_result(folder: Path) -> None:
    """Before anything can fail, so that `fix --from` never finds the result of another program."""
    with contextlib.suppress(OSError, KernlintError):
        if _read_state(folder):
            (folder / RESULT).replace(folder / f"earlier-{RESULT}")


@contextlib.contextmanager
def open_workspace(request: Request) -> Iterator[None]:
    folder = request.folder
    with contextlib.ExitStack() as stack:
        try:
            state = _read_state(folder)
            if request.resume and state is None:
                raise KernlintError(f"there is nothing to resume in {folder}")
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise KernlintError(
                f"another `kernlint verify` is using {folder}: choose another --dir"
            ) from error
        except OSError as error:
            raise KernlintError(f"cannot use {folder}: {error.strerror}") from error
        retire_result(folder)
        identity = _identity(request)
        if not (request.resume and state):
            shutil.rmtree(folder / "variants", ignore_errors=True)
            state = _FolderState("kernlint-verify-state", _VERSION, identity)
            write_atomically(folder / "state.json", msgspec.json.encode(state))
            write_atomically(folder / ".gitignore", "*\n")
        if reason := next(_changes(state, identity, folder), None):
            raise KernlintError(f"cannot resume: {reason}. Leave out --resume to start afresh")
        yield


def _changes(state: _FolderState, identity: dict[str, Any], folder: Path) -> Iterator[str]:
    if state.version != _VERSION:
        yield f"{folder} is from another version of kernlint"
    yield from (f"{name} has changed" for name in identity if state.identity.get(name) != identity[name])
    for file in sorted(folder.glob(f"variants/*/{DEPENDENCIES}")):
        try:
            recorded = msgspec.convert(json.loads(file.read_bytes()), Dependencies)
        except (OSError, ValueError, msgspec.ValidationError):
            yield "what the program read is not known, as with --no-sandbox or an edit during the run"
        else:
            yield from filter(None, [recorded.first_change()])


def _read_state(folder: Path) -> _FolderState | None:
    if not folder.exists() or not any(folder.iterdir()):
        return None
    try:
        return msgspec.json.decode((folder / "state.json").read_bytes(), type=_FolderState)
    except (FileNotFoundError, ValueError, msgspec.DecodeError) as error:
        raise KernlintError(
            f"{folder} holds other files than those of `kernlint verify`, or a damaged state.json: "
            "choose another --dir"
        ) from error


def _identity(request: Request) -> dict[str, Any]:
    """What must be as before for old and new runs to be comparable."""
    identity: dict[str, Any] = {"the command": digest(*request.command), "the directory": os.getcwd()}
    identity |= {f"--{name}": getattr(request, name) for name in ("python", "step", "skip", "steps", "seed")}
    identity["--gpu"] = request.gpu
    return identity
