"""What a launch does whatever its config: its accesses and its operations, loop by loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kernlint.analysis.cost.access import VECTOR_BYTES, AccessPattern
from kernlint.analysis.cost.alignment import blocking_sizes
from kernlint.analysis.cost.indices import Component, Index, Slopes, follow
from kernlint.analysis.cost.instructions import Mix, mix_of
from kernlint.analysis.traffic import Values, launch_values
from kernlint.inductor.heuristics.request import axis_name
from kernlint.model.dtypes import is_float, item_bytes
from kernlint.model.expr import UNKNOWN, evaluate
from kernlint.model.graph import Launch
from kernlint.model.kernel import TILED_KINDS, Access, Kernel, Op

Axes = tuple[str, ...]


class Stream(NamedTuple):
    """The accesses of one loop that go through one tensor in the same way, as a stencil's do."""

    access: Access  # the first
    pattern: AccessPattern
    starts: tuple[float, ...]  # one address of each
    axes: Axes  # of its block, the last being the one that threads go along unless memory says otherwise
    vector: int  # elements that one instruction moves
    depth: int  # loads that must return, one after another, before this one has


class OpGroup(NamedTuple):
    """Operations that a thread evaluates equally often."""

    loop: int | None
    axes: Axes
    shared: tuple[tuple[str, int], ...]  # along these axes, so many neighbours need only one evaluation
    across: str | None = None  # the axis that they reduce over


class KernelWork(NamedTuple):
    kernel: Kernel
    launch: Launch | None
    values: Values
    lengths: Mapping[str, int]  # by axis
    streams: tuple[Stream, ...]
    groups: Mapping[OpGroup, Mapping[int, Mix]]  # each by the id of its operation
    slopes: Slopes | None = None

    def with_mixes(self, change: Callable[[Op, Mix], Mix]) -> KernelWork:
        """The same accesses, with other instructions for each operation."""
        ops = self.kernel.ops
        groups = {
            group: {n: change(ops[n], mix) for n, mix in mixes.items()}
            for group, mixes in self.groups.items()
        }
        return self._replace(groups=groups)


def work_of(kernel: Kernel, launch: Launch | None, slopes: Slopes | None = None) -> KernelWork | None:
    """None unless the kernel was read whole and its sizes are known."""
    values = launch_values(kernel, launch)
    if kernel.kind == "user" and launch and not kernel.opaque:
        # It does not say how its blocks map to tensors: take it to go through the largest once.
        largest = max((tensor.elements or 0 for tensor in launch.tensors.values()), default=0)
        mixes = {
            op.id: mix_of(kernel.ops, op) for op in kernel.ops if any(size != 1 for size in op.shape or ())
        }
        return KernelWork(kernel, launch, values, {"x": largest}, (), {OpGroup(None, ("x",), ()): mixes})
    lengths = lengths_of(kernel, values)
    if kernel.kind not in TILED_KINDS or kernel.opaque or not lengths or min(lengths.values()) < 1:
        return None
    addresses = follow(kernel, {kernel.ops[a.op].inputs[0] for a in kernel.accesses}, lengths, values, slopes)
    depths, vectors = _depths(kernel), {}
    streams: dict[object, Stream] = {}
    for access in kernel.accesses:
        index, axes = addresses[kernel.ops[access.op].inputs[0]], _axes(kernel.ops[access.op], lengths)
        if access.index == UNKNOWN and not access.variables and not access.indirect:
            index = _dense(axes, lengths)
        tensor = launch.tensor(access) if launch else None
        elements = (tensor and tensor.elements) or math.inf
        pattern = AccessPattern.of(index, item_bytes(access.dtype) or 4, elements)
        vector = min([pattern.vector(index.value), *blocking_sizes(kernel, launch, access).values()])
        vectors[access.op] = {inner.axis: vector} if (inner := pattern.inner) else {}
        key = access.kind, access.pointer, access.loop, pattern, vector
        stream = streams.get(key) or Stream(access, pattern, (), axes, vector, depths[access.op])
        streams[key] = stream._replace(starts=(*stream.starts, index.value))
    groups = _groups(kernel, lengths, vectors)
    return KernelWork(kernel, launch, values, lengths, tuple(streams.values()), groups, slopes)


def lengths_of(kernel: Kernel, values: Values) -> dict[str, int]:
    """By axis; 0 where unknown."""
    variables = (v for v in kernel.variables.values() if v.name == f"{v.axis}index")
    return {v.axis: evaluate(v.extent, values) or 0 for v in variables}


