"""Most generated lines differ only in numbered names, such as `tmp3` and `buf12`, and share one parse."""

from __future__ import annotations

import re
from typing import Any

from kernlint.parse.tree import Literal, Statement

STRING_OR_COMMENT = re.compile(
    r"""('''|\"\"\")(?:[^\\]|\\.)*?(?:\1|\Z)|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|#[^\n]*""", re.S
)
_HOLE = "_hole_"
_NUMBERED_NAME = re.compile(rf"{STRING_OR_COMMENT.pattern}|(?<![\w.])(?P<name>[A-Za-z_]\w*\d)\b", re.S)


def pattern_of(line: str) -> tuple[str, list[str]]:
    """The line with holes for its numbered names, and those names in order."""
    names: list[str] = []

    def punch(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        names.append(match[0])
        return f"{_HOLE}{len(names) - 1}"

    return (_NUMBERED_NAME.sub(punch, line) if line.isascii() and _HOLE not in line else line), names


def filled(statements: tuple[Statement, ...], names: list[str]) -> tuple[Statement, ...]:
    """A pattern's statements, with these names in its holes."""
    if not names:
        return statements
    by_hole = {f"{_HOLE}{number}": name for number, name in enumerate(names)}

    def fill(part: Any) -> Any:
        kind = type(part)
        if kind is str:
            return by_hole.get(part, part)
        if kind is dict:
            return {fill(key): fill(value) for key, value in part.items()}
        if kind is Literal or not isinstance(part, tuple):
            return part
        return tuple.__new__(kind, map(fill, part))

    return tuple(map(fill, statements))
