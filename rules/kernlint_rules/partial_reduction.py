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

No setting wins everywhere, so this is a note: time both with `kernlint verify`.

- A larger `triton.mix_order_reduction_split_size` shrinks the workspace. It also raises XBLOCK, so kernlint
  offers it only where the kernel would still fit in its registers.
- `triton.mix_order_reduction=False`.

Summing in the kernel's last block is reported to win up to a width of 2048 and to lose from 3072, and torch
has no setting for it. Atomic adds would avoid the workspace, and cost run-to-run determinism.

## Not reported

A workspace that is small beside what the kernel reads and writes anyway.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.model.graph import Call
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, plural
from kernlint_rules import _spills
from kernlint_rules._launches import Run, runs

NAME = "partial-reduction"
_LARGEST_SPLIT = 128
_WIDEST_WIN, _NARROWEST_LOSS = 2048, 3072


@rule(NAME, options={"min-share": Option(0.03, "The workspace's least share of the kernel's traffic.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, "mix_order"):
        workspace = run.launch.tensors.get("ws_ptr") if run.launch else None
        moved = run.times[0].bytes_moved
        if workspace is None or not workspace.bytes or not moved:
            continue
        share = 2 * workspace.bytes / (moved + workspace.bytes)
        readers = analysis.dataflow.readers(workspace.buffer)
        sums = [index for index in readers if isinstance(analysis.graph.steps[index], Call)]
        if share < options["min-share"] or not sums:
            continue
        time = analysis.rates.time_for_bytes(workspace.bytes) + sum(
            analysis.times[index].us for index in sums
        )
        off = knobs.offer(
            {knobs.MIX_ORDER: False}, "turn mix-order reduction off; time both", analysis.release
        )
        remedies, not_remedies = knobs.sort_offers(_larger_split(analysis, run), off, *_dead_ends(run))
        yield Finding(
            rule=NAME,
            severity="note",
            confidence="high",
            evidence="estimated",
            message=f"a workspace of {format_bytes(workspace.bytes)} and "
            f"{plural(len(sums), 'separate sum')} finish a mix-order kernel",
            cause=f"width {run.axis_length('r0_')}",
            occurrences=(analysis.at(run.kernel),),
            cost=Cost(time * len(run.times)),
            details=(f"writing and rereading it is {share:.0%} of their traffic (estimated)",),
            remedies=remedies,
            not_remedies=not_remedies,
            data={"workspace_bytes": workspace.bytes, "sums": len(sums), "share": round(share, 3)},
        )


def _larger_split(analysis: GraphAnalysis, run: Run) -> Remedy | str | None:
    split = run.kernel.inductor_meta.get("RSPLIT_SIZE")
    if not isinstance(split, int) or split >= _LARGEST_SPLIT:
        return None
    if any(figures.spills for figures in _spills.running_with(analysis, run.kernel, RSPLIT_SIZE=2 * split)):
        return f"a split size of {2 * split}: the kernel would spill (estimated)"
    summary = f"mix_order_reduction_split_size={2 * split} halves the workspace; time both"
    return knobs.offer({knobs.SPLIT_SIZE: 2 * split}, summary, analysis.release)


def _dead_ends(run: Run) -> tuple[str, str]:
    width = run.axis_length("r0_")
    return (
        f"summing inside the kernel: torch has no setting for it, and it is reported to win up to width "
        f"{_WIDEST_WIN} and to lose from {_NARROWEST_LOSS}" + (f" (this is {width})" if width else ""),
        "atomic adds: they would cost run-to-run determinism",
    )
