"""Dynamo could not trace a line, and cut the compiled code there or gave up on the function.

## What it does

It reports each graph break with its line and torch's reason. From a capture it adds what the break costs a
step: the extra calls of compiled graphs, the tensors that are written only to be read back, and the
operators that run eagerly. A log shows the first break at `.item()`, and under `TORCH_LOGS=graph_breaks` all.

A capture also shows a `Module.compile()` that compiles nothing, as on a plain `Sequential` in torch 2.11.

A break is a warning from 2% of the step's wall time, or 5% where the program asks for it with
`graph_break()` or `disable`. Otherwise it is a note.

## Why it is bad

Nothing is fused across a break, and each piece pays for its own guards and wrapper. Dynamo cannot resume
inside a loop or most `with` and `try` blocks, so a break there makes the whole function run eagerly.

## Example

```python
@torch.compile
def model(x):
    for w in weights:
        x = x @ w
        if flag.item() == 1:  # a break in a loop
            x = x.masked_fill(padding, 0)
    return x
```

A program of this kind took 5.1 ms a step on an H100, and 0.6 ms with the flag read once outside.

## Remedies

- Read flags and sizes outside the compiled function, and choose with `torch.where` or `torch.cond` inside it.
- Move printing, logging and other code that Dynamo cannot trace out of the function.
- Once it is whole, `fullgraph=True` makes a new break an error.

## Not reported

The breaks that torch makes itself, around an optimizer's step and its own hooks.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.step.compiler_events import Slowdown, cause_of, event_groups, lost_by, place_of
from kernlint.inductor.warnings import is_asked_for, is_untraced, reads_a_value
from kernlint.model.finding import MATERIAL_SHARE, SHARE_WITHOUT_A_REMEDY
from kernlint.rule import Finding, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes, plural

_REMEDIES = (
    (is_asked_for, "remove the break, or compile the code before and after it as functions of their own"),
    (reads_a_value, "read the value outside the compiled function, or choose with torch.where or torch.cond"),
    (is_untraced, "use torch.compile(module), which does trace it"),
)
_MOVE_OUT = "move this line out of the compiled function, or write it with operators that Dynamo traces"


@rule("graph-break", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for group in event_groups(program, "graph-break", "eager-frame"):
        first, lost = group[0], lost_by(program, group)
        eager = list(
            dict.fromkeys(i.function or "a function" for i in group[::-1] if i.kind == "eager-frame")
        )
        because = "" if is_untraced(first.reason) else " because of a graph break"
        effect = f"{eager[0]} runs eagerly{because}" if eager else "the graph breaks"
        is_unknown = lost.time_us is None
        yield finding(
            "warning"
            if lost.reaches(SHARE_WITHOUT_A_REMEDY if is_asked_for(first.reason) else MATERIAL_SHARE)
            or (eager and is_unknown)
            else "note",
            "medium" if lost.extra_calls is None else "high",
            f"{effect}: {first.reason}",
            cause=cause_of(program, first),
            at=place_of(first),
            cost=lost.cost,
            details=[
                *_effects(lost),
                f"these run eagerly: {', '.join(eager)}" if eager[1:] else None,
                *dict.fromkeys(detail for event in group for detail in event.details),
            ],
            offers=[
                Remedy("source", next((text for fits, text in _REMEDIES if fits(first.reason)), _MOVE_OUT))
            ],
            data={
                "reason": first.reason,
                "eager_functions": eager,
                "extra_calls": lost.extra_calls,
                "eager_ops": lost.eager_ops,
                "unfused_bytes": lost.unfused_bytes,
            },
        )


def _effects(lost: Slowdown) -> Iterator[str]:
    if lost.extra_calls is None:
        yield "how often a step passes it is not known"
    elif not (lost.extra_calls or lost.eager_ops):
        yield "no compiled code and no eager operator follows from it in a steady step"
    if lost.extra_calls:
        yield f"a step makes {plural(lost.extra_calls, 'more call')} of graphs, each with its launches"
    if lost.eager_ops:
        yield f"a step launches {plural(lost.eager_ops, 'operator')} one by one, with no fusion"
    if lost.unfused_bytes:
        yield f"{format_bytes(lost.unfused_bytes)} are written before the break and read back after it"
