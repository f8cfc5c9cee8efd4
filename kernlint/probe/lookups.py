"""Adds to the sandbox's log of reads what no system call shows: the variables and modules asked for.

It does so by looking at a path that is not there, which needs no open file and survives a fork or a kill.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
from typing import Any

from .hooks import hide_from_dynamo, when_imported

SWITCH = "KERNLINT_LOG_READS"
VARIABLE = "/.kernlint/variable/"  # and its name
SCAN, THE_PROGRAM = "/.kernlint/scan/", "__main__"  # and the package that went through all variables
IMPORT_LISTING = "/.kernlint/imports"  # and the folder
_SEEK_PACKAGES = ("importlib", "importlib_metadata", "pkg_resources", "pkgutil", "kernlint_probe")
# These copy the environment for a child, whose own reads are seen.
_HAND_IT_ON = ("torch", "triton", "kernlint_probe", *sys.stdlib_module_names)
_MAPPING = ("os", "collections", "_collections_abc")


def install() -> None:
    _watch_imports()
    _watch_variables()


def _log(path: str) -> None:
    os.path.lexists(path)


def _package(frame: Any) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _watch_imports() -> None:
    """An import lists a whole folder, but only a file of the name that it seeks can change its result."""
    finder: Any = importlib.machinery.FileFinder
    find, fill, listdir = finder.find_spec, finder._fill_cache, os.listdir

    def find_spec(self: Any, name: str, target: Any = None) -> Any:
        if "-packages" not in self.path:
            for suffix in ("", ".py"):
                _log(os.path.join(self.path, name.rpartition(".")[2] + suffix))
        return find(self, name, target)

    def fill_cache(self: Any) -> None:
        _log(IMPORT_LISTING + os.path.abspath(self.path))
        fill(self)

    @functools.wraps(listdir)
    def list_folder(path: Any = ".") -> Any:
        if _package(sys._getframe(1)) in _SEEK_PACKAGES:
            _log(IMPORT_LISTING + os.path.abspath(path))
        return listdir(path)

    for folder in sys.path_importer_cache:
        _log(IMPORT_LISTING + os.path.abspath(folder))
    finder.find_spec, finder._fill_cache, os.listdir = find_spec, fill_cache, list_folder
    os.supports_fd.add(list_folder)


def _watch_variables() -> None:
    environment: Any = type(os.environ)
    get, iterate = environment.__getitem__, environment.__iter__
    seen: set[object] = set()
    copying: set[object] = set()

    def note(name: Any) -> None:
        if name in copying:
            copying.remove(name)
        elif name not in seen and isinstance(name, (str, bytes)):
            seen.add(name)
            _log(VARIABLE + os.fsdecode(name))

    def getitem(self: Any, name: Any) -> Any:
        note(name)
        return get(self, name)

    def each(self: Any) -> Any:
        frame = sys._getframe(1)
        while _package(frame) in _MAPPING and frame.f_back:
            frame = frame.f_back
        if _package(frame) not in _HAND_IT_ON:
            _log(SCAN + (_package(frame) if "-packages/" in frame.f_code.co_filename else THE_PROGRAM))
        names = list(iterate(self))
        copying.update(names)  # their values are about to be fetched
        return iter(names)

    def hide(_torch: object) -> None:
        for function in (note, getitem, each):
            hide_from_dynamo(function, callees_too=True)

    note._dynamo_marked_constant = True  # type: ignore[attr-defined]  # Dynamo calls it, and traces nothing
    environment.__getitem__, environment.__iter__ = getitem, each
    when_imported("torch", hide)
