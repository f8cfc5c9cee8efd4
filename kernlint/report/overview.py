"""What every report opens with: where a step's time goes, and the kernels with most to gain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernlint.analysis.cost.split import Gain, StepSplit
from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.result import Report
from kernlint.report.figures import brief_line, format_floor, format_share, shorten
from kernlint.report.table import Column, Table
from kernlint.text import format_time, plural

_LABELS = {
    "matmul": "matmul",
    "attention": "attention",
    "convolution": "convolution",
    "generated": "generated kernels",
    "communication": "communication",
    "other": "other ops",
    "waiting": "waiting for the host",
}
_FEW = 3
_LEAST_SHARE = 0.01  # of a step; below it, only the first kernel is worth a row
_LONG_WAIT = 0.1  # of a step
_BAR_WIDTH = 30


class Slice(NamedTuple):
    kind: str
    label: str
    us: float
    share: float


class Overview(NamedTuple):
    name: str | None  # of its program, in a report on several
    time: str | None
    basis: str  # of the time, or why there is none
    slices: list[Slice]  # every kind of work, the longest first. Empty where times are unknown
    gains: list[Gain]

    @property
    def absent(self) -> str | None:
        labels = [each.label for each in self.slices if not each.us and each.kind != "other"]
        return f"no time in: {', '.join(labels)}" if labels else None

    @property
    def title(self) -> str:
        return f"A step takes {self.time}" if self.time else "A step's time is unknown"


def is_timed(program: ProgramAnalysis) -> bool:
    """Without a known card or a trace, times serve only to rank."""
    return (_has_known_card(program) or program.split.evidence == "measured") and program.split.gpu_us > 0


def _has_known_card(program: ProgramAnalysis) -> bool:
    whole = program.whole_step
    return any(analysis.rates.known for analysis in program.analyses) or bool(whole and whole.rates.known)


def times_by_kind(split: StepSplit) -> dict[str, float]:
    return dict([*split.gpu.items(), ("waiting", split.waiting_us)])


def overviews(report: Report) -> list[Overview]:
    """One for each program. Where there are several, as from `check`, each names one kernel only."""
    lacks_code = any(item.loss not in ("rule", "unchecked") for item in report.losses)
    if not report.programs:
        has_work = report.graphs or report.program.whole_step
        return [_overview(report.program, None, lacks_code, _FEW)] if has_work else []
    return [_overview(program, name, lacks_code, 1) for name, program in report.programs.items()]


def _overview(program: ProgramAnalysis, name: str | None, lacks_code: bool, most_gains: int) -> Overview:
    if not is_timed(program):
        return Overview(name, None, _why_untimed(program), [], [])
    split = program.split
    slices = [
        Slice(kind, _LABELS[kind], us, us / split.total_us) for kind, us in times_by_kind(split).items()
    ]
    slices.sort(key=lambda each: -each.us)
    is_lower_bound = split.untimed > 0 or (lacks_code and split.evidence != "measured")
    time = "at least " * is_lower_bound + format_time(split.total_us)
    gains = [gain for gain in program.gains[:most_gains] if gain.waste_us >= _LEAST_SHARE * split.total_us]
    return Overview(name, time, ", ".join(_basis(program)), slices, gains or list(program.gains[:1]))


def _why_untimed(program: ProgramAnalysis) -> str:
    if _has_known_card(program):
        return "nothing that it runs has a known size"
    if any(a.graph.device and a.graph.device.type != "cuda" for a in program.analyses):
        return "times are predicted only for NVIDIA cards"
    return "it needs a card that kernlint knows, with --gpu, or a trace, with --profile"


def _basis(program: ProgramAnalysis) -> Iterator[str]:
    split = program.split
    yield split.evidence
    if split.evidence == "measured" and split.waiting_us > _LONG_WAIT * split.total_us:
        yield "under a profiler, which slows the host"
    if split.evidence != "measured" and not all(analysis.graph.has_wrapper for analysis in program.analyses):
        yield "if it launches each kernel once"
    elif len(program.analyses) > 1 and all(analysis.calls is None for analysis in program.analyses):
        yield "if it calls each graph once"
    if split.untimed:
        yield f"without {plural(split.untimed, 'launch or call', 'launches or calls')} of unknown time"


def _place_of(gain: Gain) -> str:
    """The user's own line where a capture knows it, else the dump's."""
    place = gain.analysis.at(gain.kernel)
    return brief_line(place.user_line) if place.user_line else f"{place.graph}, line {place.location.line}"


def overview_tables(report: Report) -> Iterator[Table]:
    views = overviews(report)
    if report.programs:
        columns = (
            Column("program", "name"),
            Column("time"),
            Column("of which", "words"),
            Column("basis", "words"),
        )
        yield Table("A step of each program", columns, [*map(_program_row, views)])
    elif views:
        yield _split(views[0])
    if gains := sorted((gain for view in views for gain in view.gains), key=lambda gain: -gain.share):
        yield _gains(gains)


def _program_row(view: Overview) -> tuple[str, ...]:
    parts = (f"{each.label} {format_share(each.share)}" for each in view.slices if each.share >= _LEAST_SHARE)
    return view.name or "", view.time or "unknown", ", ".join(parts), view.basis


def _split(view: Overview) -> Table:
    rows = [
        (each.label, format_time(each.us), format_share(each.share), "#" * round(each.share * _BAR_WIDTH))
        for each in view.slices
        if each.us
    ]
    columns = Column("work", "words"), Column("time"), Column("share"), Column("", "bar")
    return Table(f"{view.title} ({view.basis})", columns, rows, view.absent)


def _gains(gains: Sequence[Gain]) -> Table:
    evidence = " or ".join(dict.fromkeys(gain.evidence for gain in gains))
    figures = map(Column, ("gain a step", "of GPU time", "launches", "time", "floor"))
    columns = (*figures, Column("limited by", "words"), Column("at", "words"), Column("kernel", "name"))
    title = f"Most to gain ({evidence}), if each launch took only its floor"
    return Table(title, columns, [*map(_gain_row, gains)])


def _gain_row(gain: Gain) -> tuple[str, ...]:
    return (
        format_time(gain.waste_us),
        format_share(gain.share),
        f"{gain.launches:.4g}",
        format_time(gain.us),
        format_floor(gain.floor_us),
        gain.limited_by,
        _place_of(gain),
        shorten(gain.kernel.name),
    )
