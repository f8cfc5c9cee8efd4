"""Tables, and terminal styling. Text is made printable before any escape code of ours goes around it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import click

from kernlint.text import printable

Columns = dict[str, Literal["figure", "words", "name", "bar"]]  # what each holds, by its label
SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


class TextTable(NamedTuple):
    """The terminal and Markdown both draw it. Cells are plain text. With no rows, the title stands alone."""

    title: str
    columns: Columns
    rows: Sequence[Sequence[str]]
    remark: str | None = None


def join_sections(sections: Iterable[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections))) + "\n"


class Style:
    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def __call__(self, text: str, fg: str | None = None, bold: bool = False, dim: bool = False) -> str:
        line = printable(text).replace("\n", "\\n")
        if not (self._colour and (fg or bold or dim)):
            return line
        return click.style(line, fg=fg, bold=bold or None, dim=dim or None)

    def titled(self, title: str, lines: Sequence[str]) -> list[str]:
        return [self(title, bold=True), *(self(f"  {line}") for line in lines)] if lines else []

    def draw(self, table: TextTable) -> list[str]:
        left = [at for at, holds in enumerate(table.columns.values()) if holds != "figure"]
        lines = self.table([*table.columns], table.rows, left)
        if "bar" in table.columns.values():
            lines = lines[1:]  # a chart needs no header
        lines += [self(table.remark, dim=True)] if table.remark else []
        return [self(table.title, bold=True), *(f"  {line}" for line in lines)]

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
        """Empty with no rows."""
        cells = padded([[self(cell) for cell in row] for row in (header, *rows)], left)
        first, *lines = ("  ".join(row).rstrip() for row in cells)
        return [self(first, bold=True), *lines] if rows else []


def padded(rows: Sequence[Sequence[str]], left: Collection[int]) -> Iterator[list[str]]:
    """Columns are aligned right, but for those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield [(cell.ljust if at in left else cell.rjust)(widths[at]) for at, cell in enumerate(row)]
