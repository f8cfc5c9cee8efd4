"""What every report opens with: where a step's time goes, and the kernels with most to gain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernlint.report.formats import brief_line, format_roofline, format_share
from kernlint.report.records import Document, ReportedGain, ReportedProgram, ReportedStep
from kernlint.report.style import Columns, TextTable
from kernlint.text import format_bytes, format_time, plural, short_name

_LABELS = {"generated": "generated kernels", "other": "other ops", "waiting": "waiting for the host"}
_FEW = 3
_LEAST_SHARE = 0.01  # of a step; below it, only the first kernel is worth a row
_BAR_WIDTH = 30


class TimeShare(NamedTuple):
    kind: str
    label: str
    us: float
    share: float


class PhaseRow(NamedTuple):
    name: str
    runs: str
    time_us: float | None
    share: float | None  # of a step's GPU time
    peak_bytes: int | None
    has_the_peak: bool


class Phases:
    def __init__(self, whole: ReportedStep) -> None:
        self.title = f"Phases, over {plural(whole.steps_watched, 'watched step')}"
        self.is_notable = any(phase.per_step != 1 for phase in whole.phases)
        step_us = sum(phase.per_step * (phase.time_us or 0) for phase in whole.phases)
        self.rows = [
            PhaseRow(
                phase.name,
                _how_often(phase.per_step),
                phase.time_us,
                phase.per_step * phase.time_us / step_us if phase.time_us is not None and step_us else None,
                phase.peak_bytes,
                phase.name == whole.memory.peak_phase,
            )
            for phase in whole.phases
        ]


def _how_often(per_step: float) -> str:
    if per_step >= 1:
        return "every step" if per_step == 1 else f"{per_step:.3g} times a step"
    return f"1 step in {1 / per_step:.3g}" if per_step else "seen once"


class Overview:
    """One program. Where its times are unknown, it has no slices and no gains."""

    def __init__(self, program: ReportedProgram, most_gains: int) -> None:
        self.name, self.basis, step = program.name, program.basis, program.step_time
        self.time = step and "at least " * step.is_lower_bound + format_time(step.total_us)
        self.title = f"A step takes {self.time}" if step else "A step's time is unknown"
        whole, times = (step.total_us, step.split_us) if step else (0, {})
        every = (TimeShare(kind, _LABELS.get(kind, kind), us, us / whole) for kind, us in times.items())
        self.slices = sorted((each for each in every if each.us), key=lambda each: -each.us)
        absent = [_LABELS.get(kind, kind) for kind, us in times.items() if not us and kind != "other"]
        self.absent = f"no time in: {', '.join(absent)}" if absent else None
        gains = [gain for gain in program.most_to_gain[:most_gains] if gain.gain_us >= _LEAST_SHARE * whole]
        watched = program.whole_step
        self.phases = Phases(watched) if watched and len(watched.phases) > 1 else None
        self.gains = gains or program.most_to_gain[:1]


def overviews(document: Document) -> list[Overview]:
    """One for each program. Where there are several, as from `check`, each names one kernel only."""
    return [Overview(program, 1 if document.programs else _FEW) for program in document.timed_programs]


def overview_tables(document: Document) -> Iterator[TextTable]:
    views = overviews(document)
    if document.programs:
        columns: Columns = {"program": "name", "time": "figure", "of which": "words", "basis": "words"}
        yield TextTable("A step of each program", columns, [*map(_program_row, views)])
    elif views:
        yield _split(views[0])
        yield from map(_phases, filter(None, [views[0].phases]))
    if gains := sorted((gain for view in views for gain in view.gains), key=lambda gain: -gain.share):
        yield _gains(gains)


def _program_row(view: Overview) -> tuple[str, ...]:
    parts = (f"{each.label} {format_share(each.share)}" for each in view.slices if each.share >= _LEAST_SHARE)
    return view.name or "", view.time or "unknown", ", ".join(parts), view.basis


def _split(view: Overview) -> TextTable:
    rows = [
        (each.label, format_time(each.us), format_share(each.share), "#" * round(each.share * _BAR_WIDTH))
        for each in view.slices
    ]
    columns: Columns = {"work": "words", "time": "figure", "share": "figure", "": "bar"}
    return TextTable(f"{view.title} ({view.basis})", columns, rows, view.absent)


def _phases(phases: Phases) -> TextTable:
    rows = [
        (row.name, row.runs, format_time(row.time_us), format_share(row.share), format_bytes(row.peak_bytes))
        for row in phases.rows
    ]
    columns: Columns = {"phase": "words", "runs": "words"}
    columns |= dict.fromkeys(("GPU time each", "share", "peak"), "figure")
    return TextTable(f"{phases.title} (estimated)", columns, rows)


def _gains(gains: Sequence[ReportedGain]) -> TextTable:
    evidence = " or ".join(dict.fromkeys(gain.evidence for gain in gains))
    columns: Columns = dict.fromkeys(("gain a step", "of GPU time", "launches", "time", "roofline"), "figure")
    columns |= {"limited by": "words", "at": "words", "kernel": "name"}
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
        short_name(gain.kernel, most=44, tail=16),
    )
