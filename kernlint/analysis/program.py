"""All the graphs of the input together: what follows from one graph into the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kernlint.analysis.cards import card_for
from kernlint.analysis.cost.split import Gain, StepSplit, gains, step_split
from kernlint.analysis.graph import GraphAnalysis, KnownResources
from kernlint.analysis.memory.pairs import find_pairs
from kernlint.analysis.memory.training import step_memories
from kernlint.analysis.trace.join import Profile, join_trace
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.device import Card
from kernlint.model.graph import Graph
from kernlint.model.process import ProcessFacts
from kernlint.model.trace import Trace

if TYPE_CHECKING:
    from kernlint.analysis.step.whole import WholeStep


class ProgramAnalysis:
    def __init__(
        self,
        graphs: Sequence[Graph],
        cards: Mapping[str, Card | None],
        trace: Trace | None = None,
        resources: Mapping[int, KnownResources] | None = None,
        processes: Sequence[ProcessFacts] = (),
    ) -> None:
        """`cards` is by graph id, and `resources` by compute capability."""
        self.processes = tuple(processes)
        self.profile: Profile | None = None
        self.pairs = find_pairs(graphs)
        if trace:
            traced_on = card_for(None, trace.gpu_name) or next(filter(None, cards.values()), None)
            self.profile = join_trace(
                trace,
                graphs,
                lambda g, k: candidate_configs(k, g.release, cards[g.id]),
                self.pairs,
                traced_on,
            )
        saved = {pair.backward.id: pair.saved for pair in self.pairs if pair.backward}
        self.analyses = tuple(
            GraphAnalysis(
                graph,
                card := cards[graph.id],
                resources.get(card.cc) if resources and card else None,
                self.profile.graphs[graph.id] if self.profile else None,
                saved.get(graph.id),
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
        if self.processes:
            self._mark_skipped_cuda_graphs()

    def _mark_skipped_cuda_graphs(self) -> None:
        from kernlint.analysis.step.compiler_events import event_groups, graphs_of

        for event in (each for group in event_groups(self, "cudagraph-skip") for each in group):
            for analysis in graphs_of(self, event):
                analysis.cuda_graphs_skipped = True

    def __getitem__(self, graph_id: str) -> GraphAnalysis:
        return self._by_id[graph_id]

    def weight(self, graph_id: str) -> float:
        """How often a step calls a graph. Once, unless a capture or a trace says."""
        analysis = self[graph_id]
        if self.profile and analysis.profile and analysis.profile.calls:
            return analysis.profile.calls / (self.profile.steps or 1)
        return 1 if analysis.calls is None else analysis.calls

    @cached_property
    def time_us(self) -> float:
        """The GPU time of a step's graphs, by the best figures at hand."""
        return sum(analysis.time_us * self.weight(analysis.graph.id) for analysis in self.analyses)

    @cached_property
    def predicted_us(self) -> float | None:
        """The same, with no time taken from a trace."""
        known = [
            a.predicted_us * self.weight(a.graph.id) for a in self.analyses if a.predicted_us is not None
        ]
        return sum(known) if known else None

    @cached_property
    def whole_step(self) -> WholeStep | None:
        """The process through one step. Only a capture shows it."""
        if not any(process.steps for process in self.processes):
            return None
        from kernlint.analysis.step.whole import whole_step

        return whole_step(self)

    @cached_property
    def split(self) -> StepSplit:
        return step_split(self)

    @cached_property
    def gains(self) -> tuple[Gain, ...]:
        """The generated kernels that run above their floors, those with most to gain first."""
        return tuple(sorted(gains(self), key=lambda gain: -gain.waste_us))

    @cached_property
    def peak_bytes(self) -> int | None:
        return max(filter(None, (analysis.peak_bytes for analysis in self.analyses)), default=None)
