"""The cost model: what work takes on a card. It needs no graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from kernlint.analysis.arithmetic import (
    ALIGNED_BYTES,
    AttentionShape,
    MatmulShape,
    Shape,
    call_kind,
)
from kernlint.analysis.composites import call_parts
from kernlint.analysis.cost.collectives import collective, host_copy, host_side
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.demand import demands_of
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.cost.launch_time import combined, limits
from kernlint.analysis.cost.library_time import operator_us, shaped_us
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.operator_work import OperatorWork, bias_work, operator_work
from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.analysis.cost.reasons import explain, limiting
from kernlint.analysis.cost.work import KernelWork
from kernlint.analysis.timing import ActionTime, Rates
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Launch, total_bytes
from kernlint.model.rewrite_ops import LOSSES, rewrite_op
from kernlint.text import format_bytes

_LAUNCHES_OF_A_SHORT_KERNEL = 5
_CALLS_OF_A_LOSS = 6


class CostModel:
    """All times are microseconds of the GPU, but for `host_us`. Nothing here is taken from a trace."""

    def __init__(
        self,
        card: Card | None,
        matmul_precision: str | None = None,
        constants: CostConstants = FITTED,
        group_sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._group_sizes = group_sizes or {}
        self.constants = constants
        self.rates = Rates.of(card)
        self.machine = Machine.of(self.rates.card)
        self._tf32 = matmul_precision in ("high", "medium")  # torch's default is off
        # A dump does not say whether TF32 is allowed, and a roofline must assume that it is.
        self._may_be_tf32 = matmul_precision != "highest"

    def launch(
        self,
        work: KernelWork | None,
        size: int,
        configs: Sequence[ConfigResources],
        without: Limit | None = None,
    ) -> Prediction:
        """A kernel that must move `size` bytes, under the fastest of `configs`."""
        c, machine = self.constants.kernels, self.machine
        options = (
            (resources, demand, limits(demand, machine, c, without))
            for resources, demand in demands_of(work, size, configs, machine)
        )
        resources, demand, parts = min(options, key=lambda option: combined(option[2], c))
        us = combined(parts, c)
        is_short = us < _LAUNCHES_OF_A_SHORT_KERNEL * c.launch_us
        limit = "launch" if is_short else limiting(parts, demand, resources, machine)
        reason, lines = explain(limit, work, demand, resources, machine)
        is_compiled = resources is not None and resources.evidence != "estimated"
        return Prediction(us, limit, reason, lines, parts, "compiled" if is_compiled else "estimated")

    def call(self, call: Call) -> ActionTime:
        """A library call or an eager operator. It has no prediction where its work or a size is unknown."""
        sizes = [tensor.bytes for tensor in dict.fromkeys((*call.reads, *call.writes))]
        known, kind = sum(filter(None, sizes)), call_kind(call)
        size, prediction = None if None in sizes else known, None
        parts = call_parts(call, known)
        if kind == "communication":
            prediction = collective(call, self._group_sizes, self.machine.card)
        elif (on_host := host_side(call)) and size is not None:
            size = known = total_bytes(call.writes)
            prediction = host_copy(call, on_host, self.machine.card)
        elif parts:
            each = [(part.times, self.shaped(part.shape, part.bytes, part.tf32)) for part in parts]
            beside = sum(part.times * part.beside_us for part in parts) + self._kernels_us(bias_work(call))
            longest = max(each, key=lambda entry: entry[0] * entry[1].us)[1]
            prediction = longest._replace(us=beside + sum(count * own.us for count, own in each))
        elif kernels := operator_work(call):
            size = known = kernels[-1].bytes  # what comes before is not needed
            us, families = self._kernels_us(kernels), self.constants.operators
            starting = sum(work.launches * families[work.family].launch_us for work in kernels)
            limit: Limit = "bandwidth" if us > 2 * starting else "launch"
            prediction = Prediction(us, limit, f"it moves {format_bytes(size)}")
        arithmetic = sum(part.times * self.roofline_us(0, part.shape, self._may_be_tf32) for part in parts)
        roofline = max(self.rates.roofline_for_bytes(known), arithmetic)
        flops = sum(part.times * part.shape.operations for part in parts) if parts else None
        flops_us = sum(part.times * self.flops_us(part.shape) for part in parts)
        return ActionTime(size, roofline, None, prediction, kind, flops, flops_us)

    def _kernels_us(self, kernels: Sequence[OperatorWork]) -> float:
        return sum(operator_us(work, self.machine, self.constants.operators[work.family]) for work in kernels)

    def flops_us(self, shape: Shape | None) -> float:
        """Fused attention and cuDNN run fp32 on tensor cores, whatever the precision of matmuls."""
        tf32 = self._may_be_tf32 or not isinstance(shape, MatmulShape)
        return shape.operations / self.machine.matmul_peak(shape.dtype, tf32) if shape else 0

    def roofline_us(self, size: int, shape: Shape | None, tf32: bool) -> float:
        """At the card's peak rates."""
        arithmetic = shape.operations / self.machine.matmul_peak(shape.dtype, tf32) if shape else 0
        return max(self.rates.roofline_for_bytes(size), arithmetic)

    def shaped(self, shape: Shape, size: float, tf32: bool | None = None) -> Prediction:
        tf32 = self._tf32 if tf32 is None else tf32
        us, computes = shaped_us(shape, size, tf32, self.machine, self.constants)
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
        return self.shaped(shape, batch * (m * k + k * n + m * n) * width, tf32).us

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
        return self.shaped(shape, elements * (item_bytes(dtype) or 2)).us

    def host_us(self, action: Launch | Call) -> float:
        """What the host spends to issue it."""
        c = self.constants.host
        if isinstance(action, Call) and (name := rewrite_op(action.target)):
            return c.call_us * (_CALLS_OF_A_LOSS if name in LOSSES else 1)
        kind = "other" if isinstance(action, Launch) else call_kind(action)
        return c.launch_us if kind == "other" else c.matmul_us if kind == "matmul" else c.call_us
