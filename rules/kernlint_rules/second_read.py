"""A large tensor is read again by the very next kernel.

## What it does

It finds two generated kernels in a row that each read all of one tensor, which is too large for the L2 cache.
Either the first takes statistics of small groups and the second applies them, as block-wise quantization and
a norm over each head do, or the second needs nothing from the first.

## Why it is bad

One kernel could do both with a single read. Inductor fuses only loops of the same shape, so a reshape between
the statistics and the last operation is enough to keep them apart.

## Example

```python
groups = x.reshape(-1, 32).float()
(groups / scale(groups)).reshape(x.shape).to(torch.float8_e4m3fn)
```

For 16,384 x 8,192 values this took 320 us on an H100. With the cast before the reshape it took 144 us.

## Remedies

- Stay in the grouped shape up to the last operation, casts included, and reshape after it.
- From 2.13 torch fuses these itself where a group is a part of one row.
- For kernels that need nothing from each other, torch has no remedy short of a hand-written kernel. That is a
  warning only from 5% of the step.

## Not reported

Statistics of a whole tensor or of long columns, which must be finished before they can be applied; a second
kernel that reorders the elements; and a row sum beside a column sum, which belongs to `missed-mix-order`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from kernlint.analysis.cost.work import lengths_of
from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.analysis.traffic import launch_values
from kernlint.inductor import features
from kernlint.model.finding import Occurrence
from kernlint.model.graph import total_bytes
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Refusal, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_LARGEST_GROUP = 1 << 15  # elements that a block can reduce, and then find again in the cache
_SMALL = 8  # statistics are at most this share of what they describe, as a divisor
_RESHAPE_LAST = "keep the grouped shape up to the last operation, casts included, and reshape after it"
_NO_SETTING = (
    "a setting: Inductor fuses only kernels that loop alike, so one read needs a hand-written kernel"
)


class Reread(NamedTuple):
    # "groups": the second kernel applies the first one's statistics. "independent": it needs nothing from it.
    kind: Literal["groups", "independent"]
    value: Value
    first: Work
    second: Work
    group: int | None  # elements behind each statistic

    def at(self) -> Occurrence:
        """At the result that is in another shape, since its operation should come before the reshape."""
        result = max(self.second.outputs, key=lambda value: value.size)
        return self.second.at(result if self.kind == "groups" else None)


@rule("second-read", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    cache = analysis.rates.card.l2_bytes
    found = _rereads(analysis.flow, cache) if cache and analysis.flow.has_gpu else ()
    for cause, group in by_cause(found, _cause).items():
        kind, value, first, second, size = max(group, key=lambda each: each.value.size)
        is_grouped = kind == "groups"
        is_in_rows = first.kernel is not None and first.kernel.kind == "persistent_reduction"
        upgrade = features.upgrade(features.FUSION_ACROSS_RESHAPES, analysis.release) if is_in_rows else None
        yield finding(
            "warning",
            "high" if is_grouped else "medium",
            f"a tensor of {format_bytes(value.size)} is read again by the next kernel",
            cause=cause,
            at=(place for each in group for place in (each.at(), each.first.at())),
            cost=Cost(sum(each.second.time_for(each.value.size) for each in group)),
            details=(
                f"{value} is read by {first}, and then by {second}",
                f"the first reduces groups of {size}, and the second applies the results in another shape"
                if is_grouped
                else "the second needs nothing from the first",
            ),
            offers=(Remedy("source", _RESHAPE_LAST), upgrade) if is_grouped else [Refusal(_NO_SETTING)],
            data={"kind": kind, "bytes": value.size, "group": size},
        )


def _cause(found: Reread) -> str:
    return f"groups of {found.group}" if found.group else " ".join(sorted(found.second.source_ops))


def _rereads(flow: Flow, least_bytes: float) -> Iterator[Reread]:
    for value in flow.large(least_bytes / 2**20):
        readers = [work for work in dict.fromkeys(value.readers) if _reads_whole(work, value)]
        for first, second in pairwise(readers):
            between = [flow.work[i] for i in range(first.index + 1, second.index) if i in flow.work]
            is_next = all(work.size * _SMALL <= 2 * value.size for work in between)
            if is_next and first not in value.writers and (found := _reread(value, first, second, between)):
                yield found


def _reads_whole(work: Work, value: Value) -> bool:
    return work.is_generated and bool(work.stores) and work.bytes_read(value) >= 0.9 * value.size


def _reread(value: Value, first: Work, second: Work, between: list[Work]) -> Reread | None:
    made = set(first.outputs)
    for work in between:
        if any(each.origin in made or each in made for each in work.inputs):
            if work.call or (work.kernel and work.kernel.reductions):
                return None  # the statistics cover too much for one block, so they must be finished first
            made.update(work.outputs)
    passed = [each for each in second.inputs if each in made or each.origin in made]
    if not passed:
        is_main = all(total_bytes(work.reads) < 1.5 * value.size for work in (first, second))
        return Reread("independent", value, first, second, None) if is_main else None
    group = _group(first)
    are_statistics = all(each.elements * _SMALL <= value.elements for each in passed)
    if group and group <= _LARGEST_GROUP and are_statistics and _keeps_order(second, value):
        return Reread("groups", value, first, second, group)
    return None


def _group(work: Work) -> int | None:
    if not (work.kernel and work.kernel.reductions):
        return None
    lengths = lengths_of(work.kernel, launch_values(work.kernel, work.launch))
    return lengths.get("r0_") or lengths.get("r")


def _keeps_order(work: Work, value: Value) -> bool:
    """Whether it maps each element to one at the same place, so that only its shape keeps it apart."""
    store = max(work.stores, key=lambda store: store.target.elements or 0)
    loads = [load for load in store.kernel.loads if (t := store.launch.tensor(load)) and value.arrives_as(t)]
    return store.kernel.kind == "pointwise" and all(load.index == store.access.index for load in loads)
