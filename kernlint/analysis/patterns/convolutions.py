"""Calls of a convolution or of its gradient, with their operands."""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.arithmetic import ConvolutionShape, call_shape
from kernlint.analysis.patterns.flow import Flow, Work
from kernlint.analysis.patterns.regions import Region
from kernlint.model.graph import Tensor


class ConvolutionCall(NamedTuple):
    work: Work
    image: Tensor
    weight: Tensor
    shape: ConvolutionShape
    stride: tuple[int, ...]
    is_transposed: bool

    @property
    def window(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in (self.weight.shape or ())[2:])

    @property
    def groups(self) -> int:
        channels = (self.image.shape or (0, 0))[1] or 0
        return max(channels // max(self.shape.inputs, 1), 1)

    def as_matmul(self, copies_us: float) -> Region:
        """What it would save at the speed of a matmul, for whose operands these copies are made."""
        shape = self.shape
        inner, channels = shape.inputs * shape.taps, shape.groups * shape.outputs
        rows = shape.operations // (2 * inner * channels)  # of all its passes
        after = self.work.flow.cost.matmul(rows, channels, inner, shape.dtype) + copies_us
        return Region([self.work], [], max(self.work.us - after, 0))


def convolution_calls(flow: Flow) -> Iterator[ConvolutionCall]:
    """Those whose sizes are known."""
    for work, call in flow.calls:
        if isinstance(shape := call_shape(call), ConvolutionShape):
            given, at = dict(enumerate(call.args)), int(shape.backward)
            stride = call.kwargs.get("stride", given.get(3 + at))
            is_transposed = call.kwargs.get("transposed", given.get(6 + at)) is True
            if isinstance(stride, tuple):
                yield ConvolutionCall(work, given[at], given[at + 1], shape, stride, is_transposed)
