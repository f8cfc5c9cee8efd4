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

from kernlint.analysis.cliffs import Cliff, find_cliffs, roomier
from kernlint.analysis.launches import origin_line
from kernlint.analysis.spills import predicted_gain, time_over_healthy
from kernlint.inductor.launch_configs import describe
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, finding, rule
from kernlint.text import format_time, plural
from kernlint_rules import _remedies, _spills

_SLOW = 0.2  # the share of its measured time by which a kernel exceeds a healthy one


@rule(
    "occupancy-cliff",
    options={"max-excess": Option(8, "How many registers over a step of occupancy still count as a few.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for cliff in find_cliffs(analysis, options["max-excess"]):
        over = time_over_healthy(analysis, cliff.kernel)
        taken = sum(time.measured_us or 0 for time in analysis.kernel_times(cliff.kernel))
        if over is None or over >= _SLOW * taken:
            yield _explain(analysis, cliff, taken, over)


def _explain(analysis: GraphAnalysis, cliff: Cliff, taken: float, over: float | None) -> Finding:
    kernel, figures = cliff.kernel, cliff.figures
    cost, timing = predicted_gain(analysis, kernel, figures, cliff.edge), None
    if over is not None:
        timing = f"takes {format_time(taken)} a call (measured); its bytes need {format_time(taken - over)}"
        cost = Cost(min(over, taken * (1 - cliff.blocks / cliff.blocks_at_edge)), evidence="measured")
    resident = f"occupancy {figures.occupancy:.0%}, against {cliff.edge.occupancy:.0%}"
    return finding(
        "note" if over is None else "warning",
        "low" if over is None else "medium",
        f"{_spills.subject(analysis)} uses {figures.registers} registers a thread, so an SM holds "
        f"{plural(cliff.blocks, 'block')}; at {cliff.edge.registers} it would hold {cliff.blocks_at_edge}",
        evidence=figures.evidence,
        cause=_spills.cause(kernel, figures.config),
        at=analysis.at(kernel),
        cost=cost,
        details=(f"{describe(figures.config)}: {resident}", timing, origin_line(analysis, kernel)),
        offers=(_smaller_block(analysis, cliff), _remedies.search_nearby(analysis, kernel)),
        data={"registers": figures.registers, "step": cliff.edge.registers, "occupancy": figures.occupancy},
    )


def _smaller_block(analysis: GraphAnalysis, cliff: Cliff) -> Remedy | None:
    if (near := roomier(analysis, cliff)) is None:
        return None
    summary = f"{describe(near.config)} reaches an occupancy of {near.occupancy:.0%} ({near.evidence})"
    return Remedy("launch_config", summary, config=near.config, caveat="More occupancy is not always faster.")
