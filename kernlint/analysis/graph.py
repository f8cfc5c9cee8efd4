"""Everything that can be worked out about one graph, computed when first asked for. Rules start here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property

from kernlint.analysis import origins
from kernlint.analysis.arithmetic import runs_on_device
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.cost.graph_costs import GraphCosts
from kernlint.analysis.cost.index_tables import index_tables
from kernlint.analysis.dataflow import Dataflow
from kernlint.analysis.memory.lifetimes import Saved, Timeline, timeline
from kernlint.analysis.memory.training import StepMemory
from kernlint.analysis.patterns.flow import Flow
from kernlint.analysis.resources import Known, config_resources, spilling
from kernlint.analysis.timing import ActionTime, Rates
from kernlint.analysis.trace.join import GraphProfile
from kernlint.analysis.trace.launches import fits_shape
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.settings import CUDA_GRAPHS, stated
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Buffer, Call, Graph, Launch
from kernlint.model.kernel import Kernel
from kernlint.model.run import BufferName, ChosenConfig
from kernlint.model.source import Location
from kernlint.model.trace import GpuEvent

_UNEXPLAINED = 1.5  # times a prediction. How much a kernel spills is what its text shows least


class GraphAnalysis:
    """Actions are named by their index in `graph.actions`."""

    def __init__(
        self,
        graph: Graph,
        card: Card | None,
        resources: Known | None = None,
        profile: GraphProfile | None = None,
        saved: Mapping[int, Saved] | None = None,
        constants: CostConstants = FITTED,
    ) -> None:
        self.graph = graph
        self.release = graph.release
        self.card = card  # None unless it is an NVIDIA card that the dump or the user names
        self.rates = Rates.of(card)
        self.resources = resources or {}  # compiled, by kernel digest and config
        self.profile = profile
        self.step_memory: StepMemory | None = None  # the training step that it is part of
        # Of a captured graph: `step_drops` against the whole run's peak, where that was watched.
        self.drop_in_run: Callable[[GraphAnalysis, Mapping[str, int], int], int | None] | None = None
        self.backward: GraphAnalysis | None = None  # of a forward graph
        self.forward: GraphAnalysis | None = None  # of a backward graph
        self.saved = saved or {}  # of a backward graph: what its forward graph made
        self.cuda_graphs_skipped = False  # torch said so
        self._configs: dict[str, tuple[ConfigResources, ...]] = {}
        self._constants = constants

    def at_sizes(self, graph: Graph) -> GraphAnalysis:
        """`graph` is this one, read at other sizes."""
        other = GraphAnalysis(graph, self.card, self.resources, None, self.saved, self._constants)
        other.forward, other.backward = self.forward, self.backward
        return other

    @cached_property
    def dataflow(self) -> Dataflow:
        return Dataflow(self.graph)

    @cached_property
    def flow(self) -> Flow:
        """The graph as work and values, for rules to walk."""
        return Flow(self)

    @cached_property
    def memory(self) -> Timeline | None:
        return timeline(self.graph, self.saved) if self.graph.has_wrapper else None

    @cached_property
    def _launches(self) -> Mapping[str, Mapping[int, Launch]]:
        launches: dict[str, dict[int, Launch]] = {}
        for index, action in enumerate(self.graph.actions):
            if isinstance(action, Launch):
                launches.setdefault(action.kernel, {})[index] = action
        return launches

    def launches_of(self, kernel: Kernel) -> Mapping[int, Launch]:
        return self._launches.get(kernel.name, {})

    def kernel_at(self, index: int) -> Kernel | None:
        """The kernel that an action launches."""
        action = self.graph.actions[index]
        return self.graph.kernel(action.kernel) if isinstance(action, Launch) else None

    def configs(self, kernel: Kernel) -> tuple[ConfigResources, ...]:
        """The configs that Inductor will choose among, with the best known resources of each."""
        if kernel.name not in self._configs:
            chosen = self._chosen_in_trace(kernel)
            self._configs[kernel.name] = (
                config_resources(kernel, self.release, self.card, self.resources, chosen)
                if chosen
                else self.cost.configs(kernel)
            )
        return self._configs[kernel.name]

    def _chosen_in_trace(self, kernel: Kernel) -> ChosenConfig | None:
        """A capture's own record goes before a trace."""
        event = self.traced(kernel)
        if event is None or (self.graph.run and kernel.name in self.graph.run.chosen):
            return None
        launch = next(reversed(list(self.launches_of(kernel).values())), None)
        candidates = candidate_configs(kernel, self.release, self.card)
        fitting = [config for config in candidates if fits_shape(event, kernel, launch, config)]
        return ChosenConfig(fitting[0], event.resources) if len(fitting) == 1 else None

    def _keys(self, kernel: Kernel) -> list[int]:
        """Of its launches in a profile. A kernel that came without its wrapper has one key, below 0."""
        return (
            list(self.launches_of(kernel)) if self.graph.has_wrapper else [~self.graph.kernels.index(kernel)]
        )

    def traced(self, kernel: Kernel) -> GpuEvent | None:
        """Its last run in the trace, by when autotuning is over."""
        if self.profile is None or not (keys := self._keys(kernel)):
            return None
        events = self.profile.launches.get(keys[-1])
        return events[-1] if events else None

    @cached_property
    def cost(self) -> GraphCosts:
        """What this graph's launches and calls take on its card, and what others would."""
        return GraphCosts(self.graph, self.card, self.resources, self._index_tables, self._constants)

    @cached_property
    def _index_tables(self) -> Mapping[int, float]:
        made = self.forward._index_tables if self.forward else {}
        saved = {at: made[each.buffer] for at, each in self.saved.items() if each.buffer in made}
        return dict(index_tables(self.graph, self.dataflow)) | saved

    @cached_property
    def times(self) -> Mapping[int, ActionTime]:
        """For every action that runs on the device."""
        times = {}
        for index, action in enumerate(self.graph.actions):
            if isinstance(action, Launch):
                times[index] = self._launch_time(self.graph.kernel(action.kernel), action, index)
            elif isinstance(action, Call) and runs_on_device(action):
                times[index] = self._with_trace(self.cost.call_time(action), index)
        return times

    @property
    def library_calls(self) -> dict[int, Call]:
        """Those that run on the device."""
        return {at: call for at in self.times if isinstance(call := self.graph.actions[at], Call)}

    def _with_trace(self, time: ActionTime, key: int) -> ActionTime:
        return replace(time, measured_us=self.profile.time_us(key)) if self.profile else time

    def _launch_time(self, kernel: Kernel | None, launch: Launch | None, key: int) -> ActionTime:
        time = self.cost.launch_time(kernel, launch) if kernel else ActionTime(None, None)
        time = self._with_trace(time, key)
        predicted = time.prediction
        if kernel and predicted and time.us > _UNEXPLAINED * predicted.us and spilling(self.configs(kernel)):
            reason = "it spills its registers to local memory"
            return replace(time, prediction=predicted._replace(limited_by="spills", reason=reason))
        return time

    @cached_property
    def _times_by_key(self) -> Mapping[int, ActionTime]:
        if self.graph.has_wrapper:
            return self.times
        return {~at: self._launch_time(kernel, None, ~at) for at, kernel in enumerate(self.graph.kernels)}

    def kernel_times(self, kernel: Kernel) -> tuple[ActionTime, ...]:
        """One for each launch. A kernel that came without its wrapper counts as launched once."""
        return tuple(self._times_by_key[key] for key in self._keys(kernel))

    @cached_property
    def every_time(self) -> tuple[ActionTime, ...]:
        """Of one call, with or without a wrapper."""
        return tuple(self._times_by_key.values())

    @cached_property
    def time_us(self) -> float:
        """The GPU time of one call: measured for the actions that a trace shows, predicted for the rest."""
        return sum(time.us for time in self.every_time)

    @cached_property
    def predicted_us(self) -> float | None:
        """The GPU time of one call, never from a trace. It leaves out what cannot be predicted."""
        known = [time.prediction.us for time in self.every_time if time.prediction]
        return sum(known) if known or (self.graph.complete and not self.every_time) else None

    @cached_property
    def untimed(self) -> tuple[int, ...]:
        """The actions of unknown time. With any, the graph's time is a lower bound."""
        return tuple(key for key, time in self._times_by_key.items() if not time.is_known)

    @property
    def untimed_names(self) -> list[str]:
        """Of their kernels and operators."""
        if not self.graph.has_wrapper:
            return [self.graph.kernels[~key].name for key in self.untimed]
        actions = [self.graph.actions[key] for key in self.untimed]
        kernels = [each.kernel for each in actions if isinstance(each, Launch)]
        return kernels + [each.target for each in actions if isinstance(each, Call)]

    @property
    def replayed(self) -> bool:
        """Whether it runs as CUDA graphs, torch's or the program's own."""
        run = self.graph.run
        return not self.cuda_graphs_skipped and bool(
            self.graph.partitions
            or (run and (stated(CUDA_GRAPHS, self.graph) or "replay" in (run.step or "")))
        )

    @cached_property
    def host_us(self) -> float:
        """What the host spends on one call."""
        if not self.graph.has_wrapper:
            return 0
        issuing = 0 if self.replayed else self.issuing_us
        return issuing + self.cost.constants.host.graph_us * max(self.graph.partitions, 1)

    @property
    def issuing_us(self) -> float:
        """The part of that which CUDA graphs save."""
        actions = (self.graph.actions[index] for index in self.times)
        return sum(self.cost.host_us(a) for a in actions if isinstance(a, (Launch, Call)))

    @property
    def calls(self) -> float | None:
        """How often it runs: in a step of a capture, or in the whole trace. A dump alone cannot say."""
        if self.profile and (self.profile.calls or self.profile.absent):
            return self.profile.calls
        return self.graph.run.calls_per_step if self.graph.run else None

    @property
    def peak_bytes(self) -> int | None:
        """The peak that matters: its training step's where that is known, else its own."""
        if self.step_memory:
            return self.step_memory.low
        return self.memory.peak_bytes if self.memory else None

    @property
    def least_peak(self) -> int:
        """What is live for certain while it runs, even where some sizes are unknown."""
        own = self.memory.at_least if self.memory else 0
        return max(own, self.step_memory.peaks[self.graph.id]) if self.step_memory else own

    def peak_drop(self, sizes: Mapping[int, int]) -> int | None:
        """How far the peak would fall if these buffers, by id, had these sizes instead."""
        if self.memory is None or self.memory.peak_bytes is None:
            return None
        sizes = self.dataflow.with_unused_names(sizes)
        drops = {self.graph.id: self.memory.peak_bytes - self.memory.peak_with(sizes)}
        saved = 0
        if self.step_memory and (backward := self.backward) and (memory := backward.memory):
            # A saved tensor also weighs on the backward graph, and on every graph until then.
            resized = {at: sizes[made.buffer] for at, made in backward.saved.items() if made.buffer in sizes}
            carried = {
                each.buffer: each.bytes for each in memory.lifetimes if each.buffer in resized and each.bytes
            }
            order = self.step_memory.graphs
            between = order[order.index(self.graph.id) + 1 : order.index(backward.graph.id)]
            saved = sum(size - resized[at] for at, size in carried.items())
            drops |= dict.fromkeys(between, saved)
            drops[backward.graph.id] = memory.at_least - memory.peak_with({at: resized[at] for at in carried})
        return self.step_drops(drops, saved)

    def step_drops(self, drops: Mapping[str, int], saved: int = 0) -> int:
        """What is left of drops in the graphs' own peaks, by id, given the rest of its step.

        `saved` is how many bytes less each call keeps for its backward.
        """
        if self.drop_in_run and (drop := self.drop_in_run(self, drops, saved)) is not None:
            return drop
        if self.step_memory is None:
            return drops[self.graph.id]
        peaks = self.step_memory.peaks
        return self.step_memory.low - max(peak - drops.get(graph, 0) for graph, peak in peaks.items())

    def at(
        self,
        kernel: Kernel | None = None,
        buffer: Buffer | None = None,
        location: Location | None = None,
        op: str | Collection[str] | None = None,
    ) -> Occurrence:
        """A place in this graph: `location`, else the buffer's allocation, else the kernel's definition.

        `op` names the ATen operator whose line of the user's is meant.
        """
        run, line = self.graph.run, None
        if run:
            line = origins.line_for(run, self._wrapper_line(kernel, buffer), kernel, buffer, location, op)
        return Occurrence(
            graph=self.graph.id,
            location=location or (buffer or kernel or self.graph).location,
            kernel=kernel.name if kernel else None,
            buffer=buffer.name if buffer else None,
            user_line=line,
        )

    def _wrapper_line(self, kernel: Kernel | None, buffer: Buffer | None) -> int | None:
        """Where the wrapper runs the kernel on the buffer, or failing that uses either."""
        users = (*self.dataflow.writers(buffer.id), *self.dataflow.readers(buffer.id)) if buffer else ()
        launches = self.launches_of(kernel) if kernel else {}
        index = next((index for index in users if index in launches), next(iter(launches or users), None))
        return None if index is None else self.graph.actions[index].location.line

    def name_of(self, buffer: Buffer) -> BufferName | None:
        """What the user's program calls it. Only a capture knows."""
        return origins.name_of(self.graph, self.dataflow, buffer)
