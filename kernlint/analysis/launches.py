"""A kernel's launches, grouped by their sizes: what the rules about a kernel's insides go through."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.cost.graph_costs import Edit
from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.analysis.cost.work import KernelWork
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.timing import ActionTime
from kernlint.analysis.traffic import Values, distinct_points, launch_values
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr, Term, evaluate, symbols
from kernlint.model.finding import Cost, Occurrence
from kernlint.model.graph import Launch
from kernlint.model.kernel import Access, IndexVariable, Kernel, Op
from kernlint.text import plural

_OPS_SHOWN = 6
_MOST_UNDERESTIMATED = 3
_NOTICEABLE_SHARE = 0.2


class LaunchGroup(NamedTuple):
    """The launches of a kernel that have the same sizes."""

    analysis: GraphAnalysis
    kernel: Kernel
    launch: Launch | None  # None if the kernel came without its wrapper
    values: Values
    times: tuple[ActionTime, ...]

    def axis_length(self, axis: str) -> int | None:
        variable = self.kernel.variables.get(f"{axis}index")
        return evaluate(variable.extent, self.values) if variable else None

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(variable.axis for variable in self.kernel.variables.values()))

    def evaluations(self, op: Op) -> int | None:
        """How often a launch computes `op`: once for each index of every axis that it varies along."""
        lengths = [
            self.axis_length(axis) for axis in {self.kernel.variables[name].axis for name in op.variables}
        ]
        return None if None in lengths else math.prod(length or 0 for length in lengths)

    def block_evaluations(self, op: Op) -> int | None:
        """As `evaluations`, but None for a scalar. A user's kernel covers its largest tensor once."""
        if self.kernel.kind != "user":
            return self.evaluations(op) if op.variables else None
        if self.launch is None or all(size == 1 for size in op.shape or ()):
            return None
        return max((tensor.elements or 0 for tensor in self.launch.tensors.values()), default=0)

    def bytes_of(self, access: Access) -> int:
        """The bytes that an access goes through, or 0 where that is unknown."""
        moved = (distinct_points(access.variables, self.values) or 0) * (item_bytes(access.dtype) or 0)
        tensor = self.launch.tensors.get(access.pointer or "") if self.launch else None
        return min(moved, (tensor and tensor.bytes) or moved)

    def stride(self, access: Access, variable: IndexVariable) -> int | None:
        """Elements from one value of `variable` to the next. None unless the index is linear."""
        if not _is_linear(access.index, self.kernel):
            return None
        origin = {name: self.values.get(name, 0) for name in symbols(access.index)}
        here, there = evaluate(access.index, origin), evaluate(access.index, {**origin, variable.name: 1})
        return None if here is None or there is None else there - here

    @property
    def work(self) -> KernelWork | None:
        return self.analysis.cost.work(self.kernel, self.launch)

    @property
    def prediction(self) -> Prediction | None:
        return self.times[0].prediction

    def at(self, line: int | None = None, op: tuple[str, ...] = ()) -> Occurrence:
        """The kernel, or a line of its source. `op` names the ATen ops whose source line is to blame."""
        location = None if line is None else self.kernel.location_of(line)
        return self.analysis.at(self.kernel, location=location, op=op or None)

    def is_slowed_by(self, cost: Cost) -> bool:
        """Whether a fault's cost stands out from the model's own error."""
        return (cost.time_us or 0) >= _NOTICEABLE_SHARE * sum(time.us for time in self.times) > 0

    def saving(self, without: Limit | None = None, edit: Edit | None = None) -> Cost:
        """What the launches would gain without a limit, or after an edit.

        With a trace it is what they took beyond that, as far as the fault can explain it.
        """
        after = self.analysis.cost.kernel(self.kernel, self.launch, without=without, edit=edit)
        if after is None or self.prediction is None:
            return Cost()
        estimate = max(self.prediction.us - after.us, 0) * len(self.times)
        if all(time.measured_us is not None for time in self.times):
            measured = sum(max(time.us - after.us, 0) for time in self.times)
            # What atomics cost turns on their indices, of which the estimate knows nothing.
            if without == "atomics" or measured <= _MOST_UNDERESTIMATED * estimate:
                return Cost(measured, evidence="measured")
        return Cost(estimate, evidence=self.prediction.evidence)


def _is_linear(expr: Expr, kernel: Kernel) -> bool:
    if not isinstance(expr, Term):
        return True
    if expr.op in ("+", "-", "*", "neg"):
        return all(_is_linear(arg, kernel) for arg in expr.args)
    return bool(expr.args) and symbols(expr).isdisjoint(kernel.variables)


def launch_groups(analysis: GraphAnalysis, *kinds: str) -> Iterator[LaunchGroup]:
    """Of the GPU kernels of these kinds whose whole body was read."""
    for kernel in analysis.graph.kernels:
        if kernel.kind not in kinds or kernel.opaque or (kernel.device and kernel.device.type == "cpu"):
            continue
        launches = analysis.launches_of(kernel)
        if not analysis.graph.has_wrapper:
            yield LaunchGroup(
                analysis, kernel, None, launch_values(kernel, None), analysis.kernel_times(kernel)
            )
        alike: dict[object, list[int]] = {}
        for index, launch in launches.items():
            alike.setdefault(tuple(launch.scalars.values()), []).append(index)
        for indices in alike.values():
            launch = launches[indices[0]]
            times = tuple(analysis.times[index] for index in indices)
            yield LaunchGroup(analysis, kernel, launch, launch_values(kernel, launch), times)


def kernel_cause(kernel: Kernel) -> str:
    """The same for a kernel's twins in other layers and graphs."""
    if kernel.source_ops:
        return f"{kernel.kind} {' '.join(sorted(kernel.source_ops))}"
    return f"{kernel.kind} {sorted(Counter(op.opcode for op in kernel.ops).items())}"


def origin_line(analysis: GraphAnalysis, kernel: Kernel) -> tuple[str, ...]:
    """A line of detail on what a kernel was made from and how often it runs, if the dump says."""
    ops = list(dict.fromkeys(op.rpartition(".")[2] for op in kernel.source_ops))
    more = f" and {len(ops) - _OPS_SHOWN} more" if len(ops) > _OPS_SHOWN else ""
    parts = [f"from {', '.join(ops[:_OPS_SHOWN])}{more}"] if ops else []
    if analysis.graph.has_wrapper:
        count = len(analysis.launches_of(kernel))
        parts.append(f"launched {'once' if count == 1 else plural(count, 'time')} a call")
    return ("; ".join(parts),) if parts else ()
