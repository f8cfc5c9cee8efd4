"""Norms that ATen runs: as calls in a wrapper, and as kernels in a trace."""

import re
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from kernlint.analysis.patterns.calls import norm_kind
from kernlint.analysis.patterns.flow import Work
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.trace.join import Profile

# ATen runs both norms with the same kernels. Each call launches one of the first set.
_ONCE_A_CALL = (
    "vectorized_layer_norm_kernel|LayerNormForwardCUDAKernel|layer_norm_grad_input_kernel|cuComputeGradInput"
)
_WEIGHT_GRADIENT = (
    r"GammaBetaBackward(?:Simple)?CUDAKernel(?:Template|_32x32)?<|cuCompute(?:Part)?GradGammaBeta"
)


class EagerNorms(NamedTuple):
    """Those of a trace that no wrapper calls."""

    calls: int
    total_us: float
    fusable_us: float  # the part that runs next to a generated kernel
    graphs: list[str]  # those kernels' graphs, the costliest first


def passes_saved(norm: Work) -> int:
    """Reads and writes of the activations that fusing with the kernels on each side would spare."""
    source, passes = norm.inputs[0], 0
    if any(work.is_generated for work in source.writers):
        passes += 1 + (len(set(source.consumers)) == 1 and not source.is_output)
    fusable = [work.is_generated for result in norm.outputs[:1] for work in result.readers]
    return passes + (1 + all(fusable) if any(fusable) else 0)


def has_weight_gradient(norm: Work) -> bool:
    return norm.name.endswith("_backward") and len(norm.writes) > 1


def time_saved(norm: Work) -> float | None:
    if (size := norm.reads[0].bytes) is None:
        return None
    needed = 3 if norm.name.endswith("_backward") else 2
    return max(norm.us - norm.flow.cost.pass_over((needed - passes_saved(norm)) * size), 0)


def eager_norms(program: ProgramAnalysis, profile: Profile) -> EagerNorms | None:
    pattern = f"{_ONCE_A_CALL}|{_WEIGHT_GRADIENT}"
    norms = [work for work in profile.other if "at::native" in work.name and re.search(pattern, work.name)]
    count = sum(work.calls for work in norms if re.search(_ONCE_A_CALL, work.name))
    # A graph that the trace cannot count may be behind any number of its kernels.
    in_wrappers = sum(
        profile.graphs[analysis.graph.id].calls or count
        for analysis in program.analyses
        for _, call in analysis.flow.calls
        if norm_kind(call) and call.reads
    )
    if count <= in_wrappers or not program.analyses:
        return None
    beside = _time_beside_graphs(profile, {work.name for work in norms})
    times = {graph: (count - in_wrappers) / count * time for graph, time in beside.items()}
    graphs = sorted(filter(None, times), key=lambda graph: -times[graph]) or [program.analyses[0].graph.id]
    fusable = sum(time for graph, time in times.items() if graph)
    return EagerNorms(int(count - in_wrappers), sum(times.values()), fusable, graphs)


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
