"""The workspace and the separate sums that finish a mix-order kernel are a real share of its cost.

## What it does

A mix-order kernel cannot finish its column sums: each block writes a row of partial sums to an fp32
workspace, and the wrapper adds them up with one `.sum(dim=0)` for each accumulator. This rule reports the
workspace where writing and rereading it is at least 3% of the kernel's own traffic.

## Why it is bad

The workspace holds splits x width x 4 bytes for each accumulator. With few rows for each block, or many
accumulators, it eats into the one read that the fusion saves.

## Example

LayerNorm over a blend of three streams, 32,768 x 4,096, has a 64 MiB workspace. On an H200 it takes 1.76 ms
with mix-order reduction and 1.66 ms without.

## Remedies

The workspace is the price of a fusion that mostly saves more, so this is a note. Time both with
`kernlint verify`.

- A larger `triton.mix_order_reduction_split_size` shrinks the workspace. It also raises XBLOCK, so kernlint
  offers it only where the kernel would still fit in its registers.
- `triton.mix_order_reduction=False`.

Summing in the kernel's last block is reported to win up to a width of 2048 and to lose from 3072, and torch
has no setting for it. Atomic adds would avoid the workspace, and cost run-to-run determinism.

## Not reported

A workspace that is small beside what the kernel reads and writes anyway.
"""

from collections.abc import Iterator

from kernlint.analysis.launches import launch_groups
from kernlint.analysis.spills import running_as
from kernlint.inductor.metadata import WORKSPACE, metadata, with_split_size
from kernlint.inductor.settings import MIX_ORDER, SPLIT_SIZE
from kernlint.model.finding import Offer, Refusal
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, finding, rule
from kernlint.text import format_bytes, plural

_LARGEST_SPLIT = 128
_IN_KERNEL = (
    "summing inside the kernel: torch has no setting for it, and it is reported to win up to width 2048 "
    "and to lose from 3072"
)


@rule(
    "partial-reduction",
    options={"min-share": Option(0.03, "The workspace's least share of the kernel's traffic.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, "mix_order"):
        workspace = group.launch.tensors.get(WORKSPACE)
        moved, width = group.times[0].bytes_moved, group.length("r0_")
        if workspace is None or not (size := workspace.bytes) or not moved:
            continue
        share = 2 * size / (moved + size)
        sums = [work for work in analysis.flow[workspace].readers if work.call]
        if share < options["min-share"] or not sums:
            continue
        yield finding(
            "note",
            "high",
            f"a workspace of {format_bytes(size)} and {plural(len(sums), 'separate sum')} "
            "finish a mix-order kernel",
            cause=f"width {width}",
            at=analysis.at(group.kernel),
            cost=Cost((analysis.cost.pass_over(size) + sum(work.us for work in sums)) * len(group.times)),
            details=[f"writing and rereading it is {share:.0%} of their traffic (estimated)"],
            offers=(
                _larger_split(analysis, group.kernel),
                knobs.offer({MIX_ORDER: False}, "turn mix-order reduction off; time both", analysis.release),
                Refusal(_IN_KERNEL + (f" (this is {width})" if width else "")),
                Refusal("atomic adds: they would cost run-to-run determinism"),
            ),
            data={"workspace_bytes": size, "sums": len(sums), "share": round(share, 3)},
        )


def _larger_split(analysis: GraphAnalysis, kernel: Kernel) -> Offer | None:
    split = metadata(kernel).split_size
    if split is None or split >= _LARGEST_SPLIT:
        return None
    if any(resources.spills for resources in running_as(analysis, with_split_size(kernel, 2 * split))):
        return Refusal(f"a split size of {2 * split}: the kernel would spill (estimated)")
    summary = f"mix_order_reduction_split_size={2 * split} halves the workspace; time both"
    return knobs.offer({SPLIT_SIZE: 2 * split}, summary, analysis.release)
