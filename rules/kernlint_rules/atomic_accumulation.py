"""Floating-point atomic adds make results differ from run to run, and queue up on shared rows.

## What it does

It finds `tl.atomic_add` on floating-point values: what `index_put(accumulate=True)`, `scatter_add` and the
backward of an embedding or of indexing become.

## Why it is bad

The adds arrive in any order and rounding depends on the order, so two runs need not agree bit for bit. In
half precision each add also rounds the running sum. Adds to one address take turns: the more updates an
element gets, the longer they wait. A dump does not show the indices, so the time is estimated as if they fell
at random; a trace measures it.

Atomics that cost time are a warning. Those that only cost determinism are folded into one note.

## Example

```python
table.index_put((rows,), values, accumulate=True)
```

Adding 200,000 rows of 256 into 4 takes 0.49 ms on an H200, 23 times what their bytes need. Accumulating in
fp32 was no faster.

## Remedies

- `kernlint.apply(rewrite=["scatter"])`, for the gradient of a small table, of a `gather` whose rows share
  their index, or of upsampling.
- Leave the op to ATen, which sorts the indices or packs half-precision values. Time both.
- `torch.use_deterministic_algorithms(True)` makes Inductor call ATen's sorting kernel instead.
- Where few rows take most updates, sum the values for each row first.
- Accumulate in fp32, for accuracy.

## Not reported

Integer atomics, which are deterministic. Cheap adds of as many values as their target has: that is the
gradient of a permutation, in which no two adds meet.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import offset_at
from kernlint.analysis.launches import LaunchGroup, kernel_cause, launch_groups
from kernlint.analysis.patterns.ops import Expression
from kernlint.analysis.traffic import distinct_points, launch_values
from kernlint.model.dtypes import HALF_PRECISION, is_float
from kernlint.model.finding import MATERIAL_SHARE, MATERIAL_TIME_US, Occurrence
from kernlint.model.kernel import PLAIN_KINDS, Access
from kernlint.remedy import knobs
from kernlint.remedy.proposals.kernel import for_kernel
from kernlint.rule import Cost, Finding, Options, ProgramAnalysis, Remedy, by_cause, finding, rule

_SCATTERS = (
    "embedding_dense_backward embedding index_put _unsafe_index_put _unsafe_masked_index_put_accumulate "
    "scatter_add scatter_reduce scatter index_add"
)
_CROWDED = 100  # updates an element
_SMALL_TABLE = 2**17  # elements, so that several copies stay in the L2 cache
_SHARERS = 16
_VARIES = "the order of the adds varies, so results can differ from run to run"
_SUM_FIRST = Remedy("source", "sum the values that share a destination before adding them")
_DETERMINISTIC = "torch.use_deterministic_algorithms(True)"
_REPEATABLE = Remedy("source", f"{_DETERMINISTIC}, for results that repeat", code=_DETERMINISTIC)
_PARTIAL_SUMS = Remedy("source", "write partial sums and add them up afterwards, for results that repeat")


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

    @property
    def is_rewritten(self) -> bool:
        """Whether it is a gradient of a kind that `rewrite=scatter` takes."""
        kernel, graph = self.group.kernel, self.group.analysis.graph
        if graph.phase != "backward" or kernel.kind == "user" or not (self.updates and self.elements):
            return False
        is_small = self.elements <= _SMALL_TABLE and self.updates >= _SHARERS * self.elements
        is_upsampling = any(op.endswith("_unsafe_index_put") or "upsample" in op for op in kernel.source_ops)
        return is_small or is_upsampling or self._shares_its_index(self.updates)

    def _shares_its_index(self, updates: int) -> bool:
        """Along the last dimension, as relative positions do."""
        kernel, sizes = self.group.kernel, launch_values(self.group.kernel, self.group.launch)
        first, second = (offset_at(self.access, {}, sizes, loaded) for loaded in (0, 1))
        indices = Expression(kernel, kernel.ops[self.access.op].inputs[:1]).loads
        counts = [distinct_points(load.variables, sizes) or updates for load in indices]
        return first is not None and second == first + 1 and _SHARERS * max(counts, default=0) <= updates

    def at(self) -> Occurrence:
        return self.group.at(self.access.line, op=tuple(_SCATTERS.split()))


@rule("atomic-accumulation", scope="program")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    harmless: list[AtomicAdd] = []
    for cause, adds in by_cause(_atomic_adds(program), lambda add: kernel_cause(add.group.kernel)).items():
        lost = sum((add.cost.time_us or 0) * program.step.calls(add.group.analysis.graph.id) for add in adds)
        if lost >= max(MATERIAL_SHARE * program.step.gpu_us, MATERIAL_TIME_US) and any(
            add.group.is_slowed_by(add.cost) for add in adds
        ):
            yield from (_finding(add, cause, add.cost) for add in adds)
        else:
            harmless += (add for add in adds if add.may_meet)
    # They share the cause of the first, under which a baseline knows it, and so fold into one note.
    yield from (_finding(add, kernel_cause(harmless[0].group.kernel), None) for add in harmless)


def _finding(add: AtomicAdd, cause: str, cost: Cost | None) -> Finding:
    analysis, kernel, dtype = add.group.analysis, add.group.kernel, add.access.dtype
    offers = list(for_kernel(analysis, kernel, "atomics")) if cost else []
    summary = "sum this gradient without a queue of atomics"
    if cost and add.is_rewritten and (rewrite := knobs.rewrite("scatter", summary, analysis.graph)):
        offers.insert(0, rewrite)
    if cost and add.updates and add.elements and add.updates >= _CROWDED * add.elements:
        offers.append(_SUM_FIRST)
    if add.may_meet and (offers or not cost):  # alone, these would pass for a remedy for its time
        offers.append(_PARTIAL_SUMS if kernel.kind == "user" else _REPEATABLE)
        if dtype in HALF_PRECISION:
            offers.append(Remedy("source", f"accumulate in float32: each add rounds the sum to {dtype}"))
    does = (
        f"waits for its atomic adds of {dtype} values"
        if cost
        else f"accumulates {dtype} values with atomic adds"
    )
    return finding(
        "warning" if cost else "note",
        "medium" if cost and cost.evidence != "measured" else "high",
        f"a kernel {does}",
        cause=cause,
        at=add.at(),
        cost=cost,
        details=[
            f"{add.updates:,} updates go into {add.elements:,} elements"
            if add.updates and add.elements
            else None,
            _VARIES if add.may_meet else None,
            add.group.origin,
            None if offers else "no remedy is known",
        ],
        offers=offers,
        data={"updates": add.updates, "elements": add.elements, "dtype": dtype},
    )


def _atomic_adds(program: ProgramAnalysis) -> Iterator[AtomicAdd]:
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
