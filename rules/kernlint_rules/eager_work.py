"""Eager operators beside the compiled graphs pass large tensors from one to the next.

## What it does

In a capture, it finds three or more large elementwise operators and reductions in a row that no
`torch.compile` covers. The cost is their time, less one pass over the largest of their tensors.

## Why it is bad

Each writes its whole result, and the next reads it again. Compiled, they would be a kernel or two, and what
lies between them would never be stored.

## Example

```python
blocks = create_block_mask(allowed, batch, None, 8192, 8192)  # builds the whole mask first
attend(q, k, v, block_mask=blocks)
```

This step took 4.19 ms on an H100, and 0.89 ms with `torch.compile(create_block_mask)`.

## Remedies

- Compile the function that holds them, or move them into a compiled one.
- If they give the same result in every step, compute it once.

## Not reported

Matmuls, attention, convolutions, collectives, copies and random numbers; the optimizer and the backward pass;
functions that `graph-break` or `recompile-limit` explains; and work under 5% of the step.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.model.finding import SHARE_WITHOUT_A_REMEDY, Occurrence
from kernlint.model.run import UserLine
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, grouped, rule
from kernlint.text import format_bytes, plural

_FEWEST_OPS = 3
_GAINS_NOTHING = re.compile(r"foreach|copy|clone|cat|stack|rand|normal|uniform|bernoulli|fill|zero|sort|topk")
_REMEDIES = (
    Remedy("source", "compile the function that holds these operators, or move them into a compiled one"),
    Remedy("source", "if their result is the same in every step, compute it once"),
)


@rule(
    "eager-work",
    scope="program",
    needs_material_cost=False,
    options={"min-mib": Option(16, "Leave out operators that move less than this many MiB.")},
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step = program.whole_step
    if not (step and step.rates.known and any(work.analysis for work in step.work)):
        return
    runs = _runs(step, options["min-mib"] * 2**20)
    for line, repeats in grouped(runs, _costliest_line).items():
        ops = [work for run in repeats for work in run]
        largest = max(tensor.bytes or 0 for work in ops if work.call for tensor in work.call.writes)
        lost = sum(work.us for work in ops) - len(repeats) * step.cost.pass_over(largest)
        names = list(dict.fromkeys(work.call.target.removeprefix("aten.") for work in ops if work.call))
        if lost >= SHARE_WITHOUT_A_REMEDY * step.gpu_us:
            yield finding(
                "warning",
                "medium",
                f"{plural(len(ops), 'eager operator')} pass tensors of up to {format_bytes(largest)} along",
                cause=" ".join(sorted(names)),
                at=Occurrence("", step.location, user_line=line),
                cost=Cost(lost),
                details=[f"no compiled graph holds them: {', '.join(names)}"],
                offers=_REMEDIES,
                data={"ops": names, "calls": len(ops), "bytes": largest},
            )


def _costliest_line(run: list[StepWork]) -> UserLine | None:
    return max(run, key=lambda work: work.us).place.line


def _runs(step: WholeStep, least_bytes: float) -> Iterator[list[StepWork]]:
    """The large operators between two calls of graphs or of libraries."""
    for may_fuse, run in groupby(step.work, _may_fuse):
        large = [work for work in run if may_fuse and (work.bytes_moved or 0) >= least_bytes]
        fusing = [w for w in large if w.call and w.call.writes and not _GAINS_NOTHING.search(w.call.target)]
        if len(fusing) >= _FEWEST_OPS:
            yield fusing


def _may_fuse(work: StepWork) -> bool:
    is_plain = (
        work.call is not None and work.call.target.startswith("aten.") and work.times[0].kind == "other"
    )
    return is_plain and work.phase == "forward" and not work.place.eager_function
