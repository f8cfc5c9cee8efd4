"""The kernels of a step that have most to gain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.cost.prediction import Limit
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.step import Step
from kernlint.inductor.metadata import metadata
from kernlint.model.config import Evidence
from kernlint.model.finding import Occurrence
from kernlint.model.kernel import Kernel

_PRODUCTS = frozenset({"aten.mm", "aten.bmm", "aten.addmm"})


class Gain(NamedTuple):
    """A generated kernel against its roofline time. All times but `waste_us` are of one launch."""

    analysis: GraphAnalysis
    kernel: Kernel
    launches: float  # a step
    us: float
    roofline_us: float
    predicted_us: float
    waste_us: float  # a step, above its roofline time or the shortest launch
    share: float  # of the step's GPU time
    limited_by: Limit
    reason: str
    lines: tuple[int, ...]
    evidence: Evidence

    @property
    def is_in_doubt(self) -> bool:
        """Whether an estimate turns on a config that tuning, or a cooperative launch, settles at run time."""
        meta = metadata(self.kernel)
        # The blocks of a product that became a reduction decide how often it computes its vector again.
        is_product = (
            meta.coordinate_descent
            and bool(self.kernel.reductions)
            and not _PRODUCTS.isdisjoint(self.kernel.source_ops)
        )
        turns_on_config = is_product or self.limited_by in ("spills", "parallelism", "launch")
        return (
            turns_on_config and self.evidence != "measured" and (meta.coordinate_descent or meta.cooperative)
        )

    def at(self) -> Occurrence:
        """The line that most limits it."""
        location = self.kernel.location_of(self.lines[0]) if self.lines else None
        return self.analysis.at(self.kernel, location=location)


def gains(step: Step) -> Iterator[Gain]:
    for analysis in step.analyses:
        weight = step.calls(analysis.graph.id)
        for kernel in analysis.graph.kernels if weight else ():
            times = [time for time in analysis.kernel_times(kernel) if time.roofline_us is not None]
            worst = max(times, key=lambda time: time.above_roofline_us, default=None)
            if not (worst and worst.prediction and worst.above_roofline_us and worst.kind == "generated"):
                continue
            waste, count = weight * sum(time.above_roofline_us for time in times), len(times)
            yield Gain(
                analysis,
                kernel,
                launches=weight * count,
                us=sum(time.us for time in times) / count,
                roofline_us=sum(time.roofline_us or 0 for time in times) / count,
                predicted_us=sum(time.predicted_us or 0 for time in times) / count,
                waste_us=waste,
                share=waste / step.gpu_us,
                limited_by=worst.prediction.limited_by,
                reason=worst.prediction.reason,
                lines=worst.prediction.lines,
                evidence=worst.evidence,
            )
