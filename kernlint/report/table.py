"""A table that the terminal and Markdown both draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Column(NamedTuple):
    label: str
    holds: Literal["figure", "words", "name", "bar"] = "figure"


class TextTable(NamedTuple):
    """Its cells are plain text. With no rows, the title stands alone."""

    title: str
    columns: Sequence[Column] = ()
    rows: Sequence[Sequence[str]] = ()
    remark: str | None = None
