"""The matmuls that a captured step runs outside its graphs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.arithmetic import MatmulShape, call_shape, matmul_operands
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.grouping import grouped
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.text import format_shape


class EagerMatmul(NamedTuple):
    """The calls of one size from one line."""

    place: Occurrence
    tensors: tuple[Tensor, ...]  # its operands and its result
    shape: MatmulShape
    us: float  # of one
    calls: float  # a step

    @property
    def product(self) -> str:
        return f"an eager matmul of {' by '.join(format_shape(tensor.shape) for tensor in self.tensors[:2])}"

    def plain_us(self, cost: CostModel, tf32: bool | None = None) -> float:
        """With aligned rows."""
        shape = self.shape
        return cost.matmul(shape.m, shape.n, shape.k, shape.dtype, shape.batch, tf32=tf32)


def eager_matmuls(step: WholeStep | None) -> Iterator[EagerMatmul]:
    if step is None or not step.rates.known:
        return
    found = (each for each in step.all_work() if each[1].call and each[1].times[0].kind == "matmul")
    # Equal operators share one call.
    for alike in grouped(found, lambda each: (id(each[1].call), each[1].place.line)).values():
        work, calls = alike[0][1], sum(frequency for frequency, _ in alike)
        if work.call and (operands := matmul_operands(work.call)):
            shape, place = call_shape(work.call), outside_graphs(step.location, work.place.line)
            if isinstance(shape, MatmulShape):
                yield EagerMatmul(place, (*operands, *work.call.writes), shape, work.us, calls)
