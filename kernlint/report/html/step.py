"""The view of a captured step: the process's memory through it, and its trees of modules and lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from kernlint.report.records import Document, ReportedMoment, ReportedStep
from kernlint.report.whole_step import describe_overlap, describe_sources_of_time, evidence_of_parts

_HEADROOM = 1.15
_CARD_IN_SIGHT = 2  # a card larger than the peak by more than this would flatten the chart


class Layer(NamedTuple):
    category: str
    outline: str  # an SVG path in a box of `columns` by 1000


class PhaseBand(NamedTuple):
    name: str
    start: float  # shares of the chart's width
    width: float


class StepView(NamedTuple):
    whole: ReportedStep
    evidence: str
    sources_of_time: str
    overlaps: list[str]  # for each collective
    top: float  # the bytes at the chart's upper edge
    columns: int
    layers: list[Layer]  # from the bottom
    phases: list[PhaseBand]

    @property
    def ticks(self) -> range:
        return range(0, int(self.top), 1 << int(self.top / 5).bit_length())


def step_view(document: Document) -> StepView | None:
    if not (whole := document.whole_step):
        return None
    peak, card = whole.memory.peak_bytes, whole.memory.card_bytes or 0
    top = _HEADROOM * max(peak, card if card <= _CARD_IN_SIGHT * peak else 0, 1)
    moments = whole.memory.series
    return StepView(
        whole,
        evidence_of_parts(document),
        describe_sources_of_time(whole),
        [*map(describe_overlap, whole.collectives)],
        top,
        len(moments),
        list(_layers(list(whole.memory.at_peak), moments, top)),
        list(_phases(moments)),
    )


def _layers(categories: Sequence[str], moments: Sequence[ReportedMoment], top: float) -> Iterator[Layer]:
    heights = [0] * len(moments)
    for category in categories:
        sizes = [moment.bytes.get(category, 0) for moment in moments]
        heights = [height + size for height, size in zip(heights, sizes, strict=True)]
        outline = "".join(f"V{1000 * (1 - height / top):.0f}h1" for height in heights)
        if any(sizes):
            yield Layer(category, f"M0 1000{outline}V1000z")


def _phases(moments: Sequence[ReportedMoment]) -> Iterator[PhaseBand]:
    start = 0.0
    for name, run in groupby(moments, key=lambda moment: moment.phase):
        width = len(list(run)) / len(moments)
        yield PhaseBand(name, start, width)
        start += width
