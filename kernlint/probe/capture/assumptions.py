"""What was taken for granted because there is no GPU."""

from __future__ import annotations

from collections import defaultdict

from .. import events
from . import origins
from .stacks import Line, calling_line, file_and_line, most_telling, running_stack

_assumed: dict[str | None, dict[str, None]] = defaultdict(dict)  # by compile; None for the whole program


def assume(text: str) -> None:
    current = origins.compile_id()
    if text not in _assumed[current]:
        _assumed[current][text] = None
        if current is None:
            events.emit("assumed", list(_assumed[None]))


def of_this_compile() -> list[str]:
    return list(_assumed[current]) if (current := origins.compile_id()) else []


def place(line: Line) -> str:
    return file_and_line(line).rpartition("-packages/")[2]


def here() -> str:
    """The running line, such as `train.py:12`, or `lib/loop.py:80 (called from train.py:12)`."""
    inner, users = calling_line(), users_line()
    if inner is None or users is None:
        return "torch"
    return place(inner) if inner[:2] == users[:2] else f"{place(inner)} (called from {place(users)})"


def users_line() -> Line | None:
    return most_telling(running_stack())
