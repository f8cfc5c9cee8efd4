"""Captures of a project's targets, kept until something that the target read has changed."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import msgspec

from kernlint.cache import Cache, cache_root, code_stamp, digest
from kernlint.errors import KernlintError
from kernlint.model.device import Card
from kernlint.project.config import CheckTarget
from kernlint.runtime.dependencies import Dependencies
from kernlint.runtime.sandbox.policy import Policy


class _Stamp(msgspec.Struct):
    """What a capture was made from."""

    probe: str
    dependencies: Dependencies


def project_python(given: str | None, root: Path) -> str:
    """The Python that has the user's torch. Under pre-commit, that is never the one that runs kernlint."""
    if given:
        from kernlint.runtime.child import find_python

        return find_python(given)
    if find_spec("torch"):
        return sys.executable
    for folder in (root / ".venv" / "bin", root / "venv" / "bin", *map(Path, os.get_exec_path())):
        if os.path.isfile(folder / "python") and any(folder.parent.glob("lib/python3*/site-packages/torch")):
            return os.path.abspath(folder / "python")
    raise KernlintError(
        'no Python with torch was found: set python = "PATH" in the configuration, or pass --python'
    )


def captured(
    target: CheckTarget,
    card: Card,
    python: str,
    root: Path,
    scratch: Path | None,
    policy: Policy,
    tell: Callable[[str], None],
) -> Path:
    """The folder of an up-to-date capture. With `scratch`, it is made there and nothing is kept."""
    key = digest(
        str(root), repr(target.command or target.name), repr((card, target.world_size, target.steps)), python
    )
    probe = code_stamp(Path(__file__).parent.parent / part for part in ("probe", "runtime", "capturing"))
    folder = (scratch or cache_root() / "captures").absolute() / key
    stamps = Cache("targets", enabled=scratch is None)
    reason = _why_stale(stamps.get(key), probe)
    if reason is None:
        return folder

    from kernlint.capturing.programs import capture_without_gpu

    tell(f"capturing {target.name} for {card.name}{reason and f' ({reason})'}")
    started = time.time_ns()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder.parent) as holder:
            draft = Path(holder, "capture")
            capture = capture_without_gpu(
                target.command or target.name,
                card,
                draft,
                python,
                root,
                steps=target.steps,
                world_size=target.world_size,
                policy=policy,
                with_dependencies=scratch is None,
            )
            shutil.rmtree(folder, ignore_errors=True)
            _move_unless_there(draft, folder)
    except OSError as error:
        raise KernlintError(
            f"cannot keep a capture in {folder.parent}: {error.strerror}; try --no-cache"
        ) from error
    for fault in capture.faults:
        tell(f"warning: the capture of {target.name} may be incomplete: {fault}")

    found = capture.dependencies
    # What came over the network may be different the next time.
    if found and not (capture.faults or policy.allow_network or found.saved_since(started)):
        found.add_files(str(path) for path in folder.rglob("*"))
        stamps.put(key, json.dumps({"probe": probe, "dependencies": found.stored()}).encode())
    return folder


def _move_unless_there(draft: Path, folder: Path) -> None:
    """Another run may have made the same capture meanwhile."""
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise


def _why_stale(stamp: bytes | None, probe: str) -> str | None:
    """None if the capture still stands; empty if there is none."""
    if stamp is None:
        return ""
    recorded = msgspec.convert(json.loads(stamp), _Stamp)
    return "kernlint has changed" if recorded.probe != probe else recorded.dependencies.first_change()
