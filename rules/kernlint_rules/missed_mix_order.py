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
- `triton.mix_order_reduction_non_strict_mode=True`, for the shapes that Inductor declines. Time both.

Where Inductor declines the shape or the loads, or the setting is on already, it warns from 5% of the step.

## Not reported

Data that fits in L2, strided access, reductions that depend on each other, rows over 16,384 wide, and a
fused kernel that would spill or whose workspace would outweigh the saving. At 139,264 x 8,192 the fused
kernel spills, and the step takes 35 ms against 4.6.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import strides
from kernlint.analysis.dataflow import reachable
from kernlint.analysis.launches import KernelRun, kernel_cause, origin_line
from kernlint.analysis.occupancy import register_budget
from kernlint.analysis.registers import estimate_fused
from kernlint.analysis.resources import would_spill
from kernlint.analysis.traffic import distinct_points
from kernlint.inductor import features, mix_order, settings
from kernlint.inductor.mix_order import accepts_shape
from kernlint.model.device import WARP_SIZE
from kernlint.model.finding import Offer, Refusal
from kernlint.model.graph import Launch
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes, plural, short_name

_NON_STRICT = "triton.mix_order_reduction_non_strict_mode"
_UNFUSABLE = (
    Remedy("source", "give the row reduction contiguous inputs; time both"),
    Refusal("triton.mix_order_reduction: Inductor declines a row kernel with strided or shifted loads"),
)


class Pass(NamedTuple):
    """A reduction that goes through whole tensors of rows x columns."""

    action: int
    run: KernelRun
    along_rows: bool
    rows: int
    columns: int
    buffers: dict[int, int]  # their bytes, by id


class ReductionPair(NamedTuple):
    row: Pass
    column: Pass

    @property
    def shared(self) -> list[int]:
        """The bytes of each tensor that both read."""
        return [size for buffer, size in self.row.buffers.items() if buffer in self.column.buffers]

    @property
    def saved_bytes(self) -> int:
        """The second read, less the fp32 workspace that a fused kernel writes and the wrapper sums."""
        blocks = -(-self.row.rows // mix_order.split_size(self.row.rows, self.row.run.analysis.rates.card))
        return sum(self.shared) - 2 * 4 * len(self.column.run.kernel.reductions) * blocks * self.row.columns

    @property
    def reads_plainly(self) -> bool:
        """Inductor declines a row kernel with a strided load, or that reads a tensor at shifted places."""
        values, loads = self.row.run.values, self.row.run.kernel.loads
        steps = {n for load in loads for v, n in strides(load, values).items() if v.axis.startswith("r")}
        places = {(load.pointer, load.index) for load in loads}
        return steps <= {0, 1} and len(places) == len({load.pointer for load in loads})


@rule("missed-mix-order", scope="program", replaces="kernel")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    fuses = any(kernel.kind == "mix_order" for each in program.analyses for kernel in each.graph.kernels)
    for analysis in program.analyses:
        stated = settings.stated(settings.MIX_ORDER, analysis.graph)
        if analysis.graph.device and analysis.graph.device.type != "cpu":
            for pair in _pairs_worth_fusing(analysis):
                yield _explain(analysis, pair, fuses if stated is None else stated)


def _explain(analysis: GraphAnalysis, pair: ReductionPair, is_on: bool) -> Finding:
    rows, columns, shared = pair.row.rows, pair.row.columns, sum(pair.shared)
    by_rows, by_columns = pair.row.run.kernel, pair.column.run.kernel
    accepted = accepts_shape(rows, columns, analysis.release)
    would_fuse = pair.reads_plainly and accepted and not is_on
    return finding(
        "warning",
        "medium" if would_fuse else "low",
        f"a row reduction and a column reduction each read the same {format_bytes(shared)}",
        cause=f"{columns} {kernel_cause(by_columns)}",
        tentative=not would_fuse,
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
        yield knobs.offer({settings.MIX_ORDER: True}, f"{settings.MIX_ORDER}=True, if it is off", release)


def _pairs_worth_fusing(analysis: GraphAnalysis) -> Iterator[ReductionPair]:
    passes = list(_passes(analysis))
    by_buffer: dict[int, list[Pass]] = defaultdict(list)
    for row in passes:
        for buffer in row.buffers if row.along_rows else ():
            by_buffer[buffer].append(row)
    taken = set()
    for column in (found for found in passes if not found.along_rows):
        partners = (row for buffer in column.buffers for row in by_buffer[buffer] if row.action not in taken)
        alike = (row for row in partners if (row.rows, row.columns) == (column.rows, column.columns))
        pair = next(
            (ReductionPair(row, column) for row in alike if _independent(analysis, row, column)), None
        )
        if pair and _pays(analysis, pair):
            taken.add(pair.row.action)
            yield pair


def _passes(analysis: GraphAnalysis) -> Iterator[Pass]:
    for index, launch in enumerate(analysis.graph.actions):
        kernel = analysis.kernel_at(index)
        if isinstance(launch, Launch) and kernel and kernel.kind in ("reduction", "persistent_reduction"):
            moved = analysis.times[index].bytes_moved or 0
            if not kernel.opaque and moved >= (analysis.rates.card.l2_bytes or 0):
                yield from _passes_of(index, KernelRun(analysis, kernel, launch))


def _passes_of(index: int, run: KernelRun) -> Iterator[Pass]:
    found: dict[tuple[bool, int, int], dict[int, int]] = defaultdict(dict)
    for load in run.kernel.loads:
        tensor, elements = run.launch.tensor(load), distinct_points(load.variables, run.values)
        if tensor is None or load.indirect or not elements or len({v.axis for v in load.variables}) != 2:
            continue
        steps = strides(load, run.values)
        inner = next((variable for variable, stride in steps.items() if stride == 1), None)
        columns = distinct_points((inner,), run.values) if inner else None
        if inner and columns and columns in steps.values() and columns <= mix_order.MOST_COLUMNS:
            shape = inner.axis.startswith("r"), elements // columns, columns
            found[shape][tensor.buffer] = run.bytes_of(load)
    sums_only = all(reduction.function in ("sum", "prod") for reduction in run.kernel.reductions)
    passes = (Pass(index, run, *shape, buffers) for shape, buffers in found.items())
    return (each for each in passes if each.along_rows or sums_only)


def _independent(analysis: GraphAnalysis, one: Pass, other: Pass) -> bool:
    flow, (first, last) = analysis.dataflow, sorted((one.action, other.action))

    def readers(index: int) -> Iterator[int]:
        return (
            at for tensor in flow.writes(index) for at in flow.readers(tensor.buffer) if first < at <= last
        )

    return last not in reachable([first], readers)


def _pays(analysis: GraphAnalysis, pair: ReductionPair) -> bool:
    (row, column), card = pair, analysis.rates.card
    if sum(pair.shared) <= (card.l2_bytes or 0) or pair.saved_bytes <= 0:
        return False
    held = row.columns, len(row.buffers | column.buffers), len(column.run.kernel.reductions)
    return not all(
        would_spill(estimate_fused(config, *held), register_budget(card, WARP_SIZE * config.num_warps))
        for config in mix_order.fused_configs(row.run.kernel, row.rows, row.columns, analysis.release, card)
    )
