"""Kernels of two dumps, grouped by the work that they do."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from kernlint.analysis.structure import operations, structure
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel

# Fusing adds and removes these.
_PLUMBING = ("cast", "broadcast_to", "expand", "store", "load", "where", "and")


@dataclass(eq=False)
class GraphKernel:
    """Some or all of the launches of a kernel, and the graph that defines it."""

    graph: Graph
    kernel: Kernel
    launches: int

    @cached_property
    def structure(self) -> str:
        return structure(self.kernel)

    @cached_property
    def arithmetic(self) -> Counter[str]:
        return Counter({op: count for op, count in operations(self.kernel).items() if op not in _PLUMBING})

    @cached_property
    def work(self) -> Counter[str]:
        """Its arithmetic, and the ATen operations that it came from."""
        return self.arithmetic + Counter(set(self.kernel.source_ops))

    @cached_property
    def elements(self) -> int:
        return math.prod(self.kernel.size_hints.values())


@dataclass(eq=False)
class KernelGroup:
    old: list[GraphKernel]
    new: list[GraphKernel]

    def take(self, old: list[GraphKernel], new: list[GraphKernel]) -> KernelGroup:
        """Move these into a group of their own."""
        self.old = [placed for placed in self.old if placed not in old]
        self.new = [placed for placed in self.new if placed not in new]
        return KernelGroup(old, new)


def likeness(one: Counter[str], other: Counter[str]) -> float:
    return (one & other).total() / (one | other).total() if one or other else 1
