"""All the graphs of the input together: what follows from one graph into the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.pairs import find_pairs
from kernlint.analysis.memory.training import step_memories
from kernlint.analysis.resources import Known
from kernlint.analysis.step.drops import drop_in_graphs
from kernlint.analysis.step.gains import Gain, gains
from kernlint.analysis.step.step import Step, phases_of
from kernlint.analysis.step.whole import WholeStep, whole_step
from kernlint.analysis.trace.join import join_trace
from kernlint.model.device import Card
from kernlint.model.graph import Graph
from kernlint.model.process import CompilerEvent, ProcessFacts
from kernlint.model.step_summary import StepSummary
from kernlint.model.trace import Trace


class ProgramAnalysis:
    def __init__(
        self,
        graphs: Sequence[Graph],
        cards: Mapping[str, Card | None],
        trace: Trace | None = None,
        resources: Mapping[int, Known] | None = None,
        processes: Sequence[ProcessFacts] = (),
        constants: CostConstants = FITTED,
        earlier_step: StepSummary | None = None,
    ) -> None:
        """`cards` is by graph id, and `resources` by compute capability."""
        self.earlier_step = earlier_step  # of a baseline, or of the old side of a diff
        self.processes = tuple(processes)
        self.pairs = find_pairs(graphs)
        self.profile = join_trace(trace, graphs, cards, self.pairs) if trace else None
        saved = {pair.backward.id: pair.saved for pair in self.pairs if pair.backward}
        self.analyses = tuple(
            GraphAnalysis(
                graph,
                card := cards[graph.id],
                resources.get(card.cc) if resources and card else None,
                self.profile.graphs[graph.id] if self.profile else None,
                saved.get(graph.id),
                constants,
            )
            for graph in graphs
        )
        self._by_id = {analysis.graph.id: analysis for analysis in self.analyses}
        for pair in self.pairs:
            if pair.backward:
                forward, backward = self[pair.forward.id], self[pair.backward.id]
                forward.backward, backward.forward = backward, forward
        self.steps = step_memories(self.pairs, {a.graph.id: a.memory for a in self.analyses if a.memory})
        for step in self.steps:
            for graph_id in step.graphs:
                self[graph_id].step_memory = step
        for analysis in (analysis for analysis in self.analyses if analysis.graph.run):
            analysis.drop_in_run = self._drop_in_run
        for event in self.compiler_events:
            for analysis in self.graphs_of(event) if event.kind == "cudagraph-skip" else ():
                analysis.cuda_graphs_skipped = True

    def __getitem__(self, graph_id: str) -> GraphAnalysis:
        return self._by_id[graph_id]

    @property
    def compiler_events(self) -> list[CompilerEvent]:
        return [event for process in self.processes for event in process.compiler_events]

    def graphs_of(self, event: CompilerEvent) -> list[GraphAnalysis]:
        """Those of its compile. A warning at run time names none, and may be about any graph of its log."""
        logged = [a for a in self.analyses if a.graph.location.path == event.location.path]
        graphs = logged or [analysis for analysis in self.analyses if analysis.graph.run]
        return [analysis for analysis in graphs if event.compile_id in (None, analysis.graph.compile_id)]

    @cached_property
    def step(self) -> Step:
        """Every total of a step comes from here."""
        whole = whole_step(self.processes, self.analyses, self.profile)
        return whole or Step(phases_of(self.analyses, self.profile), self.analyses, self.profile)

    @property
    def whole_step(self) -> WholeStep | None:
        """`step`, if a capture watched it."""
        return self.step if isinstance(self.step, WholeStep) else None

    def _drop_in_run(self, analysis: GraphAnalysis, drops: Mapping[str, int], saved: int) -> int | None:
        return drop_in_graphs(self.whole_step, analysis, drops, saved) if self.whole_step else None

    def step_of(self, graph_id: str | None) -> Step:
        """Graphs of separate files, as in a cache folder, need not run together unless a run saw them."""
        if not graph_id or (own := self[graph_id]).calls is not None or (own.graph.run and self.whole_step):
            return self.step
        paired, path = own.step_memory.graphs if own.step_memory else (), own.graph.location.path
        together = [a for a in self.analyses if a.graph.location.path == path or a.graph.id in paired]
        is_all = len(together) == len(self.analyses)
        return self.step if is_all else Step(phases_of(together, self.profile), together)

    @cached_property
    def gains(self) -> tuple[Gain, ...]:
        """The generated kernels that run above their roofline times, those with most to gain first."""
        return tuple(sorted(gains(self.step), key=lambda gain: -gain.waste_us))
