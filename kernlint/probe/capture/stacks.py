"""Stacks, and which of their lines are the user's."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from ..hooks import running_frames

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n(?:(?! *File ") *(.*))?')


class Line(NamedTuple):
    path: str
    line: int
    code: str


Stack = tuple[Line, ...]  # outermost first


class FxNode(NamedTuple):
    """An operation of an FX graph."""

    scope: str  # its subgraph
    name: str
    ops: tuple[str, ...]  # its own operator, then the one that it is a part of
    trace: str
    module: str | None = None  # Dynamo's way to it


def parse_stack(trace: str | None) -> Stack:
    frames = _FRAME.findall((trace or "") + "\n")
    return tuple(Line(path, int(line), code.strip()) for path, line, code in frames)


@functools.cache
def owner(path: str) -> str:
    """Whose file this is: the "user"'s, a "library"'s, or "machinery" (torch, Python and the probe)."""
    if path.startswith("<"):
        # Unless the program came by `python -c`, a string is generated code, as a dataclass's methods are.
        typed = ("<stdin", "<ipython", "<python-input", *(["<string"] if sys.argv[:1] == ["-c"] else []))
        return "user" if path.startswith(typed) else "machinery"
    path, torch = os.path.abspath(path), sys.modules.get("torch")
    ours = [os.path.dirname(__file__), *([torch.__file__ or ""] if torch else [])]
    if path.startswith(tuple(os.path.dirname(inside) + os.sep for inside in ours)):
        return "machinery"
    if re.search(r"/(site|dist)-packages/|\.(egg|whl)/", path):
        return "library"
    if path.startswith(sysconfig.get_path("stdlib") + os.sep):
        return "machinery"
    installed = any(path in _installed_files(str(folder)) for folder in PurePath(path).parents)
    return "library" if installed else "user"


@functools.cache
def _installed_files(folder: str) -> frozenset[str]:
    """What an installer has put in `folder`, as with `pip install --target`. An editable one puts none."""
    files, names = set(), []
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
    for record in (os.path.join(folder, name, "RECORD") for name in names if name.endswith(".dist-info")):
        with contextlib.suppress(OSError), open(record, encoding="utf-8", errors="replace") as rows:
            files |= {os.path.normpath(os.path.join(folder, row.partition(",")[0])) for row in rows}
    return frozenset(files)


def line_at(path: str, number: int) -> Line:
    return _absolute(Line(path, number, linecache.getline(path, number).strip()))


def stack_of(frames: Iterable[traceback.FrameSummary]) -> Stack:
    return tuple(Line(frame.filename, frame.lineno or 0, frame.line or "") for frame in frames)


def running_stack() -> Stack:
    return stack_of(traceback.extract_stack())


def file_and_line(line: Line) -> str:
    return f"{line.path.removeprefix(os.path.join(os.getcwd(), ''))}:{line.line}"


def calling_line() -> Line | None:
    """The innermost line on the stack that is not torch's, Python's or the probe's."""
    for frame in running_frames():
        if owner(frame.f_code.co_filename) != "machinery":
            return line_at(frame.f_code.co_filename, frame.f_lineno)
    return None


def most_telling(stack: Stack) -> Line | None:
    """The innermost line of the user's own, or failing that of a library other than torch."""
    for wanted in ("user", "library"):
        for line in reversed(stack):
            if owner(line.path) == wanted:
                return _absolute(line)
    return None


def _absolute(line: Line) -> Line:
    return line if line.path.startswith("<") else line._replace(path=os.path.abspath(line.path))


class TracedGraph:
    """The stacks of one Dynamo graph."""

    def __init__(
        self, nodes: Iterable[FxNode], modules: Mapping[str, str] | None = None, caller: Line | None = None
    ) -> None:
        self.caller = caller  # the line that called the compiled function
        self.nodes = list(nodes)
        self.modules = modules or {}  # their names, by Dynamo's way to them
        self._reaching: dict[str, dict[Stack, None]] = defaultdict(dict)  # by the code of their last line
        for stack in map(parse_stack, dict.fromkeys(node.trace for node in self.nodes)):
            for depth, line in enumerate(stack):
                self._reaching[line.code][stack[: depth + 1]] = None

    def current(self, recorded: Stack) -> list[Stack]:
        """The stacks of this process that `recorded` may stand for. It may be old, or only a last line."""
        if not recorded:
            return []
        last = recorded[-1]
        if not self.nodes:
            return [recorded] if linecache.getline(last.path, last.line).strip() == last.code else []
        code = [line.code for line in recorded]
        stacks = list(self._reaching.get(last.code, ()))
        alike = [stack for stack in stacks if [line.code for line in stack[-len(code) :]] == code] or stacks

        def distance(stack: Stack) -> tuple[int, int]:
            pairs = list(zip(reversed(stack), reversed(recorded), strict=False))
            return sum(a.path != b.path for a, b in pairs), sum(abs(a.line - b.line) for a, b in pairs)

        nearest = min(map(distance, alike), default=None)
        return [stack for stack in alike if distance(stack) == nearest]
