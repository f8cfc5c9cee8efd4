"""Reads a convolution of any rank."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from .. import nodes, rates
from ..nodes import arguments, example, hint, op

OPS = tuple(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
_PLAIN = "input weight bias stride padding dilation groups"
_TRANSPOSED = "input weight bias stride padding output_padding groups dilation"


@dataclass(frozen=True)
class Convolution:
    node: Node
    input: Node
    weight: Node
    bias: Node | None
    kernel: list[int]
    stride: list[int]
    padding: list[tuple[int, int]]  # before and after
    dilation: list[int]
    groups: int
    output_padding: list[int] | None  # only a transposed one has it

    @property
    def dtype(self) -> Any:
        return example(self.node).dtype

    @property
    def channels(self) -> tuple[int, int]:
        return hint(example(self.input).shape[1]), hint(example(self.node).shape[1])

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.channels == (self.groups, self.groups)

    @property
    def passes(self) -> int:
        """The forward pass and the gradients."""
        trained = sum(example(each).requires_grad for each in (self.input, self.weight))
        return 1 + trained if example(self.node).requires_grad else 1

    def moving_us(self, node: Node) -> float:
        return rates.moving_us(nodes.elements(example(node)) * self.dtype.itemsize)


def read(node: Node) -> Convolution | None:
    is_transposed, rank, result = "transpose" in op(node), int(op(node)[-2]), example(node)
    names = _TRANSPOSED if is_transposed else _PLAIN
    given = arguments(node, names, stride=1, padding=0, dilation=1, groups=1, output_padding=0)
    if result.ndim != rank + 2 or not result.is_floating_point() or not nodes.elements(result):
        return None
    lists = given.stride, given.dilation, given.output_padding, example(given.weight).shape[2:]
    stride, dilation, output_padding, kernel = (_for_each_dimension(each, rank) for each in lists)
    padding = _for_each_dimension(0 if isinstance(given.padding, str) else given.padding, rank)
    if not all(
        (stride, dilation, output_padding, kernel, padding, groups := _for_each_dimension(given.groups, 1))
    ):
        return None
    sides = [(each, each) for each in padding]
    if given.padding == "same":
        spans = [step * (size - 1) for step, size in zip(dilation, kernel, strict=True)]
        sides = [(span // 2, span - span // 2) for span in spans]
    geometry = kernel, stride, sides, dilation, groups[0], output_padding if is_transposed else None
    return Convolution(node, given.input, given.weight, given.bias, *geometry)


def _for_each_dimension(given: Any, rank: int) -> list[int]:
    """Empty unless they are constants."""
    values = example(list(given) if isinstance(given, (list, tuple)) else [given])
    if not all(not hasattr(each, "shape") and nodes.surely(each == hint(each)) for each in values):
        return []
    return [hint(each) for each in values] * (rank // len(values))
