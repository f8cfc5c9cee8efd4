"""The cost model of one graph: what its launches and calls take, and what others would."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from kernlint.analysis.arithmetic import (
    ALIGNED_BYTES,
    AttentionShape,
    ConvolutionShape,
    MatmulShape,
    call_kind,
    call_shape,
    template_shape,
)
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.demand import Demand, demand_of, streaming_demand
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.cost.index_tables import slopes_read
from kernlint.analysis.cost.launch_time import combined, limits
from kernlint.analysis.cost.library_time import (
    SMALLEST_OPERATOR_US,
    collective_us,
    other_us,
    shaped_us,
    transfer_us,
)
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.analysis.cost.reasons import explain, limiting
from kernlint.analysis.cost.work import KernelWork, work_of
from kernlint.analysis.figures import contenders, figures_for
from kernlint.analysis.traffic import launch_key
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.config import ConfigFigures
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Launch
from kernlint.model.kernel import Kernel
from kernlint.text import format_bytes

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis

Edit = Callable[[KernelWork], KernelWork]
# Compiling a kernel can change what a report says of it from this share of its graph's time.
_WORTH_COMPILING = 0.02
_LAUNCHES_OF_A_SHORT_KERNEL = 5


class CostModel:
    """All times are microseconds of the GPU, but for `host_us`. Nothing here is taken from a trace."""

    def __init__(self, analysis: GraphAnalysis, constants: CostConstants = FITTED) -> None:
        self._analysis = analysis
        self.constants = constants
        self.machine = Machine.of(analysis.rates.card)
        run = analysis.graph.run
        self._tf32 = bool(run and run.matmul_precision in ("high", "medium"))  # torch's default is off
        self._work: dict[object, KernelWork | None] = {}
        self._predictions: dict[object, Prediction | None] = {}

    def work(self, kernel: Kernel, launch: Launch | None) -> KernelWork | None:
        if (key := launch_key(kernel, launch)) not in self._work:
            self._work[key] = work_of(kernel, launch, slopes_read(self._analysis, kernel, launch))
        return self._work[key]

    def kernel(
        self,
        kernel: Kernel,
        launch: Launch | None,
        figures: ConfigFigures | None = None,
        without: Limit | None = None,
        edit: Edit | None = None,
    ) -> Prediction | None:
        """One launch, under `figures` or else the fastest of the configs that Inductor times.

        `without` takes one limit away, and `edit` changes what the kernel does.
        """
        if figures or without or edit:
            return self._predict(kernel, launch, figures, without, edit)
        if (key := launch_key(kernel, launch)) not in self._predictions:
            self._predictions[key] = self._predict(kernel, launch, None, None, None)
        return self._predictions[key]

    def demands(
        self,
        kernel: Kernel,
        launch: Launch | None,
        figures: ConfigFigures | None = None,
        edit: Edit | None = None,
    ) -> list[tuple[ConfigFigures | None, Demand]]:
        """What a launch asks of the GPU under each config that may run. Empty where its bytes are unknown."""
        traffic = self._analysis.traffic(kernel, launch)
        if traffic is None or kernel.kind == "cpp" or (kernel.device and kernel.device.type == "cpu"):
            return []
        work = self.work(kernel, launch)
        if work and edit:
            work = edit(work)
        every = (figures,) if figures else self._contenders(kernel) if work and work.streams else ()
        if not (work and work.streams and every):
            return [(None, streaming_demand(work, traffic.total, self.machine))]
        return [(each, demand_of(work, each, self.machine, traffic.total)) for each in every]

    def _contenders(self, kernel: Kernel) -> tuple[ConfigFigures, ...]:
        """With no known card, a reference card stands in, so that launches can be ranked."""
        analysis, card = self._analysis, self.machine.card
        if analysis.card:
            every = contenders(analysis.untraced_configs(kernel))
            return tuple(figures for figures in every if figures.chosen or not figures.conditional) or every
        return contenders(
            [figures_for(kernel, c, card) for c in candidate_configs(kernel, analysis.release, card)]
        )

    def _predict(
        self,
        kernel: Kernel,
        launch: Launch | None,
        figures: ConfigFigures | None,
        without: Limit | None,
        edit: Edit | None,
    ) -> Prediction | None:
        c = self.constants.kernels
        options = [
            (*found, limits(found[1], self.machine, c, without))
            for found in self.demands(kernel, launch, figures, edit)
        ]
        if not options:
            return None
        figures, demand, parts = min(options, key=lambda option: combined(option[2], c))
        if kernel.kind == "template" and launch and (shape := template_shape(kernel, launch)):
            return self._shaped(shape, demand.needed_bytes)
        us = combined(parts, c)
        limit = (
            "launch"
            if us < _LAUNCHES_OF_A_SHORT_KERNEL * c.launch_us
            else limiting(parts, demand, figures, self.machine)
        )
        reason, lines = explain(limit, self.work(kernel, launch), demand, figures, self.machine)
        is_compiled = figures is not None and figures.evidence != "estimated"
        return Prediction(us, limit, reason, lines, parts, "compiled" if is_compiled else "estimated")

    def worth_compiling(self, kernel: Kernel) -> bool:
        """Whether its real instructions and spills could change what a report says."""
        waste = sum(time.waste_us or 0 for time in self._analysis.kernel_times(kernel))
        return waste >= _WORTH_COMPILING * self._analysis.time_us > 0

    def call(self, call: Call) -> Prediction | None:
        """A library call, of this graph or of none. None where a size is unknown, or it runs on the host."""
        sizes = [tensor.bytes for tensor in dict.fromkeys((*call.reads, *call.writes))]
        size, name, c = sum(filter(None, sizes)), call.target.rpartition(".")[2], self.constants.library
        if call_kind(call) == "communication" and (None not in sizes or "wait" in name):
            largest = max(filter(None, sizes), default=0)
            return Prediction(
                collective_us(name, largest, self.machine), "bandwidth", f"it sends {format_bytes(largest)}"
            )
        if shape := call_shape(call):
            return self._shaped(shape, size)
        if None in sizes:
            return None
        us = other_us(call, size, self.machine, c)
        return Prediction(
            us, "bandwidth" if us > 2 * SMALLEST_OPERATOR_US else "launch", f"it moves {format_bytes(size)}"
        )

    def transfer(self, size: int) -> Prediction:
        us = SMALLEST_OPERATOR_US + transfer_us(size)
        return Prediction(us, "bandwidth", f"it copies {format_bytes(size)} between the host and the card")

    def _shaped(
        self, shape: MatmulShape | AttentionShape | ConvolutionShape, size: float, tf32: bool | None = None
    ) -> Prediction:
        tf32 = self._tf32 if tf32 is None else tf32
        us, computes = shaped_us(shape, size, tf32, self.machine, self.constants.library)
        if computes:
            return Prediction(us, "arithmetic", f"it does {shape.operations:,} operations in {shape.dtype}")
        return Prediction(us, "bandwidth", f"it moves {format_bytes(size)}")

    def pass_over(self, size: float) -> float:
        """A healthy launch that moves so many bytes."""
        c = self.constants.kernels
        return c.launch_us + size / (self.machine.memory_bytes * c.memory_efficiency)

    def matmul(
        self,
        m: int,
        n: int,
        k: int,
        dtype: str | None,
        batch: int = 1,
        aligned: bool = True,
        tf32: bool | None = None,
    ) -> float:
        width = item_bytes(dtype) or 2
        shape = MatmulShape(
            m, n, k, dtype, batch, ALIGNED_BYTES if aligned else min(math.gcd(n * width, k * width), 8)
        )
        return self._shaped(shape, batch * (m * k + k * n + m * n) * width, tf32).us

    def attention(
        self,
        batch: int,
        heads: int,
        queries: int,
        keys: int,
        head_dim: int,
        dtype: str | None,
        causal: bool = False,
        backward: bool = False,
        masked: bool = False,
    ) -> float:
        """A fused call, by the backend that torch would choose for such heads."""
        backend = "efficient" if head_dim > 256 or (item_bytes(dtype) or 2) > 2 else "cudnn"
        shape = AttentionShape(
            batch * heads, queries, keys, head_dim, dtype, causal, backward, masked, backend=backend
        )
        elements = 2 * shape.rows * (queries + keys) * head_dim * (1 + backward)
        return self._shaped(shape, elements * (item_bytes(dtype) or 2)).us

    def host_us(self, action: Launch | Call) -> float:
        """What the host spends to issue it."""
        c = self.constants.host
        kind = "other" if isinstance(action, Launch) else call_kind(action)
        return c.launch_us if kind == "other" else c.matmul_us if kind == "matmul" else c.call_us
