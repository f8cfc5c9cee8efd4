"""A large load or store runs across memory instead of along it.

## What it does

It finds an access whose contiguous direction is along none of the axes that the kernel tiles, under every
config that Inductor may choose, and one that takes a few columns of a wide tensor.

## Why it is bad

The GPU moves memory in 32-byte sectors. A block that takes one 2-byte element from each makes the cache
deliver 16 times the bytes that it uses.

## Example

```python
x.t().unflatten(-1, (-1, 32)).abs().amax(-1).contiguous()
```

On 16,384 x 8,192 values and an H200 this takes 0.80 ms with `triton.coalesce_tiling_analysis` off and
0.26 ms with it on.

## Remedies

- Keep `triton.coalesce_tiling_analysis` on (torch 2.8 and later), so that the kernel is tiled along the
  contiguous direction too.
- Have the producer write the layout that this kernel reads.
- Keep a column that is read alone in a tensor of its own.

Where the analysis has run and chose this tiling all the same, it warns from 5% of the step, unless a trace
shows the loss.

## Not reported

Transposes that are tiled in two dimensions, broadcasts, gathers, slices that use more than a quarter of each
sector, and accesses that fetch under 16 MiB, or under a tenth of what the kernel moves.
"""

from collections.abc import Iterator

from kernlint.analysis.cost.access import SECTOR_BYTES
from kernlint.analysis.cost.faults import sector_waste, stream_bytes
from kernlint.analysis.cost.tiling import Tiling
from kernlint.analysis.launches import kernel_cause, launch_groups
from kernlint.inductor.metadata import metadata
from kernlint.remedy import knobs
from kernlint.remedy.proposals.kernel import for_kernel
from kernlint.rule import Finding, GraphAnalysis, Options, Refusal, Remedy, finding, rule
from kernlint.text import format_bytes

_TILING = "triton.coalesce_tiling_analysis"
_SMALLEST_BYTES = 16 << 20  # fetched
_LEAST_WASTE = 4
_LEAST_SHARE = 0.1  # fetched, beside all that the kernel moves
_COLUMN = "is read or written a few columns at a time, and the rest is skipped"
_ACROSS = "is contiguous along no axis that the kernel tiles"
_OTHER_LAYOUT = Remedy("source", "have the producer write the layout that this kernel goes through")
_OWN_TENSOR = Remedy(
    "source", "keep these columns in a tensor of their own, or make their dimension the outer one"
)


@rule("uncoalesced-access", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, "pointwise", "reduction", "persistent_reduction"):
        kernel, work, prediction = group.kernel, group.work, group.prediction
        if not (work and prediction and prediction.parts["access"] > prediction.parts["bandwidth"]):
            continue
        every = (resources for resources, _ in analysis.cost.demands(kernel, group.launch) if resources)
        blocks = [Tiling(work, resources, analysis.cost.machine).span for resources in every]
        regular = (stream for stream in work.streams if not stream.pattern.picks)
        wastes = {s: min((sector_waste(s, block) for block in blocks), default=1) for s in regular}
        fetched = {s: waste * stream_bytes(s, work) for s, waste in wastes.items() if waste >= _LEAST_WASTE}
        if sum(fetched.values()) < _SMALLEST_BYTES or not group.is_slowed_by(cost := group.saving("access")):
            continue
        # The saving is the whole kernel's. These accesses must be able to account for a real part of it.
        if sum(fetched.values()) < _LEAST_SHARE * (group.times[0].bytes_moved or 0):
            continue
        worst = max(fetched, key=fetched.__getitem__)
        access, size = worst.access, stream_bytes(worst, work)
        is_column = sector_waste(worst, work.lengths) >= 2  # even the whole launch skips half of each sector
        offer = knobs.offer({_TILING: True}, f"{_TILING}=True, if it is off", analysis.release)
        if metadata(kernel).tiling_analysed:
            offer = Refusal(f"{_TILING}: it is on, and chose this tiling")
        # With dynamic sizes the analysis gives up, and leaves no scores although it is on.
        has_remedy = is_column or (isinstance(offer, Remedy) and not group.launch.symbolic)
        used, why = round(SECTOR_BYTES / wastes[worst]), _COLUMN if is_column else _ACROSS
        yield finding(
            "warning",
            "medium",
            f"a {access.kind} of {format_bytes(size)} uses {used} bytes of each 32-byte sector",
            cause=kernel_cause(kernel),
            at=group.at(access.line, op=("select", "slice") if is_column else ("permute", "transpose", "t")),
            cost=cost,
            details=[f"{access.pointer} {why}", group.origin],
            offers=[_OWN_TENSOR]
            if is_column
            else [offer, *for_kernel(analysis, kernel, "access"), _OTHER_LAYOUT],
            data={"pointer": access.pointer, "bytes": size, "waste": round(wastes[worst])},
            tentative=not has_remedy and cost.evidence != "measured",
        )
