"""A kernel takes far longer than its bytes need, and no more specific rule explains why.

## What it does

It compares each generated kernel's time with its roofline time: its bytes over the card's bandwidth. The time
is [estimated](estimates.md#time), or with `--profile` measured. The finding names what limits the kernel and
the lines that cause it.

## Why it is bad

A healthy kernel runs within about a quarter of its roofline time. One that takes twice that time or more is
held up by something that another lowering, layout or launch config may take away.

| Limit | The kernel |
|---|---|
| `access` | makes more cache look-ups, or fetches more sectors, than its bytes need |
| `arithmetic` | runs more instructions than it can hide behind its loads |
| `atomics` | waits for atomic updates |
| `parallelism` | has too few blocks or loads in flight |
| `spills` | keeps values in local memory |
| `launch` | starts very many blocks that do little |

## Example

```python
F.max_pool2d(images, 3, 2, 1).sum().backward()
```

On 128 x 64 x 112 x 112 values and an H100 the gradient takes 0.73 ms, nine times its roofline time, in
index arithmetic.

## Remedies

The finding lists the remedies that bear on its cause. Each wins on one model and loses on another, so let
`kernlint verify` choose. Where none is known, it says so, and warns from 5% of the step.

## Not reported

Matmul and attention templates, kernels of your own, launches of a few microseconds, and kernels that waste
under 2% of the step. Reductions over all pairs of small inputs, whose bytes say nothing of their work. It is
a note where only an estimate blames the config of a kernel that coordinate descent will tune, or of a
cooperative reduction.
"""

import math
from collections.abc import Iterator
from textwrap import shorten

from kernlint.analysis.cost.reasons import LIMIT_WORDS
from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.analysis.step.gains import Gain
from kernlint.inductor import features
from kernlint.model.finding import MATERIAL_SHARE, SHARE_WITHOUT_A_REMEDY
from kernlint.remedy.proposals.kernel import for_kernel
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, by_cause, finding, rule
from kernlint.text import format_time

_SHORTEST_US, _SHORTEST_ESTIMATE_US = 3, 10  # of one launch: below it, the launch itself is most of the time
_MEASURED_RATIO = 1.5
_POINTS_A_BYTE = 32  # a kernel that reads each value once has under one


@rule(
    "slow-kernel",
    scope="program",
    last_resort=True,
    options={"ratio": Option(2, "Report kernels predicted to take this many times their roofline time.")},
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    slow = (gain for gain in program.gains if _is_slow(gain, options["ratio"]))
    for cause, gains in by_cause(slow, lambda gain: kernel_cause(gain.kernel)).items():
        if sum(gain.share for gain in gains) >= MATERIAL_SHARE:
            yield from (_finding(gain, cause, program.step.calls(gain.analysis.graph.id)) for gain in gains)


def _is_slow(gain: Gain, ratio: float) -> bool:
    if gain.kernel.kind == "user" or (gain.limited_by == "atomics" and gain.share < SHARE_WITHOUT_A_REMEDY):
        return False
    if gain.limited_by == "arithmetic" and _visits_all_pairs(gain):
        return False
    if gain.evidence != "measured":
        return gain.us >= max(ratio * gain.roofline_us, _SHORTEST_ESTIMATE_US)
    # A measured time needs no margin for error, but it needs the bandwidth of its own card.
    least = max(min(ratio, _MEASURED_RATIO) * gain.roofline_us, _SHORTEST_US)
    return gain.analysis.rates.known and gain.us >= least


def _visits_all_pairs(gain: Gain) -> bool:
    analysis, kernel = gain.analysis, gain.kernel
    launch = next(iter(analysis.launches_of(kernel).values()), None)
    work, traffic = analysis.cost.work(kernel, launch), analysis.cost.traffic(kernel, launch)
    if not (kernel.reductions and work and traffic):
        return False
    return math.prod(work.lengths.values()) >= _POINTS_A_BYTE * traffic.total


def _finding(gain: Gain, cause: str, calls: float) -> Finding:
    analysis, kernel, limit = gain.analysis, gain.kernel, LIMIT_WORDS.get(gain.limited_by)
    is_online = any(op.opcode == "online_softmax_combine" for op in kernel.ops)
    later = features.upgrade(features.SCALAR_ACCUMULATORS, analysis.release) if is_online else None
    remedies = [*for_kernel(analysis, kernel, gain.limited_by), *filter(None, [later])]
    source = kernel.source.splitlines()
    took, least = f"{format_time(gain.us)} a launch ({gain.evidence})", format_time(gain.roofline_us)
    return finding(
        "note" if gain.is_in_doubt else "warning",
        "high" if gain.evidence == "measured" else "medium",
        f"a kernel takes {gain.us / max(gain.roofline_us, 1):.1f} times what its bytes need"
        + (f", limited by {limit}" if limit else ", for a cause that its text does not show"),
        cause=cause,
        at=gain.at(),
        cost=Cost(gain.waste_us / calls, evidence=gain.evidence),
        details=[
            f"{took}, against a roofline time of {least}" if analysis.rates.known else None,
            gain.reason if limit else None,
            *(f"line {kernel.lines[at]}: {shorten(source[at], 90)}" for at in gain.lines),
            origin_line(analysis, kernel),
            None if remedies else "no remedy is known",
        ],
        offers=remedies,
        data={"limited_by": gain.limited_by, "lines": [kernel.lines[at] for at in gain.lines]},
        evidence=gain.evidence,
    )
