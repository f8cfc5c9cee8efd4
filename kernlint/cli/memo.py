"""Remembers what `analyze` printed, so that asking again costs no more than hashing the input."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from kernlint.cache import Cache, code_stamp, digest
from kernlint.cli.reviewing import CommandResult

_OURS = {"kernlint", "kernlint_rules"}
_LARGEST_INPUT_BYTES = 256 << 20  # hashing more would delay the progress bar of a first run
_CHUNK_BYTES = 1 << 20


class Memo:
    """Does nothing unless every file is a plain one: a folder or a pipe cannot be hashed ahead."""

    def __init__(self, files: Sequence[str], settings: Any, enabled: bool) -> None:
        """`settings` is whatever else decides the output. Its `repr` goes into the key."""
        self._files = files
        self._stamps = _stamps(files)
        enabled = enabled and "-" not in files and all(map(os.path.isfile, files))
        contents = _contents(files) if enabled else None
        self._cache = Cache("reports", contents is not None)
        # Installing or removing a package of rules changes the time of the folder that holds it.
        installed = _stamps(path for path in sys.path if path not in ("", os.getcwd()))
        self._key = digest(contents or "", repr((files, settings, installed, sys.version, os.getcwd())))

    def recall(self) -> CommandResult | None:
        entry = json.loads(self._cache.get(self._key) or "null")
        if entry is None or entry["stamp"] != code_stamp(entry["watched"]):
            return None
        return CommandResult(*entry["result"])

    def remember(self, result: CommandResult, source_files: Sequence[str]) -> None:
        """`source_files` are the user's, whose comments bear on the result."""
        if _stamps(self._files) != self._stamps:
            return  # a log that is still being written
        watched = [*_code_behind_the_rules(), *(path for path in source_files if not os.path.isdir(path))]
        entry = {"result": result, "watched": watched, "stamp": code_stamp(watched)}
        self._cache.put(self._key, json.dumps(entry).encode())


def _code_behind_the_rules() -> list[str]:
    """The packages that hold rules. A third-party rule may depend on anything else that has been imported."""
    from kernlint.engine.registry import all_rules

    names = {*_OURS, *(rule.check.__module__.partition(".")[0] for rule in all_rules().values())}
    packages = [vars(sys.modules[name]) for name in sorted(names) if name in sys.modules]
    paths = [path for package in packages for path in package.get("__path__", [package.get("__file__")])]
    if names != _OURS:
        paths += (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [path for path in dict.fromkeys(paths) if isinstance(path, str)]


def _stamps(paths: Iterable[str]) -> list[tuple[str, int, int]]:
    found = ((path, os.stat(path)) for path in paths if os.path.exists(path))
    return [(path, status.st_mtime_ns, status.st_size) for path, status in found]


def _contents(files: Sequence[str]) -> str | None:
    state = hashlib.sha256()
    try:
        sizes = [os.path.getsize(path) for path in files]
        if sum(sizes) > _LARGEST_INPUT_BYTES:
            return None
        for path in files:
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    state.update(chunk)
    except OSError:
        return None  # the analysis will say what is wrong
    return f"{state.hexdigest()} {sizes}"
