"""What a sandboxed program tried to do, and was kept from."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from kernlint.text import first_few

_MOST_NAMED = 3
# Nobody misses these: bytecode, locks, and what compilers and multiprocessing keep for themselves.
_UNREMARKABLE = re.compile(
    r"/(__pycache__|torchinductor_[^/]+|\.triton|\.nv|pymp-\w{8}|torch-shm-dir-\w+|torchelastic_\w+)(/|$)"
    r"|/tmp\w{8}(\.\w+)?$|\.lock$"
)


@dataclass(frozen=True, slots=True)
class Withheld:
    saved: frozenset[str] = frozenset()
    removed: frozenset[str] = frozenset()
    unreached: frozenset[str] = frozenset()  # addresses
    uploaded: frozenset[str] = frozenset()  # repositories
    signalled: frozenset[str] = frozenset()  # processes outside the run

    def __or__(self, other: Withheld) -> Withheld:
        return Withheld(*(getattr(self, field.name) | getattr(other, field.name) for field in fields(self)))

    def sentences(self) -> list[str]:
        kinds = (
            ("files that the program saved were not written", self.saved),
            ("files that the program deleted or moved were left in place", self.removed),
            ("connections were refused, which --allow-network lets through", self.unreached),
            ("uploads to the Hugging Face Hub were skipped", self.uploaded),
            ("signals to other processes were not sent", self.signalled),
        )
        return [f"{what}: {_named(names)}" for what, names in kinds if names]


def changed_files(scratch: Path, caches: Iterable[str]) -> Withheld:
    """From the layout that paths.h describes. What lies under `caches` is left out."""
    copies, hidden = f"{scratch}/files", tuple(os.path.join(os.path.realpath(cache), "") for cache in caches)

    def remarkable(paths: Iterable[str]) -> Iterator[str]:
        return (path for path in paths if not (_UNREMARKABLE.search(path) or path.startswith(hidden)))

    saved = [path for path in remarkable(_files_in(copies)) if _differs(copies + path, path)]
    gone = remarkable(_files_in(f"{scratch}/gone"))
    removed = (path for path in gone if os.path.isdir(path) or not os.path.lexists(copies + path))
    return Withheld(frozenset(map(_or_its_new_folder, saved)), frozenset(removed))


def _files_in(folder: str) -> Iterator[str]:
    for parent, inner, names in os.walk(folder):
        paths = (os.path.join(parent, name) for name in (*inner, *names))
        yield from (path.removeprefix(folder) for path in paths if not stat.S_ISDIR(os.lstat(path).st_mode))


def _differs(copy: str, real: str) -> bool:
    """A file that was opened for update has a copy, even if nothing was written."""
    try:
        return len({(s.st_size, s.st_mtime_ns, s.st_mode) for s in map(os.lstat, (copy, real))}) > 1
    except OSError:
        return True


def _or_its_new_folder(path: str) -> str:
    """One name for all that lies in a folder that the program made."""
    missing = [parent for parent in Path(path).parents if not os.path.lexists(parent)]
    return f"{missing[-1]}/" if missing else path


def _named(paths: Iterable[str]) -> str:
    shown = (path.removeprefix(os.path.join(os.getcwd(), "")) for path in paths)
    names = sorted(shown, key=lambda name: (os.path.isabs(name), name))
    return first_few(names, _MOST_NAMED)
