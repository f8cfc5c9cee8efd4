"""An operation that Inductor cannot generate runs in ATen, between fused kernels.

## What it does

It finds ATen calls in a wrapper that are not library work by nature. Elementwise arithmetic on complex
numbers is a warning, because it has a known rewrite. Any other such call is a note.

## Why it is bad

The call's operands must be stored for it and its result loaded again, so one fused kernel becomes three.
Complex numbers also need fp32 copies of half-precision tensors.

## Example

```python
pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
torch.view_as_real(pairs * phase).flatten(-2).to(x.dtype)
```

This rotary embedding of 16,384 x 32 x 128 values took 338 us and 648 MiB on an H200. With real arithmetic
it took 162 us and 264 MiB.

## Remedies

- Write complex arithmetic on the real and imaginary parts: `(a*c - b*s, a*s + b*c)`.
- Write another op with operations that Inductor generates, if there is such a form, and time both.

## Not reported

Matmul, attention, convolution, pooling, sorting, scatters, FFTs, linear algebra, random numbers, views,
collectives and custom ops. Norms belong to `unfused-norm`, and ops whose size depends on data to
`host-sync`. Complex arithmetic in a graph with an FFT is at most a note, since the FFT needs complex
buffers anyway. A call with no generated kernel beside it has nothing to fuse with, and is left out.
"""

import re
from collections.abc import Iterator

from kernlint.analysis.patterns.calls import could_fuse, is_aten, is_complex_arithmetic, is_fallback, staged
from kernlint.analysis.patterns.flow import Work
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural

_COMPLEX = "complex arithmetic"


@rule(
    "aten-fallback",
    replaces="call",
    options={"min-mib": Option(1, "Leave out calls that move less than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    calls = analysis.flow.calls
    fallbacks = (work for work, call in calls if is_fallback(call))
    needs_complex = any(is_aten(call) and re.search("fft|linalg", call.target) for _, call in calls)
    for cause, group in by_cause(fallbacks, _cause).items():
        group.sort(key=lambda work: -work.size)
        if group[0].size >= options["min-mib"] * 2**20 and group[0].reads and any(map(could_fuse, group)):
            yield _finding(cause, group, cause == _COMPLEX and not needs_complex)


def _cause(work: Work) -> str:
    return _COMPLEX if is_complex_arithmetic(work) else work.name


def _finding(cause: str, group: list[Work], has_rewrite: bool) -> Finding:
    first, between = group[0], {work: staged(work, group) for work in group}
    values = {value for each in between.values() for value in each}
    largest = max(first.reads, key=lambda tensor: tensor.bytes or 0)
    if cause == _COMPLEX:
        message = f"complex arithmetic ({first.name}) runs in ATen, unfused"
        remedy = "compute on the real and imaginary parts, as in (a*c - b*s, a*s + b*c)"
    else:
        message = f"{first.name} runs in ATen, unfused"
        remedy = "if it can be written with ops that Inductor generates, do so, and time both"
    return finding(
        "warning" if has_rewrite and first.flow[largest].on_gpu else "note",
        "high" if has_rewrite else "medium",
        message,
        cause=cause,
        at=(work.at(each[0] if each else None) for work, each in between.items()),
        # A call that has nothing to fuse with would be one kernel either way.
        cost=Cost(sum(work.us for work in group if between[work]), first.flow.drop_without(values)),
        details=(
            f"it reads {format_shape(largest.shape)} {largest.dtype or 'values'}, "
            f"and moves {format_bytes(first.size)}",
            f"{plural(len(values), 'buffer')} could go if it were fused",
        ),
        offers=[Remedy("source", remedy)],
        data={"ops": sorted({work.name for work in group}), "calls": len(group)},
    )
