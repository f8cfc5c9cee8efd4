"""Source text to statements with line numbers.

libcst is slow, and generated code repeats itself. So the text is cut into logical lines, libcst
sees each pattern of line once, and the blocks are put back together from the indentation.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.parse.patterns import STRING_OR_COMMENT, filled, pattern_of
from kernlint.parse.tree import Literal, Statement

# libcst's native parser recurses without a check, so these bounds are enforced before it runs.
MAX_BRACKET_DEPTH = 60
MAX_CHAINED_TOKENS = 1500
MAX_BLOCK_DEPTH = 60
MAX_STATEMENT_CHARACTERS = 1 << 20
_LINES_PER_BATCH = 400  # libcst's memory and time grow faster than its input

_TOKEN = re.compile(r"\w+|\S")
_ELSE = re.compile(r"else\s*:\s*")
_KEPT_COMMENT = "Original ATen:"


class _Line(NamedTuple):
    indent: int
    text: str  # a statement of its own: a block's header ends in `pass`
    first: int
    last: int
    role: str = ""  # elif, else, decorator or comment: what libcst cannot take alone


class Syntax:
    """Parses source text, and remembers the lines that it has seen."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Statement, ...]] = {}
        self._patterns: dict[str, tuple[Statement, ...]] = {}

    def parse(self, source: str) -> tuple[Statement, ...]:
        """Never raises: what cannot be read becomes an `unreadable` statement. Lines count from 0."""
        lines = list(_logical_lines(source))
        self._learn([line.text for line in lines if line.role != "comment"])
        statements: list[Statement] = []
        position = 0
        while position < len(lines):
            block, position = self._block(lines, position, 0)
            statements += block
        return tuple(statements)

    def _learn(self, texts: list[str]) -> None:
        fresh = {}
        for text in dict.fromkeys(texts):
            if text in self._known:
                continue
            if reason := _exceeded_limit(text):
                self._known[text] = (Statement("unreadable", Literal(reason)),)
            else:
                fresh[text] = pattern_of(text)
        patterns = dict.fromkeys(pattern for pattern, _ in fresh.values())
        if unseen := [pattern for pattern in patterns if pattern not in self._patterns]:
            from kernlint.parse.cst import parse_lines

            for start in range(0, len(unseen), _LINES_PER_BATCH):
                batch = unseen[start : start + _LINES_PER_BATCH]
                self._patterns.update(zip(batch, parse_lines(batch), strict=True))
        for text, (pattern, names) in fresh.items():
            try:
                self._known[text] = filled(self._patterns[pattern], names)
            except RecursionError:
                self._known[text] = (Statement("unreadable", Literal("it nests too deeply")),)

    def _block(self, lines: list[_Line], position: int, depth: int) -> tuple[list[Statement], int]:
        statements: list[Statement] = []
        indent = lines[position].indent
        while position < len(lines) and lines[position].indent >= indent:
            line = lines[position]
            position += 1
            if line.role == "comment":
                statements.append(Statement("comment", Literal(line.text), line=line.first))
                continue
            found = [_placed(statement, line) for statement in self._known[line.text]]
            if line.indent > indent:
                found = [_unreadable("its indentation is wrong", line)]
            elif line.text.endswith(": pass") and position < len(lines) and lines[position].indent > indent:
                if depth >= MAX_BLOCK_DEPTH:
                    return [_unreadable(f"blocks nest over {MAX_BLOCK_DEPTH} deep", line)], len(lines)
                body, position = self._block(lines, position, depth + 1)
                found[0] = found[0]._replace(body=tuple(body), last_line=lines[position - 1].last)
            if line.role == "decorator" and found[0].kind == "expr":
                found[0] = found[0]._replace(kind="decorator")
            if line.role in ("elif", "else") and found[0].kind == "if":
                found[0] = found[0]._replace(kind=line.role)
            statements += found
        return _join_arms(statements), position


def _placed(statement: Statement, line: _Line) -> Statement:
    body = tuple(_placed(inner, line) for inner in statement.body)
    kind, value, targets, *_, constexpr = statement
    return Statement(kind, value, targets, line.first, line.last, body, (), constexpr)


def _unreadable(reason: str, line: _Line) -> Statement:
    return Statement("unreadable", Literal(reason), line=line.first)


def _join_arms(statements: list[Statement]) -> list[Statement]:
    """Hang each `elif` and `else` on the `if` before it."""
    joined: list[Statement] = []
    arms: tuple[Statement, ...] = ()
    for statement in reversed(statements):
        if statement.kind == "else":
            arms = statement.body
        elif statement.kind == "elif":
            arms = (statement._replace(kind="if", orelse=arms),)
        elif arms and statement.kind != "if":
            joined.append(Statement("unreadable", Literal("an `else` has no `if`"), line=statement.line))
            arms = ()
        else:
            joined.append(statement._replace(orelse=arms) if arms else statement)
            arms = ()
    return joined[::-1]


def _blank(match: re.Match[str]) -> str:
    """Keep every offset: strings become digits and comments spaces, with their line breaks gone."""
    return (" " if match[0][0] == "#" else "0") * len(match[0])


def _logical_lines(source: str) -> Iterator[_Line]:
    masked = STRING_OR_COMMENT.sub(_blank, source)
    start = offset = depth = number = 0
    for code in masked.split("\n"):
        offset += len(code) + 1
        depth += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if (depth > 0 or code.endswith("\\")) and offset <= len(masked):
            continue
        raw = source[start : offset - 1]
        text = raw[: len(masked[start : offset - 1].rstrip())].lstrip()
        first, number = number, number + raw.count("\n") + 1
        start, depth = offset, 0
        indent = len(raw) - len(raw.lstrip())
        if text:
            role, text = _standalone(text)
            yield _Line(indent, text, first, number - 1, role)
        elif indent and _KEPT_COMMENT in raw:
            yield _Line(indent, raw, first, first, "comment")


def _standalone(text: str) -> tuple[str, str]:
    role = ""
    if text[0] == "@":
        return "decorator", text[1:].lstrip() or "@"
    if text.startswith("elif "):
        role, text = "elif", text[2:]
    elif match := _ELSE.match(text):
        role, text = "else", f"if True: {text[match.end() :]}".rstrip()
    return role, f"{text} pass" if text[-1] == ":" else text


def _exceeded_limit(text: str) -> str | None:
    if len(text) > MAX_STATEMENT_CHARACTERS:
        return f"a statement is over {MAX_STATEMENT_CHARACTERS:,} characters long"
    if len(text) <= MAX_BRACKET_DEPTH:
        return None
    # An f-string holds code, so its brackets count.
    code = text if re.search(r"\b[rR]?[fFtT][rR]?['\"]", text) else STRING_OR_COMMENT.sub("0", text)
    if len(code) <= MAX_CHAINED_TOKENS and sum(map(code.count, "([{")) <= MAX_BRACKET_DEPTH:
        return None
    enclosing: list[int] = []
    chained = 0
    separators = "" if "lambda" in code else ",;"  # a lambda nests across commas
    for token in _TOKEN.findall(code):
        chained += 1
        if token in "([{":
            enclosing.append(chained)
        elif token in ")]}":
            chained = enclosing.pop() if enclosing else chained
        elif token in separators:
            chained = enclosing[-1] if enclosing else 0
        if len(enclosing) > MAX_BRACKET_DEPTH:
            return f"brackets nest over {MAX_BRACKET_DEPTH} deep"
        if chained > MAX_CHAINED_TOKENS:
            return f"an expression chains over {MAX_CHAINED_TOKENS:,} tokens"
    return None
