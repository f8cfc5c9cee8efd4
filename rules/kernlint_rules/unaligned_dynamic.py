"""A dynamic inner dimension keeps a kernel from loading 16 bytes at a time.

## What it does

It finds large accesses whose row length or stride is a symbolic size that Triton is not told is a multiple
of 16, although its example value would allow wide loads.

## Why it is bad

Triton vectorizes only where it can prove alignment. Otherwise each element is loaded alone, and its index
often needs a 64-bit division by the symbolic size.

## Example

```python
torch.compile(lambda a, b, c: torch.cat([a.relu(), b * c], -1), dynamic=True)
```

With 16,384 rows of 6,144 on an H200 this takes 0.359 ms, and 0.108 ms with static sizes.

## Remedies

Leave `dynamic` unset and mark only the dimensions that vary with `torch._dynamo.mark_dynamic`, or pin the
inner one with `torch._dynamo.mark_static`. If the inner dimension really varies, pad it to a few fixed sizes.

## Not reported

Sizes such as `16 * s0`, which Triton knows to be aligned; a dynamic batch over static rows; and sizes that
are really odd, which a static kernel could not vectorize either.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr, Term, evaluate, render, symbols
from kernlint.model.kernel import Access
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint.text import format_bytes
from kernlint_rules._launches import Run, kernel_cause, origin_line, runs, slowdown

NAME = "unaligned-dynamic"
_VECTOR_BYTES = 16
_SMALLEST_BYTES = 4 << 20
# Unvectorized traffic takes this much longer again, by the size of an element. Wider ones lose little.
_SLOWDOWN = {1: 1.5, 2: 1.5, 4: 0.3}


@rule(NAME, yields_to=("copy-kernel", "input-copy", "repeated-kv"))
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, "pointwise", "reduction", "persistent_reduction", "mix_order"):
        if run.launch is None or not run.launch.symbolic:
            continue
        kernel = run.kernel
        unproven = {
            p.name for p in kernel.parameters if p.name in run.launch.symbolic and not p.divisible_by_16
        }
        large = {(a.pointer, a.kind): a for a in kernel.accesses if run.bytes_of(a) >= _SMALLEST_BYTES}
        found = {access: _blocking_sizes(run, access, unproven) for access in large.values()}
        blocked = {access: sizes for access, sizes in found.items() if sizes}
        if not blocked or None in found.values():
            continue
        names = sorted(set().union(*blocked.values()))
        shown = ", ".join(dict.fromkeys(f"{render(run.launch.symbolic[n])} = {run.values[n]}" for n in names))
        extra = sum(run.bytes_of(a) * _SLOWDOWN.get(item_bytes(a.dtype) or 0, 0) for a in blocked)
        yield Finding(
            rule=NAME,
            severity="warning",
            confidence="medium",
            evidence="estimated",
            message=f"a dynamic inner size keeps {format_bytes(sum(map(run.bytes_of, blocked)))} of accesses "
            "from being vectorized",
            cause=kernel_cause(kernel),
            occurrences=(analysis.at(kernel),),
            cost=slowdown(run, analysis.rates.time_for_bytes(extra)),
            details=(
                f"not known to be a multiple of 16: {shown} in the example",
                *origin_line(analysis, kernel),
            ),
            remedies=(
                Remedy(
                    "source",
                    "mark only the dimensions that vary with mark_dynamic, and keep the inner one static",
                ),
                Remedy("source", "if the inner dimension does vary, pad it to a few fixed sizes"),
            ),
            data={"sizes": {name: run.values[name] for name in names}},
        )


def _blocking_sizes(run: Run, access: Access, unproven: set[str]) -> set[str] | None:
    """The symbolic sizes that alone stand between this access and 16-byte vectors. None if it is odd."""
    width = item_bytes(access.dtype) or _VECTOR_BYTES
    inner = next((v for v in access.variables if v.divisor == 1 and run.stride(access, v) == 1), None)
    if inner is None or width not in _SLOWDOWN:
        return set()
    lanes = _VECTOR_BYTES // width
    steps = [inner.extent, *(part for part in _summands(access.index) if part != inner.name)]
    ones = {**dict.fromkeys(symbols(access.index), 1), **run.values}
    if any((evaluate(step, ones) or 0) % lanes for step in steps):
        return None
    unaligned = (step for step in steps if _known_multiple(step, run, unproven) % lanes)
    return {name for step in unaligned for name in symbols(step) & unproven}


def _summands(expr: Expr) -> list[Expr]:
    if isinstance(expr, Term) and expr.op in ("+", "-"):
        return [part for arg in expr.args for part in _summands(arg)]
    return [expr]


def _known_multiple(expr: Expr, run: Run, unproven: set[str]) -> int:
    """What Triton can tell that `expr` is a multiple of."""
    if isinstance(expr, str):
        return 16 if expr in run.values and expr not in unproven else 1
    if not isinstance(expr, Term):
        return abs(int(expr))
    parts = [_known_multiple(arg, run, unproven) for arg in expr.args]
    return math.prod(parts) if expr.op == "*" else math.gcd(*parts) if expr.op in ("+", "-", "neg") else 1
