"""What the rules about a kernel's insides share: its launches, its sizes and what slowness costs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.timing import StepTime
from kernlint.analysis.traffic import Values, distinct_points, launch_values
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr, Term, evaluate, symbols
from kernlint.model.graph import Launch
from kernlint.model.kernel import Access, IndexVariable, Kernel, Op
from kernlint.rule import Cost, GraphAnalysis
from kernlint.text import plural

_OPS_SHOWN = 6
_MOST_UNDERESTIMATED = 3


class Run(NamedTuple):
    """The launches of a kernel that have the same sizes."""

    kernel: Kernel
    launch: Launch | None  # None if the kernel came without its wrapper
    values: Values
    times: tuple[StepTime, ...]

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


def _is_linear(expr: Expr, kernel: Kernel) -> bool:
    if not isinstance(expr, Term):
        return True
    if expr.op in ("+", "-", "*", "neg"):
        return all(_is_linear(arg, kernel) for arg in expr.args)
    return bool(expr.args) and symbols(expr).isdisjoint(kernel.variables)


def runs(analysis: GraphAnalysis, *kinds: str) -> Iterator[Run]:
    """Of the GPU kernels of these kinds whose whole body was read."""
    for kernel in analysis.graph.kernels:
        if kernel.kind not in kinds or kernel.opaque or (kernel.device and kernel.device.type == "cpu"):
            continue
        launches = analysis.launches_of(kernel)
        if not analysis.graph.has_wrapper:
            yield Run(kernel, None, launch_values(kernel, None), analysis.kernel_times(kernel))
        alike: dict[object, list[int]] = {}
        for index, launch in launches.items():
            alike.setdefault(tuple(launch.scalars.values()), []).append(index)
        for indices in alike.values():
            launch = launches[indices[0]]
            yield Run(
                kernel, launch, launch_values(kernel, launch), tuple(analysis.times[i] for i in indices)
            )


def slowdown(run: Run, estimate_us: float | None) -> Cost:
    """What the launches lose to a fault that adds about `estimate_us` to each.

    With a trace it is what they took beyond a healthy time, as far as this fault can explain that.
    """
    estimate = None if estimate_us is None else estimate_us * len(run.times)
    if all(time.excess_us is not None for time in run.times):
        excess = sum(time.excess_us or 0 for time in run.times)
        if estimate is None or excess <= _MOST_UNDERESTIMATED * estimate:
            return Cost(excess, evidence="measured")
    return Cost(estimate)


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
