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

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from kernlint.analysis.patterns.calls import norm_kind
from kernlint.analysis.patterns.flow import Work
from kernlint.analysis.trace.join import Profile
from kernlint.model.finding import MATERIAL_SHARE
from kernlint.rule import Cost, Finding, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_shape, format_time, plural

# ATen runs both norms with the same kernels. Each call launches one of the first set.
_ONCE_A_CALL = (
    "vectorized_layer_norm_kernel|LayerNormForwardCUDAKernel|layer_norm_grad_input_kernel|cuComputeGradInput"
)
_WEIGHT_GRADIENT = (
    r"GammaBetaBackward(?:Simple)?CUDAKernel(?:Template|_32x32)?<|cuCompute(?:Part)?GradGammaBeta"
)
_CAVEAT = "The results are no longer bit for bit those of eager mode."
_DECOMPOSE = "let Inductor decompose the op: remove its fallback, or write the norm as tensor operations"
_COMPILE_TOGETHER = "compile the norm together with the code before and after it"
_READS_AGAIN = "ATen reads the activations and their gradient again for the weight's gradient"


@rule("unfused-norm", scope="program")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    calls = (each for analysis in program.analyses for each in analysis.flow.calls)
    called = {work: kind for work, call in calls if (kind := norm_kind(call)) and call.reads}
    yield from (_in_wrapper(work, kind) for work, kind in called.items())
    if program.profile and program.analyses:
        yield from _eager(program, program.profile, called)


def _in_wrapper(norm: Work, kind: str) -> Finding:
    is_backward = norm.name.endswith("_backward")
    activations, passes = norm.reads[0], _passes_saved(norm)
    fused_us = norm.flow.cost.pass_over(((3 if is_backward else 2) - passes) * (activations.bytes or 0))
    fusing = f"fusing it with its neighbours saves {plural(passes, 'pass', 'passes')} over the activations"
    return finding(
        "warning" if norm.inputs[0].on_gpu else "note",
        "high",
        f"{kind}{' backward' * is_backward} runs as an ATen call, which nothing fuses with",
        cause=f"{kind} over {format_shape(activations.shape and activations.shape[-1:])}",
        at=norm.at(),
        cost=Cost(None if activations.bytes is None else max(norm.us - fused_us, 0)),
        details=(
            f"{norm.name} on {format_shape(activations.shape)} {activations.dtype}",
            fusing if passes else None,
            _READS_AGAIN if is_backward and len(norm.writes) > 1 else None,
        ),
        offers=[Remedy("source", _DECOMPOSE, caveat=_CAVEAT)],
        data={"op": norm.name, "shape": activations.shape, "passes_saved": passes},
    )


def _passes_saved(norm: Work) -> int:
    """Reads and writes of the activations that fusing with the kernels on each side would spare."""
    source, passes = norm.inputs[0], 0
    if any(work.is_generated for work in source.writers):
        passes += 1 + (len(set(source.consumers)) == 1 and not source.is_output)
    fusable = [work.is_generated for result in norm.outputs[:1] for work in result.readers]
    return passes + (1 + all(fusable) if any(fusable) else 0)


def _eager(program: ProgramAnalysis, profile: Profile, called: Iterable[Work]) -> Iterator[Finding]:
    """The norms of a trace beyond those that wrappers call."""
    pattern = f"{_ONCE_A_CALL}|{_WEIGHT_GRADIENT}"
    norms = [work for work in profile.other if "at::native" in work.name and re.search(pattern, work.name)]
    count = sum(work.calls for work in norms if re.search(_ONCE_A_CALL, work.name))
    # A graph that the trace cannot count may be behind any number of its kernels.
    calls = count - sum(profile.graphs[work.flow.graph.id].calls or count for work in called)
    if calls <= 0:
        return
    beside = _time_beside_graphs(profile, {work.name for work in norms})
    times = {graph: calls / count * time for graph, time in beside.items()}
    graphs = sorted(filter(None, times), key=lambda graph: -times[graph]) or [program.analyses[0].graph.id]
    total, fusable = sum(times.values()), sum(time for graph, time in times.items() if graph)
    calls_seen = max(profile.graphs[graphs[0]].calls, 1)
    yield finding(
        "warning" if fusable >= MATERIAL_SHARE * profile.total_us > 0 else "note",
        "high" if fusable else "medium",
        "RMSNorm or LayerNorm runs in ATen's kernels, outside the compiled regions",
        cause="outside the compiled regions",
        at=(program[graph].at() for graph in graphs),
        cost=Cost(fusable / calls_seen if fusable else None, evidence="measured"),
        details=(
            f"{plural(calls, 'call')}, forward and backward, take {format_time(total)} "
            f"of the trace's {format_time(profile.total_us)}",
            f"{format_time(fusable)} of that is next to a generated kernel: the most that fusing could save",
        ),
        offers=[Remedy("source", _COMPILE_TOGETHER, caveat=_CAVEAT)],
        data={"calls": calls, "time_us": round(total, 1), "trace_us": round(profile.total_us, 1)},
        evidence="measured",
    )


def _time_beside_graphs(profile: Profile, names: set[str]) -> dict[str, float]:
    """Of the events with these names, by the graph whose kernel ran just before them, or else just after."""
    graph_of = {
        id(event): graph
        for graph, joined in profile.graphs.items()
        for each in joined.launches.values()
        for event in each
    }
    runs = [(is_norm, list(run)) for is_norm, run in groupby(profile.trace.events, lambda e: e.name in names)]
    beside: dict[str, float] = defaultdict(float)
    for position, (is_norm, run) in enumerate(runs):
        if is_norm:
            neighbours = [other[-1] for _, other in runs[max(position - 1, 0) : position]]
            neighbours += [other[0] for _, other in runs[position + 1 : position + 2]]
            graph = next((graph_of[id(event)] for event in neighbours if id(event) in graph_of), "")
            beside[graph] += sum(event.time_us for event in run)
    return beside
