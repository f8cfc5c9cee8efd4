"""The chart of a process's memory through a captured step, and the size of its module tree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from kernlint.report.records import ReportedMemory, ReportedPart

_HEADROOM = 1.15
_CARD_IN_SIGHT = 2  # a card larger than the peak by more than this would flatten the chart
_ITEMS_OF_A_PAGE = 4000
_ITEMS_OF_A_LINE = range(2, 31)


def items_shown(root: ReportedPart) -> int:
    """How many kernels and tensors each line lists, so that a deep model's page stays small."""
    counts, parts = [], [root]
    for part in parts:
        counts.append(len(part.items))
        parts += part.children
    fitting = (most for most in _ITEMS_OF_A_LINE if sum(min(n, most) for n in counts) <= _ITEMS_OF_A_PAGE)
    return max(fitting, default=_ITEMS_OF_A_LINE[0])


class ProcessChart:
    def __init__(self, memory: ReportedMemory) -> None:
        self._memory, peak, card = memory, memory.peak_bytes, memory.card_bytes or 0
        self.top = _HEADROOM * max(peak, card if card <= _CARD_IN_SIGHT * peak else 0, 1)  # in bytes
        self.ticks = range(0, int(self.top), 1 << int(self.top / 5).bit_length())

    def layers(self) -> Iterator[tuple[str, str]]:
        """From the bottom, each category with its outline: an SVG path, 1 wide a moment and 1000 high."""
        heights = [0] * len(self._memory.series)
        for category in self._memory.at_peak:
            sizes = [moment.bytes.get(category, 0) for moment in self._memory.series]
            heights = [height + size for height, size in zip(heights, sizes, strict=True)]
            outline = "".join(f"V{1000 * (1 - height / self.top):.0f}h1" for height in heights)
            if any(sizes):
                yield category, f"M0 1000{outline}V1000z"

    def phases(self) -> Iterator[tuple[str, float, float]]:
        """Each with its start and its width, as shares of the chart's width."""
        start = 0.0
        for name, run in groupby(self._memory.series, key=lambda moment: moment.phase):
            width = len(list(run)) / len(self._memory.series)
            yield name, start, width
            start += width
