"""Figures as every report writes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, TypeVar

from kernlint.model.run import UserLine
from kernlint.text import format_bytes, format_time

_Number = TypeVar("_Number", int, float)
_SHORTEST_SHOWN_US = 0.1
CONDITIONAL = "added only if registers run high"


class KernelColumn(NamedTuple):
    """A field of `ReportedKernel` in the terminal's table, in the page's, and as a tile of its view."""

    field: str
    holds: Literal["count", "bytes", "roofline", "time", "share", "words"]
    label: str
    tile: str | None = None  # its label there. None where the view says it in another way
    note: str | None = "estimated"
    needs_trace: bool = False
    under: str | None = None  # the field under which the page's table has it: words, or to save width


_KERNEL_COLUMNS = (
    KernelColumn("launches", "count", "launches", "Launches", "a call"),
    KernelColumn("loads", "count", "loads", note=None),
    KernelColumn("bytes_moved", "bytes", "moves", "Moves a launch"),
    KernelColumn("floor_us", "roofline", "roofline", "Roofline time"),
    KernelColumn("predicted_us", "time", "predicted", "Predicted time"),
    KernelColumn("measured_us", "time", "measured", "Time a launch", "measured", needs_trace=True),
    KernelColumn(
        "bandwidth_share",
        "share",
        "of peak",
        "Of peak bandwidth",
        "by the measured time",
        needs_trace=True,
        under="measured_us",
    ),
    KernelColumn("limited_by", "words", "limited by", under="predicted_us"),
)


def kernel_columns(is_traced: bool) -> list[KernelColumn]:
    return [column for column in _KERNEL_COLUMNS if is_traced or not column.needs_trace]


def total(values: Iterable[_Number | None]) -> _Number | None:
    """The sum, or None if any part is unknown."""
    parts = list(values)
    return None if None in parts else sum(part for part in parts if part is not None)


def format_share(share: float | None) -> str:
    if share is None:
        return "unknown"
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def format_roofline(microseconds: float | None) -> str:
    """Digits far below what any launch takes would be noise."""
    if microseconds is not None and microseconds < _SHORTEST_SHOWN_US:
        return f"<{format_time(_SHORTEST_SHOWN_US)}"
    return format_time(microseconds)


# For what a `KernelColumn` holds. Counts and words stand as they are.
FORMATS: dict[str, Callable[[Any], str]] = {
    "bytes": format_bytes,
    "roofline": format_roofline,
    "time": format_time,
    "share": format_share,
}


def format_peak(count: int | None, is_lower_bound: bool) -> str:
    return f"{format_bytes(count)} or more" if is_lower_bound and count is not None else format_bytes(count)


def brief_line(line: UserLine | None) -> str:
    """Without its folders, for a row with many figures."""
    return f"{PurePath(line.path).name}:{line.line}" if line else ""
