"""Why a figure of a diff is unknown. Each answer maps the figure's field to a reason."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.resources import running
from kernlint.analysis.step.step import Step
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Call, Launch
from kernlint.model.kernel import Kernel
from kernlint.text import short_name

_NO_CARD = "the dump names no card that kernlint knows; give one with --gpu"
_NOT_WATCHED = "the capture did not see all of a step"


def of_kernel(analysis: GraphAnalysis, kernel: Kernel) -> dict[str, str]:
    reasons = dict(_of_launches(analysis, kernel))
    likely = running(analysis.configs(kernel))
    if kernel.load_count is None:
        reasons["loads"] = _unread(kernel)
    if likely is None or likely.registers is None:
        reasons["registers"] = _unread(kernel) if analysis.card else _NO_CARD
    if analysis.profile and any(time.measured_us is None for time in analysis.kernel_times(kernel)):
        reasons["time_us"] = f"the trace holds no launch that matches {short_name(kernel.name)}"
    return reasons


def of_step(step: Step) -> dict[str, str]:
    """The first reason for each figure."""
    reasons = [pair for a in step.analyses if step.calls(a.graph.id) for pair in _of_graph(a)]
    reasons += (pair for _, work in step.all_work() if not work.analysis for pair in _outside_graphs(work))
    if not step.has_known_card:
        reasons.append(("predicted_us", _NO_CARD))
    if step.peak_is_lower_bound:
        reasons.append(("peak_bytes", _of_peak(step.unsized) if step.unsized else _NOT_WATCHED))
    return dict(reversed(reasons))


def _of_graph(analysis: GraphAnalysis) -> Iterator[tuple[str, str]]:
    graph = analysis.graph
    for kernel in graph.kernels:
        yield from _of_launches(analysis, kernel)
    for index, time in analysis.times.items():
        if time.bytes_moved is None:
            action = graph.actions[index]
            name = action.target if isinstance(action, Call) else action.location
            yield "bytes_moved", _unsized(analysis, _buffers(action)) or f"{name} is not understood"
    if not analysis.rates.known:
        yield "predicted_us", _NO_CARD
    for index in analysis.untimed if graph.has_wrapper else ():
        action = graph.actions[index]
        yield "predicted_us", _unsized(analysis, _buffers(action)) or f"{action.location} has no estimate"


def _outside_graphs(work: StepWork) -> Iterator[tuple[str, str]]:
    reason = f"an eager {work.call.target} has unknown sizes" if work.call else "a graph could not be read"
    if work.bytes_moved is None:
        yield "bytes_moved", reason
    if not all(time.is_known for time in work.times):
        yield "predicted_us", reason


def _of_peak(analysis: GraphAnalysis) -> str:
    if analysis.memory is None:
        return f"{analysis.graph.id} came without its wrapper"
    unread = f"part of the wrapper of {analysis.graph.id} could not be read"
    return _unsized(analysis, analysis.memory.unsized) or unread


def _of_launches(analysis: GraphAnalysis, kernel: Kernel) -> Iterator[tuple[str, str]]:
    times = analysis.kernel_times(kernel)
    buffers = [buffer for launch in analysis.launches_of(kernel).values() for buffer in _buffers(launch)]
    if any(time.bytes_moved is None for time in times):
        yield "bytes_moved", _unsized(analysis, buffers) or _unread(kernel)
    if not analysis.rates.known:
        yield "predicted_us", _NO_CARD
    elif any(time.predicted_us is None for time in times):
        yield "predicted_us", _unsized(analysis, buffers) or _unread(kernel)


def _buffers(action: object) -> list[int]:
    if isinstance(action, Launch):
        return [tensor.buffer for tensor in action.tensors.values()]
    return [tensor.buffer for tensor in (*action.reads, *action.writes)] if isinstance(action, Call) else []


def _unsized(analysis: GraphAnalysis, ids: Iterable[int]) -> str | None:
    buffers = (analysis.graph.buffers[each] for each in ids)
    first = next((buffer for buffer in buffers if buffer.bytes is None), None)
    return f"the dump does not give the size of {first.name} ({first.location})" if first else None


def _unread(kernel: Kernel) -> str:
    reason = kernel.opaque or f"kernlint has no estimate for this {kernel.kind} kernel"
    return f"{short_name(kernel.name)}: {reason}"
