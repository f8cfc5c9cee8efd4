"""A few registers too many cost a memory-bound kernel a third or more of its resident blocks.

## What it does

An SM holds as many blocks as its register file has room for. This rule reports a kernel that is at most
8 registers over the count at which one more block would fit, where that block would add at least half
as many again, under half of the SM's threads are resident, and there is enough work to fill the card.

It needs exact register counts, from `--compile`, a capture or a trace. An estimate cannot tell 64 from 66.

## Why it is bad

A kernel that streams through memory hides the wait for one load behind other warps. With few of them
resident, it leaves bandwidth unused.

## Example

With 512 threads a block, 64 registers a thread let two blocks share an SM. With 66, one is left.

## Remedies

- A smaller block for this kernel alone. `kernlint tune` times the choices, and `kernlint fix` writes one.
- `coordinate_descent_tuning`, which searches the neighbouring configs on the first call.

## When it can be wrong

A kernel whose threads each have many loads in flight can use all the bandwidth at low occupancy. So this
is a note, unless a trace shows that the kernel is slow. If the trace shows that it is not, or another
candidate is clear of the cliff, there is no finding.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kernlint.analysis.fitting_configs import avoids_spill
from kernlint.analysis.launches import origin_line
from kernlint.analysis.occupancy import occupancy, register_budget, resident_blocks
from kernlint.analysis.resources import contenders, resources_for
from kernlint.analysis.spills import predicted_gain, time_over_healthy
from kernlint.analysis.traffic import launch_values
from kernlint.inductor.config_space import neighbours
from kernlint.inductor.grid import tile_count
from kernlint.inductor.launch_configs import describe
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.kernel import TILED_KINDS, Kernel
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, finding, rule
from kernlint.text import format_time, plural
from kernlint_rules import _remedies, _spills

_LEAST_GAIN = 1.5
_ENOUGH_OCCUPANCY = 0.5
_SHORTEST = 10  # times an empty launch. A kernel with fewer bytes to move is mostly ramping up and down
_SLOW = 0.2  # the share of its measured time by which a kernel exceeds a healthy one


class Cliff(NamedTuple):
    kernel: Kernel
    resources: ConfigResources
    blocks: int
    edge: ConfigResources  # with the most registers at which one more block fits
    blocks_at_edge: int


@rule(
    "occupancy-cliff",
    options={"max-excess": Option(8, "How many registers over a step of occupancy still count as a few.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    card, few = analysis.card, options["max-excess"]
    for kernel in analysis.graph.kernels:
        if card and kernel.kind in TILED_KINDS:
            cliffs = [_cliff(card, kernel, each, few) for each in contenders(analysis.configs(kernel))]
            if cliffs and cliffs[0] and all(cliffs) and _streams(analysis, card, cliffs[0]):
                over = time_over_healthy(analysis, kernel)
                taken = sum(time.measured_us or 0 for time in analysis.kernel_times(kernel))
                if over is None or over >= _SLOW * taken:
                    yield _explain(analysis, cliffs[0], taken, over)


def _explain(analysis: GraphAnalysis, cliff: Cliff, taken: float, over: float | None) -> Finding:
    kernel, resources = cliff.kernel, cliff.resources
    cost, timing = predicted_gain(analysis, kernel, resources, cliff.edge), None
    if over is not None:
        timing = f"takes {format_time(taken)} a call (measured); its bytes need {format_time(taken - over)}"
        cost = Cost(min(over, taken * (1 - cliff.blocks / cliff.blocks_at_edge)), evidence="measured")
    resident = f"occupancy {resources.occupancy:.0%}, against {cliff.edge.occupancy:.0%}"
    return finding(
        "note" if over is None else "warning",
        "low" if over is None else "medium",
        f"{_spills.subject(analysis)} uses {resources.registers} registers a thread, so an SM holds "
        f"{plural(cliff.blocks, 'block')}; at {cliff.edge.registers} it would hold {cliff.blocks_at_edge}",
        evidence=resources.evidence,
        cause=_spills.cause(kernel, resources.config),
        at=analysis.at(kernel),
        cost=cost,
        details=(f"{describe(resources.config)}: {resident}", timing, origin_line(analysis, kernel)),
        offers=(_smaller_block(analysis, cliff), _remedies.search_nearby(analysis, kernel)),
        data={
            "registers": resources.registers,
            "step": cliff.edge.registers,
            "occupancy": resources.occupancy,
        },
    )


def _smaller_block(analysis: GraphAnalysis, cliff: Cliff) -> Remedy | None:
    """The nearest config that does not spill, and is clear of the cliff."""
    nearby = neighbours(cliff.kernel, cliff.resources.config)
    each = (resources_for(cliff.kernel, config, analysis.card, analysis.resources) for config in nearby)
    least = _LEAST_GAIN * (cliff.resources.occupancy or 0)
    if not (near := next((one for one in each if avoids_spill(one) and (one.occupancy or 0) >= least), None)):
        return None
    summary = f"{describe(near.config)} reaches an occupancy of {near.occupancy:.0%} ({near.evidence})"
    return Remedy("launch_config", summary, config=near.config, caveat="More occupancy is not always faster.")


def _cliff(card: Card, kernel: Kernel, resources: ConfigResources, few: float) -> Cliff | None:
    """If it is at most `few` registers over an edge."""
    if resources.evidence == "estimated" or not resources.registers or resources.spills:
        return None
    threads, shared = resources.threads, resources.shared_bytes or 0
    blocks = resident_blocks(card, threads, resources.registers, shared)
    edge = register_budget(card, threads, blocks + 1)
    more = resident_blocks(card, threads, edge, shared)
    is_steep = 0 < blocks * _LEAST_GAIN <= more and (resources.occupancy or 0) < _ENOUGH_OCCUPANCY
    if not is_steep or not 0 < resources.registers - edge <= few:
        return None
    at_edge = replace(resources, registers=edge, occupancy=occupancy(card, threads, edge, shared))
    return Cliff(kernel, resources, blocks, at_edge, more)


def _streams(analysis: GraphAnalysis, card: Card, cliff: Cliff) -> bool:
    """Whether it moves enough bytes to matter, in more blocks than the card holds at once."""
    kernel, config = cliff.kernel, cliff.resources.config
    launch = next(iter(analysis.launches_of(kernel).values()), None)
    blocks = tile_count(kernel, launch_values(kernel, launch), config, reduced=False)
    if split := config.blocks.get("RSPLIT_SIZE"):
        blocks = blocks * config.blocks.get("XBLOCK", 1) // split
    shortest = _SHORTEST * analysis.cost.pass_over(0)
    long_enough = any((time.roofline_us or 0) >= shortest for time in analysis.kernel_times(kernel))
    is_matmul = any(op.opcode == "dot" for op in kernel.ops)
    return long_enough and blocks > cliff.blocks * (card.sms or 1) and not is_matmul
