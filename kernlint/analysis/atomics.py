"""The floating-point atomic adds of a program's kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.launches import LaunchGroup, launch_groups
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.dtypes import is_float
from kernlint.model.finding import Cost, Occurrence
from kernlint.model.kernel import PLAIN_KINDS, Access

_SCATTERS = (
    "embedding_dense_backward embedding index_put _unsafe_index_put _unsafe_masked_index_put_accumulate "
    "scatter_add scatter_reduce scatter index_add"
)


class AtomicAdd(NamedTuple):
    group: LaunchGroup
    access: Access
    updates: int | None
    elements: int | None  # of the tensor that they go into
    cost: Cost

    @property
    def may_meet(self) -> bool:
        """False where there are as many updates as elements: that is how a permutation is undone."""
        return self.updates is None or self.updates != self.elements

    def at(self) -> Occurrence:
        return self.group.at(self.access.line, op=tuple(_SCATTERS.split()))


def atomic_adds(program: ProgramAnalysis) -> Iterator[AtomicAdd]:
    """For each kernel, the add with most updates an element."""
    for analysis in program.analyses:
        for group in launch_groups(analysis, *PLAIN_KINDS, "user"):
            kernel = group.kernel
            adds = [a for a in kernel.stores if kernel.ops[a.op].opcode == "atomic_add" and is_float(a.dtype)]
            if adds:
                # A user's kernel does not show how many updates it makes.
                cost = group.saving("atomics") if kernel.kind != "user" else Cost()
                each = (_counted(group, add, cost) for add in adds)
                yield max(each, key=lambda add: (add.may_meet, (add.updates or 0) / (add.elements or 1)))


def _counted(group: LaunchGroup, add: Access, cost: Cost) -> AtomicAdd:
    target = group.launch.tensor(add)
    updates = group.evaluations(group.kernel.ops[add.op]) if group.kernel.kind != "user" else None
    return AtomicAdd(group, add, updates, target.elements if target else None, cost)
