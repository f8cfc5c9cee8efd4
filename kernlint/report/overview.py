"""What every report opens with: where a step's time goes, and the kernels with most to gain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernlint.report.formats import brief_line, format_roofline, format_share, shorten
from kernlint.report.records import Document, ReportedGain, ReportedProgram
from kernlint.report.table import Column, TextTable
from kernlint.text import format_time

_LABELS = {"generated": "generated kernels", "other": "other ops", "waiting": "waiting for the host"}
_FEW = 3
_LEAST_SHARE = 0.01  # of a step; below it, only the first kernel is worth a row
_BAR_WIDTH = 30


class TimeShare(NamedTuple):
    kind: str
    label: str
    us: float
    share: float


class Overview(NamedTuple):
    name: str | None  # of its program, in a report on several
    time: str | None
    basis: str  # of the time, or why there is none
    slices: list[TimeShare]  # every kind of work, the longest first. Empty where times are unknown
    gains: Sequence[ReportedGain]

    @property
    def absent(self) -> str | None:
        labels = [each.label for each in self.slices if not each.us and each.kind != "other"]
        return f"no time in: {', '.join(labels)}" if labels else None

    @property
    def title(self) -> str:
        return f"A step takes {self.time}" if self.time else "A step's time is unknown"


def overviews(document: Document) -> list[Overview]:
    """One for each program. Where there are several, as from `check`, each names one kernel only."""
    return [_overview(program, 1 if document.programs else _FEW) for program in document.timed_programs]


def _overview(program: ReportedProgram, most_gains: int) -> Overview:
    if (step := program.step_time) is None:
        return Overview(program.name, None, program.basis, [], [])
    times = sorted(step.split_us.items(), key=lambda pair: -pair[1])
    slices = [TimeShare(kind, _LABELS.get(kind, kind), us, us / step.total_us) for kind, us in times]
    time = "at least " * step.is_lower_bound + format_time(step.total_us)
    gains = [g for g in program.most_to_gain[:most_gains] if g.gain_us >= _LEAST_SHARE * step.total_us]
    return Overview(program.name, time, program.basis, slices, gains or program.most_to_gain[:1])


def overview_tables(document: Document) -> Iterator[TextTable]:
    views = overviews(document)
    if document.programs:
        words = Column("of which", "words"), Column("basis", "words")
        columns = Column("program", "name"), Column("time"), *words
        yield TextTable("A step of each program", columns, [*map(_program_row, views)])
    elif views:
        yield _split(views[0])
    if gains := sorted((gain for view in views for gain in view.gains), key=lambda gain: -gain.share):
        yield _gains(gains)


def _program_row(view: Overview) -> tuple[str, ...]:
    parts = (f"{each.label} {format_share(each.share)}" for each in view.slices if each.share >= _LEAST_SHARE)
    return view.name or "", view.time or "unknown", ", ".join(parts), view.basis


def _split(view: Overview) -> TextTable:
    rows = [
        (each.label, format_time(each.us), format_share(each.share), "#" * round(each.share * _BAR_WIDTH))
        for each in view.slices
        if each.us
    ]
    columns = Column("work", "words"), Column("time"), Column("share"), Column("", "bar")
    return TextTable(f"{view.title} ({view.basis})", columns, rows, view.absent)


def _gains(gains: Sequence[ReportedGain]) -> TextTable:
    evidence = " or ".join(dict.fromkeys(gain.evidence for gain in gains))
    figures = map(Column, ("gain a step", "of GPU time", "launches", "time", "roofline"))
    columns = (*figures, Column("limited by", "words"), Column("at", "words"), Column("kernel", "name"))
    title = f"Most to gain ({evidence}), if each launch took only its roofline time"
    return TextTable(title, columns, [*map(_gain_row, gains)])


def _gain_row(gain: ReportedGain) -> tuple[str, ...]:
    return (
        format_time(gain.gain_us),
        format_share(gain.share),
        f"{gain.launches:.4g}",
        format_time(gain.time_us),
        format_roofline(gain.floor_us),
        gain.limited_by,
        brief_line(gain.user_line) or f"{gain.graph}, line {gain.location.line}",
        shorten(gain.kernel),
    )
