"""A row reduction and a column reduction each read the same large tensors, and fusing them would pay.

## What it does

It finds two independent kernels, one that reduces along the rows of a tensor and one that sums down its
columns, as in a norm's backward pass. A mix-order kernel does both in one read.

## Why it is bad

The second read is pure cost: the tensors are too large to stay in the L2 cache.

## Example

The backward of `F.rms_norm` on 32,768 x 2,048 values. On an H200 the step takes 0.318 ms with two kernels
and 0.204 ms with one. On 139,264 x 4,096 it takes 2.57 ms against 1.60.

## Remedies

- `triton.mix_order_reduction=True`, the default from torch 2.10.
- `triton.mix_order_reduction_non_strict_mode=True`, for the shapes that Inductor declines. That is a note:
  time both.

It is a warning only where the shape and the loads are ones that Inductor fuses, and nothing shows that the
setting is on already.

## Not reported

Data that fits in L2, strided access, reductions that depend on each other, rows over 16,384 wide, and a
fused kernel that would spill or whose workspace would outweigh the saving. At 139,264 x 8,192 the fused
kernel spills, and the step takes 35 ms against 4.6.
"""

from collections.abc import Iterator

from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.analysis.reduction_pairs import ReductionPair, pairs_worth_fusing
from kernlint.inductor import features, settings
from kernlint.inductor.mix_order import accepts_shape
from kernlint.model.finding import Offer, Refusal
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes, plural, short_name

_NON_STRICT = "triton.mix_order_reduction_non_strict_mode"
_UNFUSABLE = (
    Remedy("source", "give the row reduction contiguous inputs; time both"),
    Refusal("triton.mix_order_reduction: Inductor declines a row kernel with strided or shifted loads"),
)


@rule("missed-mix-order", scope="program", replaces="kernel")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    fuses = any(kernel.kind == "mix_order" for each in program.analyses for kernel in each.graph.kernels)
    for analysis in program.analyses:
        stated = settings.stated(settings.MIX_ORDER, analysis.graph)
        if analysis.graph.device and analysis.graph.device.type != "cpu":
            for pair in pairs_worth_fusing(analysis):
                yield _explain(analysis, pair, fuses if stated is None else stated)


def _explain(analysis: GraphAnalysis, pair: ReductionPair, is_on: bool) -> Finding:
    rows, columns, shared = pair.row.rows, pair.row.columns, sum(pair.shared)
    by_rows, by_columns = pair.row.run.kernel, pair.column.run.kernel
    accepted = accepts_shape(rows, columns, analysis.release)
    would_fuse = pair.reads_plainly and accepted and not is_on
    return finding(
        "warning" if would_fuse else "note",
        "medium" if would_fuse else "low",
        f"a row reduction and a column reduction each read the same {format_bytes(shared)}",
        cause=f"{columns} {kernel_cause(by_columns)}",
        at=analysis.at(by_columns),
        cost=Cost(analysis.cost.pass_over(pair.saved_bytes)),
        details=(
            f"{plural(len(pair.shared), 'tensor')} of {rows} x {columns}; the rows are reduced by "
            f"{short_name(by_rows.name)} (line {by_rows.location.line})",
            origin_line(analysis, by_columns),
        ),
        offers=_offers(analysis, accepted, is_on) if pair.reads_plainly else _UNFUSABLE,
        data={"rows": rows, "columns": columns, "shared_bytes": shared},
    )


def _offers(analysis: GraphAnalysis, accepted: bool, is_on: bool) -> Iterator[Offer | None]:
    release = analysis.release
    yield features.upgrade(features.MIX_ORDER, release)
    if not accepted:
        summary = "mix_order_reduction_non_strict_mode=True fuses shapes that Inductor declines; time both"
        yield knobs.offer({settings.MIX_ORDER: True, _NON_STRICT: True}, summary, release)
    elif is_on:
        yield Refusal("triton.mix_order_reduction: it is on already, and Inductor declined this pair")
    else:
        yield knobs.offer(
            {settings.MIX_ORDER: True}, "triton.mix_order_reduction=True, if it is off", release
        )
