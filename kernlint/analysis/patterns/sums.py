"""Kernels that add up several large temporaries, and are the last to read them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from kernlint.analysis.grouping import grouped
from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.model.finding import Occurrence

_FEWEST_TERMS = 3
_ACCUMULATES = ("add", "sub", "maximum", "minimum")


class Sum(NamedTuple):
    work: Work
    values: list[Value]
    terms: int
    needed: int  # of the values, at one time, if it were summed term by term

    def at(self) -> Occurrence:
        return self.work.at()


def fused_sums(flow: Flow, mib: float) -> Iterator[Sum]:
    temporaries = (
        value
        for value in flow.large(mib)
        if value.is_temporary and value.writers and value.last_use.index > value.writers[-1].index
    )
    for (work, _), values in grouped(temporaries, lambda value: (value.last_use, value.size)).items():
        if len(values) >= _FEWEST_TERMS and (found := _sum(work, values)):
            yield found


def _sum(work: Work, values: list[Value]) -> Sum | None:
    kernel, launch = work.kernel, work.launch
    if not kernel or not launch or kernel.opaque or not work.is_generated:
        return None
    # Sets of these values, as bits. One that is updated in place arrives under its next name.
    bits = {name.id: 1 << n for n, value in enumerate(values) for name in (value, value.updated_into) if name}
    behind = [0] * len(kernel.ops)
    for load in kernel.loads:
        if tensor := launch.tensor(load):
            behind[load.op] = bits.get(tensor.buffer, 0)
    additions = set()
    for op in kernel.ops:
        for operand in op.inputs:
            behind[op.id] |= behind[operand]
        if op.opcode in _ACCUMULATES and len(op.inputs) == 2:
            left, right = (behind[operand] for operand in op.inputs)
            if left and right and not left & right:
                additions.add((left, right))
    whole = max((left | right for left, right in additions), key=int.bit_count, default=0)
    parts = [(left, right) for left, right in additions if not (left | right) & ~whole]
    terms = len({left | right for left, right in parts}) + 1
    summed = [value for value in values if bits[value.id] & whole]
    if terms < _FEWEST_TERMS or not _is_summed_by_every_reader(summed):
        return None
    needed = 1 + max(min(left.bit_count(), right.bit_count()) for left, right in parts)
    return Sum(work, sorted(summed, key=lambda value: value.updated_into is None), terms, needed)


def _is_summed_by_every_reader(values: list[Value]) -> bool:
    """A term can go early only if whatever reads it also reads the terms before it."""
    readers = [set(value.readers) for value in sorted(values, key=lambda value: value.writers[-1].index)]
    return all(work.is_generated for work in readers[0]) and all(b <= a for a, b in pairwise(readers))
