"""What a run read, so that its result is used again only while none of that has changed."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import msgspec

from kernlint.cache import digest
from kernlint.probe.lookups import IMPORT_LISTING, SCAN, THE_PROGRAM, VARIABLE

_LARGEST_HASHED, _LARGEST_TEXT = 1 << 22, 1 << 18
_FILE_CLOCK_SLACK_NS = 20_000_000  # file times come from a coarser clock
_INSTALLED = re.compile(r"/(site|dist)-packages(/|$)|/lib/python3|^(/usr(/local)?)?/(lib\w*|s?bin|include)/")
# Bytecode follows its source. A program that logs its commit would never be the same twice.
_IGNORED = re.compile(r"^/(dev(?!/shm/)|sys|run)(/|$)|/(__pycache__|\.git)(/|$)")
_READ_NATIVELY = ("TORCH", "PYTORCH", "TRITON", "CUDA", "PYTHONPATH")
# These differ between a terminal and a hook, and decide no model. `--python` chooses the interpreter.
_OF_THE_CALLER = re.compile(
    r"(_|PATH|PWD|OLDPWD|SHLVL|TERM\w*|COLUMNS|LINES|VIRTUAL_ENV|PYTHONHOME|(GIT|PRE_COMMIT|PYTEST)\w*)$"
)
_IN_A_SCRIPT = re.compile(r"\$[{(]?([A-Za-z_]\w*)")


class Dependencies(msgspec.Struct):
    # By path: what `stat` said, and a hash of the content if it is small. A missing file has neither.
    files: dict[str, tuple[list[int], str | None]] = {}
    folders: dict[str, str] = {}  # that were listed: a hash of their names
    variables: dict[str, str] = {}  # a hash of each that was set
    asked_for: set[str] = set()  # variables, by Python or in the command
    scanned_by: set[str] = set()  # the packages that went through all variables
    texts: list[str] = []  # the user's small text files, in which a shell or such a package finds names

    def stored(self) -> object:
        """For Python's own JSON, since msgspec's takes only paths in UTF-8."""
        return msgspec.to_builtins(self)

    def first_change(self) -> str | None:
        differing = {name for name, _ in _variables().items() ^ self.variables.items()}
        if name := next(filter(self._is_read, sorted(differing)), None):
            return f"the variable {name} has changed"
        for path, (status, content) in self.files.items():
            # Switching branches and pre-commit's stashing both touch files without changing them.
            if (found := _status(path)) != status and (content is None or _content(path, found) != content):
                how = "has changed" if found and status else "has appeared" if found else "is gone"
                return f"{_shown(path)} {how}"
        for path, names in self.folders.items():
            if _listing(path) != names:
                return f"the files in {_shown(path)} have changed"
        return None

    def _is_read(self, name: str) -> bool:
        if name in self.asked_for or name.startswith(_READ_NATIVELY) or THE_PROGRAM in self.scanned_by:
            return True
        if name.lower().startswith(tuple(self.scanned_by)):
            return True
        # A library of settings takes a field's name, in any case, or what follows a prefix that it is given.
        whole, first = re.escape(name), re.escape(name.partition("_")[0])
        mention = rf"(?i)\b{whole}\b|['\"]{first}_?['\"]" if self.scanned_by else rf"\$[{{(]?{whole}\b"
        return any(re.search(os.fsencode(mention), _bytes(path)) for path in self.texts)

    def saved_since(self, nanoseconds: int) -> bool:
        """Such a file may have been read before it was saved."""
        times = (status[1] for status, _ in self.files.values() if len(status) > 1)
        return any(nanoseconds - _FILE_CLOCK_SLACK_NS <= each <= time.time_ns() for each in times)

    def add_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.files[path] = (status := _status(path)), _content(path, status)


def dependencies_of(reads: Iterable[str], command: Iterable[str], own: Iterable[str]) -> Dependencies:
    """`reads` is the sandbox's log, and `own` are the folders that kernlint gave the run."""
    counts, skipped = Counter(reads), tuple(os.path.join(folder, "") for folder in own)
    found = Dependencies(variables=_variables(), asked_for=set(_IN_A_SCRIPT.findall(" ".join(command))))
    paths, listings = set[str](), Counter[str]()
    for entry, count in counts.items():
        kind, path = entry[0], entry[1:]
        if path.startswith(VARIABLE):
            found.asked_for.add(path.removeprefix(VARIABLE))
        elif path.startswith(SCAN):
            found.scanned_by.add(path.removeprefix(SCAN))
        elif path.startswith(IMPORT_LISTING):
            folder = os.path.realpath(path.removeprefix(IMPORT_LISTING) or "/")
            if not _INSTALLED.search(folder):  # a newly installed package may switch a library's code
                listings[folder] -= count
        elif not (_IGNORED.search(path) or f"{path}/".startswith(skipped)):
            paths.add(path)
            listings[path] += count * (kind == "l")
    found.folders = {path: _listing(path) for path in +listings}
    users = sorted(path for path in paths if not _INSTALLED.search(path))
    found.add_files([*users, *sorted(paths.difference(users))])
    for path in (path for path in users if not path.startswith("/etc/")):
        status = found.files[path][0]
        is_small_file = len(status) > 1 and status[0] <= _LARGEST_TEXT
        if f"r{path}" in counts and is_small_file and b"\0" not in _bytes(path):
            found.texts.append(path)
    return found


def _variables() -> dict[str, str]:
    """The hashes are too short to tell a password by."""
    return {name: digest(value)[:8] for name, value in os.environ.items() if not _OF_THE_CALLER.match(name)}


def _bytes(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _status(path: str) -> list[int]:
    try:
        status = os.lstat(path)
    except OSError:
        return []
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return [stat.S_IFMT(status.st_mode)]


def _content(path: str, status: list[int]) -> str | None:
    with contextlib.suppress(OSError):
        if len(status) > 1 and os.path.islink(path):
            return digest("link", os.readlink(path))
        if len(status) > 1 and status[0] <= _LARGEST_HASHED:
            return digest(Path(path).read_bytes())
    # A package that is installed again has new times, and its small files tell of another version.
    return str(status[0]) if len(status) > 1 and "-packages/" in path and ".so" in path else None


def _listing(folder: str) -> str:
    try:
        return digest(*sorted(name for name in os.listdir(folder) if not _IGNORED.search(f"/./{name}")))
    except OSError:
        return ""


def _shown(path: str) -> str:
    return min(os.path.relpath(path), path, key=len)
