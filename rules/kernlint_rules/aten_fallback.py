"""An operation that Inductor cannot generate runs in ATen, between fused kernels.

## What it does

It finds ATen calls in a wrapper that are not library work by nature. Elementwise arithmetic on complex
numbers has a known rewrite. For any other op none is known, so it is costed at the buffers around it, and
warns from 5% of the step.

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
buffers anyway. So is an op that may have been left to ATen on purpose, as `aten=` does. A call with no
generated kernel beside it has nothing to fuse with, and is left out.
"""

import re
from collections.abc import Iterator

from kernlint.analysis.patterns.calls import is_aten, is_sized_by_data, norm_kind
from kernlint.analysis.patterns.flow import Value, Work
from kernlint.model.graph import Call
from kernlint.remedy.proposals.kernel import may_be_faster_in_aten
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape, plural

_COMPLEX = "complex arithmetic"
# Parts of the names of ops for which a library's kernel is the right one.
_LIBRARY_WORK = (
    r"mm(_|$)|matmul|linear$|attention|conv(olution|\d|_)|pool|sort|topk|kthvalue|median|mode$|scatter|index_|"
    r"_embedding_bag|rnn|lstm|gru|cudnn|miopen|mkldnn|fft|linalg|cholesky|triangular|lu_|qr|dist_|ctc|hist|"
    r"rand|normal|uniform|bernoulli|exponential|multinomial|poisson|dropout|rng|segment_reduce|grid_sampler|"
    r"assert|resize|set_|_local_scalar|record_stream|_fused_(adam|sgd|adagrad)|_efficientzerotensor"
)
_ELEMENTWISE = frozenset(
    "mul div add sub neg abs angle exp conj_physical _conj_physical reciprocal pow sqrt clone".split()
)


@rule(
    "aten-fallback",
    replaces="call",
    options={"min-mib": Option(1, "Leave out calls that move less than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    calls = analysis.flow.calls
    fallbacks = (work for work, call in calls if _is_fallback(call))
    needs_complex = any(is_aten(call) and re.search("fft|linalg", call.target) for _, call in calls)
    for cause, group in by_cause(fallbacks, _cause).items():
        group.sort(key=lambda work: -work.size)
        if group[0].size >= options["min-mib"] * 2**20 and group[0].reads and any(map(_could_fuse, group)):
            yield _finding(cause, group, needs_complex)


def _cause(work: Work) -> str:
    return _COMPLEX if _is_complex_arithmetic(work) else work.name


def _finding(cause: str, group: list[Work], needs_complex: bool) -> Finding:
    first, between = group[0], {work: _staged(work, group) for work in group}
    values = {value for each in between.values() for value in each}
    largest = max(first.reads, key=lambda tensor: tensor.bytes or 0)
    # A call that has nothing to fuse with would be one kernel either way.
    lost, has_rewrite = (
        sum(work.us for work in group if between[work]),
        cause == _COMPLEX and not needs_complex,
    )
    if cause == _COMPLEX:
        is_needed = needs_complex
        message = f"complex arithmetic ({first.name}) runs in ATen, unfused"
        remedy = "compute on the real and imaginary parts, as in (a*c - b*s, a*s + b*c)"
    else:
        is_needed = may_be_faster_in_aten(first.name.removeprefix("aten."))
        lost = min(lost, first.flow.cost.pass_over(2 * sum(value.size for value in values)))
        message = f"{first.name} runs in ATen, unfused"
        remedy = "if it can be written with ops that Inductor generates, do so, and time both"
    return finding(
        "warning" if first.flow[largest].on_gpu and not is_needed else "note",
        "high" if has_rewrite else "medium",
        message,
        cause=cause,
        at=(work.at(each[0] if each else None) for work, each in between.items()),
        cost=Cost(lost, first.flow.drop_without(values)),
        details=(
            f"it reads {format_shape(largest.shape)} {largest.dtype or 'values'}, "
            f"and moves {format_bytes(first.size)}",
            f"{plural(len(values), 'buffer')} could go if it were fused",
        ),
        offers=[Remedy("source", remedy)],
        tentative=not has_rewrite,
        data={"ops": sorted({work.name for work in group}), "calls": len(group)},
    )


def _is_fallback(call: Call) -> bool:
    """Whether ATen does work that a generated kernel could. Norms are told apart by `norm_kind`."""
    return is_aten(call) and not (
        re.search(_LIBRARY_WORK, call.target) or norm_kind(call) or is_sized_by_data(call)
    )


def _is_complex_arithmetic(work: Work) -> bool:
    name = work.name.partition(".")[2]
    has_complex = any((tensor.dtype or "").startswith("complex") for tensor in (*work.reads, *work.writes))
    return name in ("polar", "complex") or (name in _ELEMENTWISE and has_complex)


def _could_fuse(work: Work) -> bool:
    """Whether a generated kernel, or more complex arithmetic, makes its operands or takes its results."""
    return any(
        other.is_generated or (other is not work and _is_complex_arithmetic(other))
        for other in work.neighbours
    )


def _staged(work: Work, group: list[Work]) -> list[Value]:
    """Its values that exist only to go between the calls of its group and generated kernels."""
    return [
        value
        for value in (*work.inputs, *work.outputs)
        if value.is_temporary
        and all(user in group or user.is_generated for user in (*value.writers, *value.readers))
    ]
