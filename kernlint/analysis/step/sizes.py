"""A graph with symbolic sizes is read at a few of them, and its other calls are priced between those."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.timing import ActionTime


class GraphSizes:
    def __init__(self, analysis: GraphAnalysis) -> None:
        graph = analysis.graph
        self._usual = analysis
        self._readings = {graph.run.size: analysis} if graph.run and graph.run.size is not None else {}
        for size, other in graph.at_other_sizes.items() if self._readings else ():
            if len(other.actions) == len(graph.actions):
                read = replace(other, id=graph.id, phase=graph.phase, device=graph.device, run=graph.run)
                self._readings[size] = analysis.at_sizes(read)
        self._sizes = sorted(self._readings)
        self._between: dict[tuple[int, float], tuple[ActionTime, ...]] = {}

    @property
    def largest(self) -> GraphAnalysis:
        return self._readings[self._sizes[-1]] if self._sizes else self._usual

    def nearest(self, size: int | None) -> GraphAnalysis:
        if size is None or not self._sizes:
            return self._usual
        return self._readings[min(self._sizes, key=lambda read: abs(read - size))]

    def times(self, size: int | None) -> tuple[ActionTime, ...]:
        """A trace's times stand for every size."""
        if self._usual.profile and self._usual.profile.calls:
            return self._usual.every_time
        above = 0 if size is None else bisect_left(self._sizes, size)
        if size is None or size in self._readings or not 0 < above < len(self._sizes):
            return self.nearest(size).every_time
        low, high = self._sizes[above - 1 : above + 1]
        share = float(f"{(size - low) / (high - low):.2g}")  # so that a long decode has few distinct ones
        if (above, share) not in self._between:
            pairs = zip(self._readings[low].every_time, self._readings[high].every_time, strict=True)
            self._between[above, share] = tuple(_between(*pair, share) for pair in pairs)
        return self._between[above, share]


def _between(low: ActionTime, high: ActionTime, share: float) -> ActionTime:
    def mixed(name: str) -> float:
        return float((1 - share) * (getattr(low, name) or 0) + share * (getattr(high, name) or 0))

    if low == high or not (low.prediction and high.prediction):
        return high
    return replace(
        high,
        bytes_moved=high.bytes_moved and round(mixed("bytes_moved")),
        roofline_us=high.roofline_us and mixed("roofline_us"),
        prediction=high.prediction._replace(us=mixed("predicted_us")),
        flops=high.flops and round(mixed("flops")),
        flops_us=mixed("flops_us"),
    )
