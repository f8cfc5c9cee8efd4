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

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from kernlint.model.graph import Call, Tensor
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape, plural
from kernlint_rules._calls import calls, is_aten, is_sized_by_data, norm_kind, on_gpu
from kernlint_rules._stores import drop_without, is_generated, is_given

NAME = "aten-fallback"
_COMPLEX = "complex arithmetic"
_NEEDS_COMPLEX = "fft|linalg"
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


@rule(NAME, options={"min-mib": Option(1, "Leave out calls that move less than this many MiB.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    aten = [(step, call) for step, call in calls(analysis.graph) if is_aten(call)]
    groups: dict[str, list[tuple[int, Call]]] = defaultdict(list)
    for step, call in aten:
        if not (re.search(_LIBRARY_WORK, call.target) or norm_kind(call) or is_sized_by_data(call)):
            groups[_COMPLEX if _is_complex_arithmetic(call) else call.target].append((step, call))
    needs_complex = any(re.search(_NEEDS_COMPLEX, call.target) for _, call in aten)
    for cause, found in groups.items():
        found.sort(key=lambda item: -_bytes(item[1]))
        is_large = _bytes(found[0][1]) >= options["min-mib"] * 2**20
        if is_large and found[0][1].reads and any(_has_neighbour(analysis, call) for _, call in found):
            yield _finding(analysis, cause, found, cause == _COMPLEX and not needs_complex)


def _bytes(call: Call) -> int:
    return sum(tensor.bytes or 0 for tensor in (*call.reads, *call.writes))


def _is_complex_arithmetic(call: Call) -> bool:
    name = call.target.partition(".")[2]
    has_complex = any((tensor.dtype or "").startswith("complex") for tensor in (*call.reads, *call.writes))
    return name in ("polar", "complex") or (name in _ELEMENTWISE and has_complex)


def _has_neighbour(analysis: GraphAnalysis, call: Call) -> bool:
    """Whether a generated kernel, or more complex arithmetic, makes its operands or takes its results."""
    flow, steps = analysis.dataflow, analysis.graph.steps
    before = (step for tensor in call.reads for step in flow.writers(tensor.buffer))
    after = (step for tensor in call.writes for step in flow.readers(tensor.buffer))
    return any(
        is_generated(analysis, index)
        or (isinstance(step := steps[index], Call) and step is not call and _is_complex_arithmetic(step))
        for index in (*before, *after)
    )


def _staged(analysis: GraphAnalysis, call: Call, steps: set[int]) -> list[Tensor]:
    """The call's tensors that exist only to carry values between these steps and generated kernels."""
    flow = analysis.dataflow

    def is_staged(buffer: int) -> bool:
        users = (*flow.writers(buffer), *flow.readers(buffer))
        is_temporary = not is_given(analysis, buffer) and buffer not in flow.outputs
        return is_temporary and all(step in steps or is_generated(analysis, step) for step in users)

    return [tensor for tensor in (*call.reads, *call.writes) if is_staged(tensor.buffer)]


def _finding(analysis: GraphAnalysis, cause: str, found: list[tuple[int, Call]], is_curable: bool) -> Finding:
    graph, (_, first) = analysis.graph, found[0]
    steps = {step for step, _ in found}
    staged = {step: _staged(analysis, call, steps) for step, call in found}
    buffers = {tensor.buffer for tensors in staged.values() for tensor in tensors}
    # A call that has nothing to fuse with would be one kernel either way.
    time = sum(analysis.times[step].us for step in steps if staged[step])
    largest = max(first.reads, key=lambda tensor: tensor.bytes or 0)
    if cause == _COMPLEX:
        message = f"complex arithmetic ({first.target}) runs in ATen, unfused"
        remedy = "compute on the real and imaginary parts, as in (a*c - b*s, a*s + b*c)"
    else:
        message = f"{first.target} runs in ATen, unfused"
        remedy = "if it can be written with ops that Inductor generates, do so, and time both"
    return Finding(
        rule=NAME,
        severity="warning" if is_curable and on_gpu(graph, largest) else "note",
        confidence="high" if is_curable else "medium",
        evidence="estimated",
        message=message,
        cause=cause,
        occurrences=tuple(
            analysis.at(None, graph.buffers[staged[step][0].buffer] if staged[step] else None, call.location)
            for step, call in found
        ),
        cost=Cost(time, drop_without(analysis, buffers)),
        details=(
            f"it reads {format_shape(largest.shape)} {largest.dtype or 'values'}, "
            f"and moves {format_bytes(_bytes(first))}",
            f"{plural(len(buffers), 'buffer')} could go if it were fused",
        ),
        remedies=(Remedy("source", remedy),),
        data={"ops": sorted({call.target for _, call in found}), "calls": len(found)},
    )
