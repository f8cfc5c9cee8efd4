"""Finds the fusions that FX node names cannot show.

A kernel that is launched many times carries the nodes of its first launch only. So the launches that one
dump has to spare go, one by one, to the kernels of the other that do arithmetic which nothing explains.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kernlint.analysis.diff.groups import GraphKernel, KernelGroup, likeness

_CONTAINED = 0.75
_LEAST_ARITHMETIC = 2  # a single operation fits anywhere
_Sides = list[tuple[list[GraphKernel], list[GraphKernel]]]


def absorb(left: KernelGroup, found: list[KernelGroup]) -> list[KernelGroup]:
    """`found` with more members, and any new groups. What finds a place is taken out of `left`."""
    groups = [*found, *(KernelGroup([p], []) for p in left.old), *(KernelGroup([], [p]) for p in left.new)]
    _spread([(group.old, group.new) for group in groups])
    _spread([(group.new, group.old) for group in groups])
    left.old = [placed for group in groups if not group.new for placed in group.old]
    left.new = [placed for group in groups if not group.old for placed in group.new]
    return [group for group in groups if group.old and group.new]


class _Home:
    """A group, seen from one side: the kernels `beside` a newcomer, and those `across` from it."""

    def __init__(self, beside: list[GraphKernel], across: list[GraphKernel]) -> None:
        self.beside, self.across = beside, across
        self.arithmetic = _arithmetic(across)
        self.unexplained = self.arithmetic - _arithmetic(beside)
        self.source_ops = {op for placed in across for op in placed.kernel.source_ops}

    def fit(self, placed: GraphKernel) -> float:
        same_size = any(other.elements <= 2 * placed.elements <= 4 * other.elements for other in self.across)
        ops, arithmetic = set(placed.kernel.source_ops), placed.arithmetic
        if not same_size or 2 * len(ops & self.source_ops) < len(ops):
            return 0
        # Fused kernels share elementwise values, but every reduction is still there to be counted.
        reductions = Counter(placed.kernel.ops[each.op].opcode for each in placed.kernel.reductions)
        pool = self.arithmetic if reductions and reductions <= self.unexplained else self.unexplained
        if (arithmetic & pool).total() < _CONTAINED * arithmetic.total():
            return 0
        return likeness(arithmetic, self.unexplained)

    def receive_one_launch(self, placed: GraphKernel) -> None:
        share = next((other for other in self.beside if other.kernel is placed.kernel), None)
        if share is None:
            self.beside.append(share := GraphKernel(placed.graph, placed.kernel, 0))
        share.launches += 1
        placed.launches -= 1
        self.unexplained -= placed.arithmetic


def _spread(sides: _Sides) -> None:
    homes = [home for beside, across in sides if (home := _Home(beside, across)).unexplained]
    for placed, spare, members in sorted(_spare(sides), key=lambda each: -each[0].arithmetic.total()):
        fits = {home: home.fit(placed) for home in homes if home.beside is not members}
        for _ in range(spare):
            best = max(fits, key=fits.__getitem__, default=None)
            if best is None or not fits[best]:
                break
            best.receive_one_launch(placed)
            fits[best] = best.fit(placed)
        if not placed.launches:
            members.remove(placed)


def _spare(sides: _Sides) -> Iterator[tuple[GraphKernel, int, list[GraphKernel]]]:
    for members, across in sides:
        needed = sum(other.launches for other in across)
        for placed in members:
            if placed.launches > needed and placed.arithmetic.total() >= _LEAST_ARITHMETIC:
                yield placed, placed.launches - needed, members


def _arithmetic(members: list[GraphKernel]) -> Counter[str]:
    total: Counter[str] = Counter()
    for placed in members:
        total.update({op: count * placed.launches for op, count in placed.arithmetic.items()})
    return total
