"""RMSNorm or LayerNorm is left to ATen's kernels.

## What it does

It finds a norm that a wrapper calls as an ATen op. With `--profile`, it also finds ATen's norm kernels
running next to compiled regions, which no dump shows.

## Why it is bad

Nothing fuses with an ATen kernel, so the activations are written and read again on each side of it. Its
backward pass reads them once more for the weight's gradient, in a slow kernel of its own.

## Example

```python
add, silu = torch.compile(torch.add), torch.compile(F.silu)
y = silu(F.rms_norm(add(x, residual), (1024,), weight))
```

Forward and backward over 32,768 rows took 0.35 ms on an H200, and so did one region with the norm as a
fallback. Compiled together they took 0.14 ms.

## Remedies

- Between regions: compile the norm together with the code before and after it.
- In a wrapper: remove what keeps Inductor from decomposing the op, such as a `make_fallback` call, or write
  the norm as plain tensor operations.

The results stay the same from run to run, but are not bit for bit those of eager mode. Ignore this rule if
the fallback is there to match them.

## Not reported

Norms in custom ops and hand-written kernels. A forward norm with no generated kernel beside it gains
little, and is a note unless a trace shows it to be slow.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from kernlint.analysis.trace_join import Profile
from kernlint.model.graph import Call
from kernlint.model.trace import GpuEvent
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, ProgramAnalysis, Remedy, rule
from kernlint.text import format_shape, format_time, plural
from kernlint_rules._calls import calls, norm_kind, on_gpu
from kernlint_rules._stores import is_generated

NAME = "unfused-norm"
# ATen runs both norms with the same kernels. Each call launches one of the first set.
_ONCE_A_CALL = (
    "vectorized_layer_norm_kernel|LayerNormForwardCUDAKernel|layer_norm_grad_input_kernel|cuComputeGradInput"
)
_WEIGHT_GRADIENT = (
    r"GammaBetaBackward(?:Simple)?CUDAKernel(?:Template|_32x32)?<|cuCompute(?:Part)?GradGammaBeta"
)
# From the pair on this page: the weight-gradient kernel against the estimate for its bytes.
_WEIGHT_GRADIENT_SLOWDOWN = 3.3
_MATERIAL_SHARE_OF_TRACE = 0.02
_CAVEAT = "The results are no longer bit for bit those of eager mode."


@rule(NAME, scope="program")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    in_wrappers = 0.0
    for analysis in program.analyses:
        for step, call in calls(analysis.graph):
            if (kind := norm_kind(call)) and call.reads:
                # A graph that the trace cannot count may be behind any number of its kernels.
                in_wrappers += analysis.profile.calls or float("inf") if analysis.profile else 0
                yield _in_wrapper(analysis, step, call, kind)
    if program.profile and (finding := _between_regions(program, program.profile, in_wrappers)):
        yield finding


def _passes_saved(analysis: GraphAnalysis, call: Call) -> int:
    """Reads and writes of the activations that fusing with the kernels on each side would spare."""
    flow, passes = analysis.dataflow, 0
    source = call.reads[0].buffer
    if any(is_generated(analysis, step) for step in flow.writers(source)):
        readers = set(flow.readers(source)) - set(flow.writers(source))
        passes += 1 + (len(readers) == 1 and source not in flow.outputs)
    for result in call.writes[:1]:
        fusable = [is_generated(analysis, step) for step in flow.readers(result.buffer)]
        if any(fusable):
            passes += 1 + all(fusable)
    return passes


def _in_wrapper(analysis: GraphAnalysis, step: int, call: Call, kind: str) -> Finding:
    activations = call.reads[0]
    passes, is_backward = _passes_saved(analysis, call), call.target.endswith("_backward")
    one_pass = analysis.rates.time_for_bytes(activations.bytes or 0)
    saved, time = passes * one_pass, analysis.times[step]
    has_weight_gradient = is_backward and len(call.writes) > 1
    if time.measured_us is not None:
        saved += max(time.measured_us - (3 if is_backward else 2) * one_pass, 0)
    elif has_weight_gradient:
        saved += 2 * one_pass * _WEIGHT_GRADIENT_SLOWDOWN
    details = [f"{call.target} on {format_shape(activations.shape)} {activations.dtype}"]
    if passes:
        details.append(
            f"fusing it with its neighbours saves {plural(passes, 'pass', 'passes')} over the activations"
        )
    if has_weight_gradient:
        details.append("ATen reads the activations and their gradient again for the weight's gradient")
    return Finding(
        rule=NAME,
        severity="warning" if on_gpu(analysis.graph, activations) else "note",
        confidence="high",
        evidence="estimated",
        message=f"{kind}{' backward' * is_backward} runs as an ATen call, which nothing fuses with",
        cause=f"{kind} over {format_shape(activations.shape and activations.shape[-1:])}",
        occurrences=(analysis.at(location=call.location),),
        cost=Cost(None if activations.bytes is None else saved),
        details=tuple(details),
        remedies=(
            Remedy(
                "source",
                "let Inductor decompose the op: remove its fallback, or write the norm as tensor operations",
                caveat=_CAVEAT,
            ),
        ),
        data={"op": call.target, "shape": activations.shape, "passes_saved": passes},
    )


def _beside_graphs(profile: Profile, names: set[str]) -> dict[str, list[GpuEvent]]:
    """The events with these names, by the graph whose kernel ran just before them, or else just after."""
    graph_of = {
        id(event): graph
        for graph, joined in profile.graphs.items()
        for each in joined.launches.values()
        for event in each
    }
    runs = [(is_norm, list(run)) for is_norm, run in groupby(profile.trace.events, lambda e: e.name in names)]
    beside: dict[str, list[GpuEvent]] = defaultdict(list)
    for position, (is_norm, run) in enumerate(runs):
        if is_norm:
            neighbours = [other[-1] for _, other in runs[max(position - 1, 0) : position]]
            neighbours += [other[0] for _, other in runs[position + 1 : position + 2]]
            beside[next((graph_of[id(e)] for e in neighbours if id(e) in graph_of), "")] += run
    return beside


def _between_regions(program: ProgramAnalysis, profile: Profile, in_wrappers: float) -> Finding | None:
    norms = [
        w
        for w in profile.other
        if "at::native" in w.name and re.search(f"{_ONCE_A_CALL}|{_WEIGHT_GRADIENT}", w.name)
    ]
    count = sum(work.calls for work in norms if re.search(_ONCE_A_CALL, work.name))
    if count <= in_wrappers or not program.analyses:
        return None
    outside = (count - in_wrappers) / count
    beside = _beside_graphs(profile, {work.name for work in norms})
    times = {graph: outside * sum(event.time_us for event in events) for graph, events in beside.items()}
    total, fusable = sum(times.values()), sum(time for graph, time in times.items() if graph)
    graphs = sorted(filter(None, times), key=lambda graph: -times[graph]) or [program.analyses[0].graph.id]
    calls_seen = max(profile.graphs[graphs[0]].calls, 1)
    return Finding(
        rule=NAME,
        severity="warning" if fusable >= _MATERIAL_SHARE_OF_TRACE * profile.total_us > 0 else "note",
        confidence="high" if fusable else "medium",
        evidence="measured",
        message="RMSNorm or LayerNorm runs in ATen's kernels, outside the compiled regions",
        cause="outside the compiled regions",
        occurrences=tuple(program[graph].at() for graph in graphs),
        cost=Cost(fusable / calls_seen if fusable else None, evidence="measured"),
        details=(
            f"{plural(int(count - in_wrappers), 'call')}, forward and backward, take {format_time(total)} "
            f"of the trace's {format_time(profile.total_us)}",
            f"{format_time(fusable)} of that is next to a generated kernel: the most that fusing could save",
        ),
        remedies=(
            Remedy("source", "compile the norm together with the code before and after it", caveat=_CAVEAT),
        ),
        data={
            "calls": int(count - in_wrappers),
            "time_us": round(total, 1),
            "trace_us": round(profile.total_us, 1),
        },
    )
