"""A kernel's launches, grouped by their sizes: what the rules about a kernel's insides go through."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernlint.analysis.addresses import Point
from kernlint.analysis.cost.graph_costs import Edit
from kernlint.analysis.cost.prediction import Limit
from kernlint.analysis.cost.work import KernelWork
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.traffic import distinct_points, launch_key, launch_values
from kernlint.inductor.metadata import metadata
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import evaluate
from kernlint.model.finding import Cost, Occurrence
from kernlint.model.graph import Launch
from kernlint.model.kernel import PLAIN_KINDS, Access, Kernel, Op
from kernlint.text import first_few, plural

_OPS_SHOWN = 6
_MOST_UNDERESTIMATED = 3
_NOTICEABLE_SHARE = 0.2


class KernelRun:
    """One launch of a kernel, with the numbers behind its symbols."""

    def __init__(self, analysis: GraphAnalysis, kernel: Kernel, launch: Launch | None) -> None:
        self.analysis, self.kernel = analysis, kernel
        # A kernel that came without its wrapper has only the sizes that are fixed in its body.
        self.launch = launch or Launch(kernel.name, {}, {}, {}, kernel.location)
        self.values = launch_values(kernel, launch)

    def length(self, axis: str) -> int | None:
        return evaluate(f"{axis}numel", self.values)

    @property
    def last_point(self) -> Point:
        return {axis: max((self.length(axis) or 1) - 1, 0) for axis in self.kernel.size_hints}

    @property
    def largest_blocks(self) -> Mapping[str, int]:
        """By axis, reductions aside. What these keep apart is in different blocks under every config."""
        if self.kernel.kind == "foreach":
            return {"x": self.kernel.constants.get("XBLOCK", 4096)}
        configs = [resources.config.blocks for resources in self.analysis.configs(self.kernel)]
        axes = (axis for axis in self.kernel.size_hints if not axis.startswith("r"))
        return {axis: max((c.get(f"{axis.upper()}BLOCK", 1) for c in configs), default=4096) for axis in axes}

    def evaluations(self, op: Op) -> int | None:
        """How often it computes `op`: once for each index of every axis that it varies along."""
        lengths = [self.length(axis) for axis in {self.kernel.variables[name].axis for name in op.variables}]
        return None if None in lengths else math.prod(length or 0 for length in lengths)

    def bytes_of(self, access: Access) -> int:
        """The bytes that an access goes through, or 0 where that is unknown."""
        moved = (distinct_points(access.variables, self.values) or 0) * (item_bytes(access.dtype) or 0)
        tensor = self.launch.tensor(access)
        return min(moved, (tensor and tensor.bytes) or moved)

    @property
    def origin(self) -> str:
        return origin_line(self.analysis, self.kernel)

    def at(self, line: int | None = None, op: tuple[str, ...] = ()) -> Occurrence:
        """The kernel, or a line of its source. `op` names the ATen ops whose source line is to blame."""
        location = None if line is None else self.kernel.location_of(line)
        return self.analysis.at(self.kernel, location=location, op=op)


class LaunchGroup(KernelRun):
    """The launches of a kernel that have the same sizes, by their indices. The first stands for all."""

    def __init__(self, analysis: GraphAnalysis, kernel: Kernel, indices: Sequence[int]) -> None:
        super().__init__(analysis, kernel, analysis.launches_of(kernel)[indices[0]] if indices else None)
        self.times = [analysis.times[index] for index in indices] or analysis.kernel_times(kernel)
        self.prediction = self.times[0].prediction

    @property
    def work(self) -> KernelWork | None:
        return self.analysis.cost.work(self.kernel, self.launch)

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


def launch_groups(analysis: GraphAnalysis, *kinds: str) -> Iterator[LaunchGroup]:
    """Of the GPU kernels of these kinds whose whole body was read."""
    for kernel in analysis.graph.kernels:
        if kernel.kind not in kinds or kernel.opaque or (kernel.device and kernel.device.type == "cpu"):
            continue
        if not analysis.graph.has_wrapper:
            yield LaunchGroup(analysis, kernel, ())
        launches = analysis.launches_of(kernel).items()
        for alike in grouped(launches, lambda each: tuple(each[1].scalars.values())).values():
            yield LaunchGroup(analysis, kernel, [index for index, _ in alike])


def is_plain(kernel: Kernel) -> bool:
    """Whether its every index is Inductor's own."""
    meta = metadata(kernel)
    return kernel.kind in PLAIN_KINDS and not (kernel.opaque or meta.combo or meta.cooperative)


def runs(analysis: GraphAnalysis, is_suspect: Callable[[Kernel], object]) -> Iterator[KernelRun]:
    """Of the plain kernels, one for each distinct set of sizes."""
    for kernel in analysis.graph.kernels:
        if is_suspect(kernel) and is_plain(kernel):
            launches = {launch_key(kernel, each): each for each in analysis.launches_of(kernel).values()}
            yield from (KernelRun(analysis, kernel, launch) for launch in launches.values())


def kernel_cause(kernel: Kernel) -> str:
    """The same for a kernel's twins in other layers and graphs."""
    if kernel.source_ops:
        return f"{kernel.kind} {' '.join(sorted(kernel.source_ops))}"
    return f"{kernel.kind} {sorted(Counter(op.opcode for op in kernel.ops).items())}"


def origin_line(analysis: GraphAnalysis, kernel: Kernel) -> str:
    """A line of detail on what a kernel was made from and how often it runs, if the dump says."""
    ops = list(dict.fromkeys(op.rpartition(".")[2] for op in kernel.source_ops))
    parts = [f"from {first_few(ops, _OPS_SHOWN)}"] if ops else []
    if analysis.graph.has_wrapper:
        count = len(analysis.launches_of(kernel))
        parts.append(f"launched {'once' if count == 1 else plural(count, 'time')} a call")
    return "; ".join(parts)
