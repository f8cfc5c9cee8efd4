"""Terminal styling. Text is made printable before any escape code of ours goes around it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import click

from kernlint.report.table import TextTable
from kernlint.text import printable

SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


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

    def draw(self, table: TextTable) -> list[str]:
        header = [column.label for column in table.columns]
        left = [at for at, column in enumerate(table.columns) if column.holds != "figure"]
        lines = self.table(header, table.rows, left) if table.rows else []
        if any(column.holds == "bar" for column in table.columns):
            lines = lines[1:]  # a chart needs no header
        lines += [self(table.remark, dim=True)] if table.remark else []
        return [self(table.title, bold=True), *(f"  {line}" for line in lines)]

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = ()
    ) -> list[str]:
        """Columns are aligned right, but for those in `left`."""
        cells = [[self(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(widths[at]) if at in left else cell.rjust(widths[at])
                for at, cell in enumerate(row)
            )
            for row in cells
        ]
        return [self(lines[0].rstrip(), bold=True), *(line.rstrip() for line in lines[1:])]
