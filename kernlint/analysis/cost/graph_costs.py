"""Gives the cost model what it needs of one graph's kernels, and remembers each answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from kernlint.analysis.arithmetic import kernel_kind, template_shape
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.demand import Demand, demands_of
from kernlint.analysis.cost.index_tables import slopes_read
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.analysis.cost.work import KernelWork, work_of
from kernlint.analysis.registers import giving_up
from kernlint.analysis.resources import Known, config_resources, contenders, resources_for
from kernlint.analysis.timing import ActionTime
from kernlint.analysis.traffic import Traffic, launch_key, launch_traffic
from kernlint.inductor.features import STEADY_SPILLS
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.graph import Call, Graph, HostMemory, Launch, Tensor
from kernlint.model.kernel import Kernel
from kernlint.model.run import RunFacts

Edit = Callable[[KernelWork], KernelWork]


class GraphCosts(CostModel):
    def __init__(
        self,
        graph: Graph,
        card: Card | None,
        resources: Known,
        index_tables: Mapping[int, float],
        constants: CostConstants,
    ) -> None:
        run = graph.run or RunFacts()
        super().__init__(card, run.matmul_precision, constants, run.group_sizes)
        self._graph, self._card, self._resources, self._index_tables = graph, card, resources, index_tables
        self._configs: dict[str, tuple[ConfigResources, ...]] = {}
        self._traffic: dict[object, Traffic | None] = {}
        self._work: dict[object, KernelWork | None] = {}
        self._times: dict[object, ActionTime] = {}

    def configs(self, kernel: Kernel) -> tuple[ConfigResources, ...]:
        """Without what a trace adds."""
        if kernel.name not in self._configs:
            graph = self._graph
            chosen = graph.run.chosen.get(kernel.name) if graph.run else None
            self._configs[kernel.name] = config_resources(
                kernel, graph.release, self._card, self._resources, chosen
            )
        return self._configs[kernel.name]

    def traffic(self, kernel: Kernel, launch: Launch | None) -> Traffic | None:
        if (key := launch_key(kernel, launch)) not in self._traffic:
            self._traffic[key] = launch_traffic(kernel, launch)
        return self._traffic[key]

    def work(self, kernel: Kernel, launch: Launch | None) -> KernelWork | None:
        if (key := launch_key(kernel, launch)) not in self._work:
            self._work[key] = work_of(kernel, launch, slopes_read(self._index_tables, kernel, launch))
        return self._work[key]

    def launch_time(self, kernel: Kernel, launch: Launch | None) -> ActionTime:
        if (key := launch_key(kernel, launch)) not in self._times:
            self._times[key] = self._launch_time(kernel, launch)
        return self._times[key]

    def _launch_time(self, kernel: Kernel, launch: Launch | None) -> ActionTime:
        kind, shape = kernel_kind(kernel), template_shape(kernel, launch)
        if (traffic := self.traffic(kernel, launch)) is None:
            return ActionTime(None, None, kind=kind)
        roofline = self.roofline_us(traffic.total, shape if kind == "matmul" else None, tf32=True)
        flops = shape.operations if shape else None
        return ActionTime(
            traffic.total, roofline, None, self.kernel(kernel, launch), kind, flops, self.flops_us(shape)
        )

    def call_time(self, call: Call) -> ActionTime:
        """As `call`, but the graph tells which tensors are on the host."""
        tensors = (*call.reads, *call.writes)
        on_host = {tensor for tensor in tensors if self._graph.buffers[tensor.buffer].device == "cpu"}
        if not on_host:
            return self.call(call)
        if on_host.issuperset(tensors):
            return replace(self.call(call), prediction=None)
        memory: HostMemory = "pinned" if True in call.args[2:] else "pageable"  # as `non_blocking` needs

        def placed(some: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(replace(tensor, host=memory) if tensor in on_host else tensor for tensor in some)

        return self.call(replace(call, reads=placed(call.reads), writes=placed(call.writes)))

    def kernel(
        self,
        kernel: Kernel,
        launch: Launch | None,
        resources: ConfigResources | None = None,
        without: Limit | None = None,
        edit: Edit | None = None,
    ) -> Prediction | None:
        """One launch, under `resources` or else the fastest of the configs that Inductor times.

        `without` takes one limit away, and `edit` changes what the kernel does. Where the compiler may give
        up and spill nearly everything, this is the mean over both outcomes.
        """
        if (size := self._bytes_on_the_card(kernel, launch)) is None:
            return None
        if shape := template_shape(kernel, launch):
            return self.shaped(shape, size)
        work = self.work(kernel, launch)
        work = edit(work) if work and edit else work
        configs = (resources,) if resources else self._contenders(kernel)
        prediction = self.launch(work, size, configs, without)
        if without == "spills" or not configs or STEADY_SPILLS.surely_in(self._graph.release):
            return prediction
        chance, worst = min((giving_up(kernel, each) for each in configs), key=lambda risk: risk[0])
        if not chance:
            return prediction
        lost = chance * max(self.launch(work, size, (worst,), without).us - prediction.us, 0)
        parts = {**prediction.parts, "spills": prediction.parts["spills"] + lost}
        return prediction._replace(us=prediction.us + lost, parts=parts)

    def demands(self, kernel: Kernel, launch: Launch | None) -> list[tuple[ConfigResources | None, Demand]]:
        """What a launch asks of the GPU under each config that may run. Empty where its bytes are unknown."""
        if (size := self._bytes_on_the_card(kernel, launch)) is None:
            return []
        return demands_of(self.work(kernel, launch), size, self._contenders(kernel), self.machine)

    def _bytes_on_the_card(self, kernel: Kernel, launch: Launch | None) -> int | None:
        on_host = kernel.kind == "cpp" or (kernel.device and kernel.device.type == "cpu")
        traffic = None if on_host else self.traffic(kernel, launch)
        return traffic.total if traffic else None

    def _contenders(self, kernel: Kernel) -> tuple[ConfigResources, ...]:
        """With no known card, a reference card stands in, so that launches can be ranked."""
        if self._card:
            every = contenders(self.configs(kernel))
            return (
                tuple(resources for resources in every if resources.chosen or not resources.conditional)
                or every
            )
        card = self.machine.card
        configs = candidate_configs(kernel, self._graph.release, card)
        return contenders([resources_for(kernel, config, card) for config in configs])
