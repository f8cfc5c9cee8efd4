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

from kernlint.analysis.patterns.rereads import Reread, rereads
from kernlint.inductor import features
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Refusal, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_RESHAPE_LAST = "keep the grouped shape up to the last operation, casts included, and reshape after it"
_NO_SETTING = (
    "a setting: Inductor fuses only kernels that loop alike, so one read needs a hand-written kernel"
)


@rule("second-read", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    cache = analysis.rates.card.l2_bytes
    found = rereads(analysis.flow, cache) if cache and analysis.flow.has_gpu else ()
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