def _axes(op: Op, lengths: Mapping[str, int]) -> Axes:
    return tuple(axis for size in op.shape or () if (axis := axis_name(str(size))) in lengths)


def _dense(axes: Axes, lengths: Mapping[str, int]) -> Index:
    """A block pointer or a descriptor hides its strides. Inductor uses one only where they are regular."""
    strides = (math.prod(lengths[axis] for axis in axes[at + 1 :]) for at in range(len(axes)))
    components = (Component(a, 1, lengths[a], stride) for a, stride in zip(axes, strides, strict=True))
    return Index(0, tuple(components))


def _depths(kernel: Kernel) -> list[int]:
    """A load waits for those behind its address, and for the reductions before it: they hold a barrier."""
    depths: list[int] = []
    barriers = {reduction.op for reduction in kernel.reductions}
    loop, least = None, 0
    for op in kernel.ops:
        if op.loop != loop:
            loop, least = op.loop, 0
        depth = 0
        for source in op.inputs:
            if source < op.id and depths[source] > depth and kernel.ops[source].loop == loop:
                depth = depths[source]
        if op.id in barriers or op.opcode == "debug_barrier":
            least = max(least, depth)
        depths.append(max(depth, least) + 1 if op.opcode == "load" else depth)
    return depths


def _groups(
    kernel: Kernel, lengths: Mapping[str, int], vectors: Mapping[int, Mapping[str, int]]
) -> dict[OpGroup, dict[int, Mix]]:
    """An operation is shared where its inputs are the same, or where only a vector's address needs it."""
    needs: dict[int, Mapping[str, int]] = {}
    for op in reversed(kernel.ops):
        own = vectors.get(op.id, needs.get(op.id))
        for at, source in enumerate(op.inputs):
            need = {} if not own or (at == 1 and op.id in vectors and op.opcode != "load") else own
            needs[source] = need if needs.get(source, need) == need else {}
    reduced = {reduction.op: reduction for reduction in kernel.reductions}
    groups: dict[OpGroup, dict[int, Mix]] = defaultdict(dict)
    spans: dict[frozenset[str], dict[str, int]] = {}
    firsts: dict[object, int] = {}  # the compiler evaluates a repeated expression once
    same_as: dict[int, int] = {}
    ranges: set[int] = set()
    for op in kernel.ops:
        key = op.opcode, op.dtype, op.loop, op.value, *map(same_as.get, op.inputs)
        same_as[op.id] = op.id if op.opcode in ("phi", "arange") else firsts.setdefault(key, op.id)
        if same_as[op.id] != op.id or not any(mix := mix_of(kernel.ops, op)):
            continue
        if op.id in reduced:
            axes = _axes(kernel.ops[op.inputs[0]], lengths)
            across = axes[min(reduced[op.id].axis or 0, len(axes) - 1)] if axes else None
            groups[OpGroup(op.loop, axes, (), across)][op.id] = mix
            continue
        if op.variables not in spans:
            spans[op.variables] = _equal_neighbours(kernel, op)
        same, need = spans[op.variables], needs.get(op.id, {})
        if _tests_a_range(kernel, op, ranges):
            ranges.add(op.id)
            same = dict.fromkeys(same, VECTOR_BYTES)
        shared = tuple((axis, max(count, need.get(axis, 1))) for axis, count in same.items())
        groups[OpGroup(op.loop, tuple(same), shared)][op.id] = mix
    return groups


def _tests_a_range(kernel: Kernel, op: Op, known: set[int]) -> bool:
    """An index against an aligned bound, as the arms of a cat have, gives one answer for a whole vector."""
    if op.opcode == "and":
        return not known.isdisjoint(op.inputs)
    if op.opcode not in ("lt", "ge") or is_float(kernel.ops[op.inputs[0]].dtype):
        return False
    bound = kernel.ops[op.inputs[-1]].value
    return isinstance(bound, int) and bound % VECTOR_BYTES == 0 and kernel.ops[op.inputs[0]].opcode != "load"


def _equal_neighbours(kernel: Kernel, op: Op) -> dict[str, int]:
    """By each axis that it varies along."""
    counts: dict[str, int] = {}
    for variable in sorted((kernel.variables[name] for name in op.variables), key=lambda v: v.name):
        divisor = variable.divisor if isinstance(variable.divisor, int) else 1
        counts[variable.axis] = math.gcd(counts.get(variable.axis, VECTOR_BYTES), divisor)
    return counts
