"""Time against bytes moved, on logarithmic axes, beside the card's bandwidth."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from kernlint.analysis.timing import ActionTime
from kernlint.model.config import Evidence
from kernlint.model.graph import Call
from kernlint.report.html.kernels import search_words
from kernlint.report.html.links import GraphLinks
from kernlint.report.records import ReportedGraph

MOST_WORK = 300  # marks and rows; thousands would slow the page's opening
_MOST_TICKS = 6
# Launches this short show only what a launch costs, and would squeeze the others into a corner.
_TRIVIAL_US = 5
_TRIVIAL_SHARE = 0.02  # of the longest


class LaunchRow(NamedTuple):
    """The launches of one kernel, or the calls of one library function, that move the same bytes."""

    name: str
    address: str
    graph: str
    library: bool
    flagged: bool
    keywords: str
    runs: float  # in a step
    bytes_moved: int | None
    us: float  # the mean of one
    evidence: Evidence
    roofline_us: float | None
    gain_us: float | None  # in a step
    limited_by: str | None

    @property
    def rate(self) -> float | None:
        """Bytes a second."""
        return None if self.bytes_moved is None else self.bytes_moved * 1e6 / self.us


class LogAxis:
    def __init__(self, values: Sequence[float], base: int) -> None:
        self._base, self._low = base, math.floor(math.log(min(values), base) - 0.05)  # an exponent
        span = math.ceil(math.log(max(values), base) + 0.05) - self._low
        step = math.ceil(span / _MOST_TICKS)
        self._span = math.ceil(span / step) * step
        self.ticks = [base ** (self._low + power) for power in range(0, self._span + 1, step)]

    def at(self, value: float) -> float:
        return (math.log(value, self._base) - self._low) / self._span


class BandwidthLine(NamedTuple):
    label: str
    is_peak: bool
    left: float  # its height at each edge, as a share of the chart's
    right: float


class TimeChart(NamedTuple):
    marks: list[LaunchRow]
    x: LogAxis
    y: LogAxis
    lines: list[BandwidthLine]


def timed_work(graphs: Iterable[ReportedGraph], links: Mapping[str, GraphLinks]) -> list[LaunchRow]:
    """Generated kernels first, by what there is to gain. A large model's smallest are left out."""
    work = [item for graph in graphs for item in _work(links[graph.id], graph.weight)]
    longest = sorted(work, key=lambda item: (not item.flagged, -item.us * item.runs))[:MOST_WORK]
    return sorted(longest, key=lambda item: (item.library, -(item.gain_us or 0), -item.us))


def time_chart(work: Sequence[LaunchRow], every: Iterable[GraphLinks]) -> TimeChart | None:
    sized = [item for item in work if item.bytes_moved]
    if not sized:
        return None
    shortest = min(_TRIVIAL_US, _TRIVIAL_SHARE * max(item.us for item in sized))
    marks = [item for item in sized if item.flagged or item.us >= shortest]
    x = LogAxis([item.bytes_moved or 1 for item in marks], 2)
    y = LogAxis([item.us for item in marks], 10)
    cards = {card.name: card.bandwidth for links in every if (card := links.analysis.card) and card.bandwidth}
    lines = []
    for name, bandwidth in cards.items():
        for share, label in {1: f"{name} peak, {bandwidth / 1e12:.3g} TB/s", 0.1: "a tenth of it"}.items():
            left, right = (y.at(size * 1e6 / bandwidth / share) for size in (x.ticks[0], x.ticks[-1]))
            lines.append(BandwidthLine(label, share == 1, left, right))
    return TimeChart(marks, x, y, lines)


def _work(links: GraphLinks, calls: float) -> Iterator[LaunchRow]:
    analysis, graph = links.analysis, links.graph
    every = [
        (k.name, False, links.kernel(k.name), t) for k in graph.kernels for t in analysis.kernel_times(k)
    ]
    for index, time in analysis.times.items():
        if isinstance(call := graph.actions[index], Call):
            every.append((call.target, True, links.action(index), time))
    groups: dict[tuple[str, bool, int | None], list[tuple[str, ActionTime]]] = defaultdict(list)
    for name, library, address, time in every:
        if time.measured_us or (time.predicted_us and analysis.rates.known):
            groups[name, library, time.bytes_moved].append((address, time))
    for (name, library, moved), group in groups.items():
        times, kernel = [time for _, time in group], graph.kernel(name)
        findings = [flag.finding for flag in links.flags_on(name)]
        kind = f"{kernel.kind} {search_words(analysis, kernel)}" if kernel else times[0].kind
        has_roofline = analysis.rates.known and moved is not None
        yield LaunchRow(
            name=name,
            address=group[0][0],
            graph=links.label,
            library=library,
            flagged=any(finding.severity != "note" for finding in findings),
            keywords=" ".join([kind, *(each.rule for each in findings)]),
            runs=len(times) * calls,
            bytes_moved=moved,
            us=fmean(time.us for time in times),
            evidence=times[0].evidence,
            roofline_us=fmean(time.roofline_us or 0 for time in times) if has_roofline else None,
            gain_us=sum(time.above_roofline_us for time in times) * calls if has_roofline else None,
            limited_by=times[0].limited_by if has_roofline else None,
        )
