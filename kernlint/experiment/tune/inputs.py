"""What a kernel must be given to run outside its program, worked out from one launch in the dump."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping
from typing import Any

from kernlint.analysis.patterns.ops import Expression
from kernlint.inductor.grid import launch_grid
from kernlint.model.config import LaunchConfig
from kernlint.model.dtypes import is_float, item_bytes
from kernlint.model.expr import evaluate, symbols
from kernlint.model.graph import Graph, Launch, Tensor
from kernlint.model.kernel import Access, Kernel

_PLAIN_INTEGERS = 8  # integers that index nothing are drawn from below this


class Untunable(Exception):
    """The kernel cannot be run from the dump alone. The message says why."""


def largest_launch(graph: Graph, kernel: Kernel) -> Launch:
    launches = [launch for launch in graph.launches if launch.kernel == kernel.name]
    if not launches:
        raise Untunable("the dump does not show it being launched, so its arguments are unknown")
    return max(launches, key=lambda launch: sum(tensor.bytes or 0 for tensor in launch.tensors.values()))


def describe_arguments(graph: Graph, kernel: Kernel, launch: Launch) -> dict[str, Any]:
    """The memory to allocate and the arguments to pass, as `probe.tune` takes them.

    Views of one buffer share a pool, as they do in the program, and keep their alignment.
    """
    if kernel.opaque:
        raise Untunable(f"its body is not fully understood: {kernel.opaque}")
    values = _scalars(kernel, launch)
    written = {access.pointer for access in kernel.stores}
    read = {access.pointer for access in kernel.accesses if access.kind != "store"}
    if None in written | read:
        raise Untunable("it has an address that does not come from one argument")
    pools: dict[str, dict[str, Any]] = {}
    pointers: dict[str, dict[str, Any]] = {}
    lengths: dict[str, int] = {}
    for name, dtype in ((each.name, each.dtype) for each in kernel.parameters if each.kind == "pointer"):
        tensor = launch.tensors.get(name)
        length = _span(tensor) if tensor else None
        if tensor is None or tensor.offset is None or length is None or not item_bytes(dtype):
            raise Untunable(f"the dump does not give the size or type of {name}")
        key = f"{graph.buffers[tensor.buffer].storage} {dtype}"
        pool = pools.setdefault(key, {"dtype": dtype, "length": 0, "written": False, "read": False})
        pool["length"] = max(pool["length"], tensor.offset + length)
        pool["written"] |= name in written
        pool["read"] |= name in read
        pointers[name], lengths[name] = {"pool": key, "offset": tensor.offset}, length
    for name, limit in index_limits(kernel, lengths, values):
        pool = pools[pointers[name]["pool"]]
        pool["below"] = min(limit, pool.get("below", limit))
    for pool in pools.values():
        pool.update(indices="below" in pool, below=pool.get("below", _PLAIN_INTEGERS))
    scalars = {each.name: values[each.name] for each in kernel.parameters if each.kind == "scalar"}
    return {"pools": pools, "pointers": pointers, "scalars": scalars}


def index_limits(
    kernel: Kernel, lengths: Mapping[str, int], values: Mapping[str, Any]
) -> Iterator[tuple[str, int]]:
    """Each integer argument that is used as an index, with a bound that its values must stay below."""
    for op in kernel.ops:
        if op.opcode == "device_assert":
            for test in Expression(kernel, op.inputs[:1]).ops:
                bound = _number(kernel, test.inputs[1], values) if test.opcode == "lt" else None
                if bound is not None and bound > 0:  # a test against 0 only wraps negative indices
                    yield from ((name, bound) for name in _integer_sources(kernel, test.inputs[:1]))
    # Backward kernels, and programs that turn the assertions off, have only the size of what is indexed.
    for access in kernel.accesses:
        if access.indirect and access.pointer and access.pointer in lengths:
            bound = _bound_from_size(access, lengths[access.pointer], values)
            yield from ((name, bound) for name in _integer_sources(kernel, kernel.ops[access.op].inputs[:1]))


def grid(kernel: Kernel, launch: Launch, config: LaunchConfig) -> tuple[int, int, int]:
    if (found := launch_grid(kernel, _scalars(kernel, launch), config)) is None:
        raise Untunable("its grid cannot be rebuilt from the dump")
    return found


def _scalars(kernel: Kernel, launch: Launch) -> dict[str, Any]:
    values = {name: value for name, value in launch.scalars.items() if value is not None}
    values.update(kernel.constants)
    for parameter in kernel.parameters:
        if parameter.kind == "scalar" and parameter.name not in values:
            raise Untunable(f"the dump gives no example value for {parameter.name}")
    return values


def _span(tensor: Tensor) -> int | None:
    """How many elements lie between the view's first and its last, padding included."""
    if tensor.shape is None or tensor.strides is None:
        return tensor.elements
    span = 1
    for size, stride in zip(tensor.shape, tensor.strides, strict=False):
        if size is None or stride is None:
            return None
        span += max(size - 1, 0) * stride
    return span


def _integer_sources(kernel: Kernel, roots: tuple[int, ...]) -> set[str]:
    loads = (load for load in Expression(kernel, roots).loads if not is_float(load.dtype))
    return {load.pointer for load in loads if load.pointer and load.dtype != "bool"}


def _number(kernel: Kernel, op_id: int, values: Mapping[str, Any]) -> int | None:
    op = kernel.ops[op_id]
    value = values.get(op.value) if op.opcode == "arg" else op.value if op.opcode == "const" else None
    return value if isinstance(value, int) else None


def _bound_from_size(access: Access, length: int, values: Mapping[str, Any]) -> int:
    """How many values, from 0 up, keep the access inside its tensor when all else is at its largest."""
    known = {**values, **{v.name: (evaluate(v.extent, values) or 1) - 1 for v in access.variables}}
    loaded = symbols(access.index) - known.keys()

    def overruns(value: int) -> bool:
        index = evaluate(access.index, {**known, **dict.fromkeys(loaded, value)})
        return index is None or not 0 <= index < length

    return max(bisect.bisect_left(range(length), True, key=overruns), 1)
