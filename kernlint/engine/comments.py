"""`# kernlint: ignore[RULE, ...]` in the user's own source files, which are read as text."""

import contextlib
import os
import re
import tokenize
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from kernlint.model.finding import Occurrence
from kernlint.model.run import UserLine
from kernlint.model.source import Location, Skipped
from kernlint.text import did_you_mean

_MARK = re.compile(r"#\s*kernlint\s*:")
_IGNORE = re.compile(rf"{_MARK.pattern}\s*ignore\s*\[([^\]]*[^\]\s,][^\]]*)\]")
_LARGEST_SOURCE = 16 << 20


@dataclass(frozen=True, slots=True)
class Comment:
    """One rule that a comment names."""

    location: Location
    rule: str | None  # None for a comment that is not in the right form
    lines: range  # of its statement

    def notice(self, problem: str) -> Skipped:
        return Skipped(self.location, f"this kernlint comment ignores nothing: {problem}")


class Comments:
    """Those of the files that a program's lines come from. It remembers which have ignored something."""

    covers_the_finding = True  # its backward pass, for one, may stand on another line

    def __init__(self, lines: Iterable[UserLine]) -> None:
        self._sources: dict[str, list[str]] = {}
        self._comments: dict[str, list[Comment]] = defaultdict(list)
        self.used: set[Comment] = set()
        for path in dict.fromkeys(line.path for line in lines):
            self._sources[path] = _source_lines(path)
            if any(map(_MARK.search, self._sources[path])):
                self._comments[path] += _comments_in(path, self._sources[path])

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(self._sources)

    def matches(self, rule: str, place: Occurrence) -> bool:
        line = place.user_line
        if line is None:
            return False
        if not self._sources.get(line.path):  # a capture from another machine has each line's text
            return rule in _rules_named(line.code or "")
        if not self._comments[line.path]:
            return False
        number = _line_today(line, self._sources[line.path])
        found = {each for each in self._comments[line.path] if each.rule == rule and number in each.lines}
        self.used |= found
        return bool(found)

    def faulty(self, known: Collection[str]) -> Iterator[Skipped]:
        for comment in self._all():
            if comment.rule is None:
                yield comment.notice("write it as `# kernlint: ignore[RULE, ...]`")
            elif comment.rule not in known:
                yield comment.notice(f"there is no rule {comment.rule!r}{did_you_mean(comment.rule, known)}")

    def unused(self, checked: Collection[str]) -> list[Comment]:
        return [comment for comment in self._all() if comment.rule in checked and comment not in self.used]

    def _all(self) -> Iterator[Comment]:
        return (comment for comments in self._comments.values() for comment in comments)


def unused_notice(comment: Comment) -> Skipped:
    return comment.notice(f"{comment.rule} reports nothing on its statement")


def _source_lines(path: str) -> list[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SOURCE:
            with tokenize.open(path) as file:
                return file.readlines()
    return []


def _comments_in(path: str, source: list[str]) -> Iterator[Comment]:
    """A formatter moves a comment to the end of its statement, so it covers all of that."""
    first: int | None = None
    pending: list[tokenize.TokenInfo] = []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(source).__next__):
            if token.type == tokenize.COMMENT and _MARK.search(token.string):
                pending.append(token)
            elif token.type == tokenize.NEWLINE or (token.type == tokenize.NL and first is None):
                lines = range(first or token.start[0], token.start[0] + 1)
                for comment in pending:
                    for rule in _rules_named(comment.string) or [None]:
                        yield Comment(Location(path, comment.start[0]), rule, lines)
                first, pending = None, []
            elif token.type != tokenize.COMMENT and token.string.strip():
                first = first or token.start[0]


def _rules_named(text: str) -> list[str | None]:
    return [name for names in _IGNORE.findall(text) for name in re.findall(r"[^\s,]+", names)]


def _line_today(line: UserLine, source: list[str]) -> int:
    """The file may have been edited since the capture: the nearest line with the same code is taken."""

    def code(text: str) -> str:
        return text.partition("#")[0].strip()

    same = (number for number, text in enumerate(source, 1) if line.code and code(text) == code(line.code))
    return min(same, key=lambda number: abs(number - line.line), default=line.line)
