"""Costly arithmetic is repeated for every element that it is broadcast to.

## What it does

It finds functions such as `sin`, `cos`, `exp` and `pow` whose inputs ignore part of the index that the kernel
runs over, where that repetition makes arithmetic the kernel's limit instead of memory.

## Why it is bad

Inductor inlines a small tensor's computation into its consumer. Over a flattened index, each element then
computes it again: a rotary table is recomputed for every head.

## Example

```python
angle = (position[:, None] * frequency)[:, None]
rotate(x, angle.cos(), angle.sin())  # x is 16,384 x 64 heads x 128
```

This takes 0.686 ms on an H200, and 0.161 ms with `cos` and `sin` computed beforehand.

## Remedies

- `kernlint.apply(rewrite=["precompute"])`, for sines, logarithms and the like that need no gradient.
- Or store the function's result, with `kernlint.apply(store=...)`.
- Compute the table outside the compiled region, or keep it in a buffer, and pass it in.

## Not reported

Cheap arithmetic; values that a tile shares, being constant along one of its axes; and kernels that memory
limits all the same.
"""

from collections.abc import Iterator
from functools import partial

from kernlint.analysis.cost.faults import aten_name, repeated_functions, thinned
from kernlint.analysis.launches import launch_groups
from kernlint.model.kernel import PLAIN_KINDS
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, finding, rule

_LEAST_REPEATS = 4
_REWRITTEN = frozenset({"sin", "cos", "tan", "log", "log2", "log1p", "tanh", "erf"})


@rule("broadcast-recompute")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, *PLAIN_KINDS):
        repeats = repeated_functions(group.work, _LEAST_REPEATS) if group.work else {}
        if not repeats:
            continue
        cost = group.saving(edit=partial(thinned, repeats={op.id: count for op, count in repeats.items()}))
        if not group.is_slowed_by(cost):
            continue
        functions, most = sorted({aten_name(op.opcode) for op in repeats}), max(repeats.values())
        named = " and ".join(functions)
        yield finding(
            "warning",
            "medium",
            f"a kernel computes each value of {named} {most:,} times",
            cause=" ".join(functions),
            at=group.at(next(iter(repeats)).line, op=tuple(functions)),
            cost=cost,
            details=["the inputs ignore part of the kernel's index, and arithmetic limits it", group.origin],
            offers=[
                knobs.rewrite("precompute", "compute each value once", analysis.graph)
                if _REWRITTEN.issuperset(functions)
                else None,
                knobs.lowering(
                    f"store the result of {named}, so that each value is computed once", store=functions
                ),
                Remedy("source", "compute that table outside the compiled region, and pass it in"),
            ],
            data={"functions": functions, "repeats": most},
        )
