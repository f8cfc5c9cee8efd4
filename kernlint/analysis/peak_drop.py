"""How far the peak of a step would fall if some buffers of one graph were smaller."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kernlint.analysis.memory import Timeline
from kernlint.analysis.memory.training import StepMemory
from kernlint.model.graph import Reuse

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis


def peak_drop(analysis: GraphAnalysis, sizes: Mapping[int, int]) -> int | None:
    if analysis.memory is None or analysis.memory.peak_bytes is None:
        return None
    sizes = _with_unused_names(analysis, sizes)
    drops = {analysis.graph.id: analysis.memory.peak_bytes - analysis.memory.peak_with(sizes)}
    if analysis.step_memory and analysis.backward and analysis.backward.memory:
        drops |= _drops_while_saved(
            analysis, sizes, analysis.step_memory, analysis.backward, analysis.backward.memory
        )
    return analysis.step_drops(drops)


def _with_unused_names(analysis: GraphAnalysis, sizes: Mapping[int, int]) -> dict[int, int]:
    """Inductor may allocate a buffer under one name, and rename it before any kernel has touched it."""
    graph, dataflow, every = analysis.graph, analysis.dataflow, dict(sizes)
    for action in reversed(graph.actions):
        if isinstance(action, Reuse) and action.buffer in every:
            is_own = graph.buffers[action.previous].origin in ("allocation", "reuse")
            if is_own and not dataflow.writers(action.previous):
                every.setdefault(action.previous, every[action.buffer])
    return every


def _drops_while_saved(
    analysis: GraphAnalysis,
    sizes: Mapping[int, int],
    step: StepMemory,
    backward: GraphAnalysis,
    memory: Timeline,
) -> dict[str, int]:
    """A saved tensor also weighs on the backward graph, and on every graph until then."""
    resized = {at: sizes[made.buffer] for at, made in backward.saved.items() if made.buffer in sizes}
    carried = {life.buffer: life.bytes for life in memory.lifetimes if life.buffer in resized and life.bytes}
    between = step.graphs[step.graphs.index(analysis.graph.id) + 1 : step.graphs.index(backward.graph.id)]
    drops = dict.fromkeys(between, sum(size - resized[at] for at, size in carried.items()))
    drops[backward.graph.id] = memory.at_least - memory.peak_with({at: resized[at] for at in carried})
    return drops
