"""Whether the host can issue a graph's launches as fast as the GPU runs them."""

from collections.abc import Collection

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.patterns.flow import Work
from kernlint.analysis.program import ProgramAnalysis
from kernlint.inductor.features import GRAPH_PARTITIONS

_CLEAR_MARGIN = 2  # hosts differ by about this much


def host_us(analysis: GraphAnalysis, launch_us: float | None) -> float:
    """For one call, by the cost model unless the user has given the time of a launch."""
    return analysis.host_us if launch_us is None else len(analysis.times) * launch_us


def is_launch_bound(program: ProgramAnalysis, analysis: GraphAnalysis, launch_us: float | None) -> bool:
    """The host runs ahead during long kernels, so it is the graph's whole step that counts."""
    if analysis.calls:
        step = [other for other in program.analyses if other.calls is not None]
    else:
        step = (
            [program[graph] for graph in analysis.step_memory.graphs] if analysis.step_memory else [analysis]
        )
    weights = [(other, program.step.calls(other.graph.id)) for other in step]
    host = sum(host_us(other, launch_us) * weight for other, weight in weights)
    return host >= _CLEAR_MARGIN * sum(other.time_us * weight for other, weight in weights)


def idle_after(wait: Work, others: Collection[Work]) -> float:
    """How long the GPU idles once a wait has emptied its queue, up to the next wait or the next call."""
    flow, cost = wait.flow, wait.flow.cost
    lag = idle = cost.host_us(wait.action)
    for work in filter(None, map(flow.work.get, range(wait.index + 1, len(flow.graph.actions)))):
        lag += cost.host_us(work.action)
        idle, lag = max(idle, lag), lag - work.us
        if work in others:
            return idle
    return max(idle, lag + cost.constants.host.graph_us)


def doubt(program: ProgramAnalysis, analysis: GraphAnalysis) -> str | None:
    """Why a graph that looks launch-bound may not be, or may not gain from CUDA graphs."""
    graph = analysis.graph
    if graph.example_sizes:
        return "its sizes are dynamic: others may be larger, and CUDA graphs record each size anew"
    if any(time.bytes_moved is None and time.measured_us is None for time in analysis.times.values()):
        return "some steps are of unknown size, and may keep the GPU busy"
    step = program.whole_step
    if (step and step.collectives) or any(work.is_collective for work, _ in analysis.flow.calls):
        return "the step has collectives, and CUDA graphs record again whenever gathered weights move"
    if graph.run is None and not GRAPH_PARTITIONS.surely_in(analysis.release):
        return f"before torch {GRAPH_PARTITIONS} a dump does not show whether CUDA graphs are on already"
    return None
