"""A graph as work and values that lead to each other. Every walk over a graph starts at `analysis.flow`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from kernlint.analysis.addresses import Grid, Point, grid_of
from kernlint.analysis.arithmetic import call_kind, matmul_operands
from kernlint.analysis.cost.graph_costs import GraphCosts
from kernlint.analysis.dataflow import Dataflow
from kernlint.analysis.memory.lifetimes import Saved, Timeline
from kernlint.analysis.patterns.ops import PASSES_THROUGH, Expression, Follow, Pattern, up_to_loads
from kernlint.analysis.timing import ActionTime
from kernlint.analysis.traffic import Values, distinct_points, launch_values
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Buffer, Call, Graph, Launch, Tensor, total_bytes
from kernlint.model.kernel import Access, Kernel
from kernlint.model.source import Location
from kernlint.text import format_bytes, format_shape, short_name

Sides = tuple[int, int, int, int]
Item = TypeVar("Item")


class AnalyzedGraph(Protocol):
    """What a flow and its matches need of the `GraphAnalysis` that builds it."""

    graph: Graph
    saved: Mapping[int, Saved]

    @property
    def dataflow(self) -> Dataflow: ...
    @property
    def times(self) -> Mapping[int, ActionTime]: ...
    @property
    def memory(self) -> Timeline | None: ...
    @property
    def flow(self) -> Flow: ...
    @property
    def cost(self) -> GraphCosts: ...
    @property
    def backward(self) -> AnalyzedGraph | None: ...
    @property
    def forward(self) -> AnalyzedGraph | None: ...
    @property
    def peak_bytes(self) -> int | None: ...
    def peak_drop(self, sizes: Mapping[int, int]) -> int | None: ...
    def step_drops(self, drops: Mapping[str, int], saved: int = 0) -> int: ...
    def name_of(self, buffer: Buffer) -> object: ...
    def at(
        self, kernel: Kernel | None, buffer: Buffer | None, location: Location | None, op: Sequence[str]
    ) -> Occurrence: ...


class Flow:
    def __init__(self, analysis: AnalyzedGraph) -> None:
        graph = analysis.graph
        self.analysis, self.graph, self.cost = analysis, graph, analysis.cost
        self.values = [Value(self, buffer) for buffer in graph.buffers]
        self.work = {
            index: Work(self, index, action)
            for index, action in enumerate(graph.actions)
            if isinstance(action, Launch) or (isinstance(action, Call) and not action.is_view)
        }
        self.calls = [(work, work.call) for work in self.work.values() if work.call]
        # A forward graph returns its results first, and then what it saves for its backward graph.
        returned = [tensor for tensor in graph.outputs if tensor]
        self.results = returned[: len(returned) - len(analysis.backward.saved if analysis.backward else ())]
        self.result_ids = {tensor.buffer for tensor in self.results}
        devices = [graph.device.type] if graph.device else [buffer.device for buffer in graph.buffers]
        self.has_gpu = any(device not in (None, "cpu", "meta") for device in devices)

    def __getitem__(self, tensor: Tensor) -> Value:
        return self.values[tensor.buffer]

    def large(self, mib: float) -> Iterator[Value]:
        return (value for value in self.values if value.size >= max(mib * 2**20, 1))

    def find(self, match: Callable[[Value], Item | None], mib: float) -> Iterator[Item]:
        """What `match` makes of the large values. Nothing if the wrapper broke off: outputs then hide."""
        return filter(None, map(match, self.large(mib) if self.graph.complete else ()))

    def drop_without(self, values: Iterable[Value]) -> int | None:
        """How far the peak would fall."""
        return self.analysis.peak_drop({value.id: 0 for value in values})


class Work:
    """A launch, or a library call that is not just a view."""

    def __init__(self, flow: Flow, index: int, action: Launch | Call) -> None:
        self.flow, self.index, self.action, self.location = flow, index, action, action.location
        self.call = action if isinstance(action, Call) else None
        self.launch = action if isinstance(action, Launch) else None
        self.kernel = flow.graph.kernel(self.launch.kernel) if self.launch else None
        self.name = action.target if isinstance(action, Call) else action.kernel
        self.source_ops = self.kernel.source_ops if self.kernel else self.call.source_ops if self.call else ()
        self.reads, self.writes = flow.analysis.dataflow.reads(index), flow.analysis.dataflow.writes(index)

    def __str__(self) -> str:
        return f"{short_name(self.name)} (line {self.location.line})"

    @property
    def inputs(self) -> list[Value]:
        return [self.flow[tensor] for tensor in self.reads]

    @property
    def outputs(self) -> list[Value]:
        return [self.flow[tensor] for tensor in self.writes]

    @property
    def neighbours(self) -> list[Work]:
        """What writes its inputs, and what reads its outputs."""
        before = [work for value in self.inputs for work in value.writers]
        return before + [work for value in self.outputs for work in value.readers]

    @property
    def size(self) -> int:
        """The bytes of all that it reads and writes."""
        return total_bytes((*self.reads, *self.writes))

    @property
    def is_generated(self) -> bool:
        """Whether it is a kernel that Inductor could fuse more work into."""
        return self.kernel is not None and self.kernel.kind not in ("user", "template", "foreach")

    @property
    def matmul(self) -> tuple[Tensor, Tensor] | None:
        """Its operands, if it is a library's matmul."""
        return matmul_operands(self.call) if self.call else None

    @cached_property
    def matmul_sides(self) -> Sides | None:
        """The batch, M, N and K of a library's matmul, if all are known."""
        left, right = (tensor.shape or () for tensor in self.matmul) if self.matmul else ((), ())
        if min(len(left), len(right)) < 2:
            return None
        batch, rows, columns, inner = left[0] if len(left) > 2 else 1, left[-2], right[-1], left[-1]
        return (batch, rows, columns, inner) if batch and rows and columns and inner else None

    @property
    def is_collective(self) -> bool:
        return self.call is not None and call_kind(self.call) == "communication"

    @property
    def product(self) -> str:
        return f"{self.name} of {' by '.join(format_shape(tensor.shape) for tensor in self.matmul or ())}"

    def comes_from(self, op: str) -> bool:
        """Whether it is a kernel made from an ATen op with this in its name."""
        return self.kernel is not None and any(op in name for name in self.source_ops)

    @cached_property
    def stores(self) -> list[Store]:
        """None for a library call, a hand-written kernel, or a kernel whose body is not wholly known."""
        kernel, launch = self.kernel, self.launch
        if not kernel or not launch or kernel.opaque or kernel.kind in ("user", "template"):
            return []
        targets = ((access, launch.tensor(access)) for access in kernel.stores)
        return [Store(self, kernel, launch, access, target) for access, target in targets if target]

    def stores_into(self, value: Value) -> list[Store]:
        return [store for store in self.stores if store.target.buffer == value.id]

    @property
    def us(self) -> float:
        time = self.flow.analysis.times.get(self.index)
        return time.us if time else 0

    def time_for(self, moved: float) -> float:
        """The part of its time that goes to `moved` of its bytes."""
        time = self.flow.analysis.times.get(self.index)
        if time is None or not time.bytes_moved:
            return self.flow.cost.pass_over(moved)
        return time.us * min(moved / time.bytes_moved, 1)

    def bytes_read(self, value: Value) -> int:
        """How much of it this reads. A call, or a kernel that is not understood, is taken to read it all."""
        traffic = self.flow.cost.traffic(self.kernel, self.launch) if self.kernel else None
        if traffic is None or self.launch is None:
            return max((t.bytes or value.size for t in self.reads if self.flow[t] is value), default=0)
        names = (name for name, tensor in self.launch.tensors.items() if value.arrives_as(tensor))
        return sum(traffic.read.get(name, 0) for name in names)

    def at(self, value: Value | None = None, op: Sequence[str] = ()) -> Occurrence:
        """`op` names the ATen ops whose source line to give, if it has one of them."""
        return self.flow.analysis.at(self.kernel, value.buffer if value else None, self.location, op)


class Value:
    """A buffer, with the work that writes and reads it."""

    def __init__(self, flow: Flow, buffer: Buffer) -> None:
        self.flow, self.buffer, self.id, self.size = flow, buffer, buffer.id, buffer.bytes or 0
        self._dataflow = flow.analysis.dataflow
        self.is_given = buffer.is_given
        self.is_allocated = buffer.origin in ("allocation", "reuse")
        self.is_output = buffer.id in self._dataflow.outputs
        self.is_temporary = not (self.is_given or self.is_output)

    def __str__(self) -> str:
        """What the user's program calls it, where a capture knows."""
        return str(self.flow.analysis.name_of(self.buffer) or self.buffer.name)

    @property
    def is_result(self) -> bool:
        """Whether the graph returns it to the program, and does not just save it for backward."""
        return self.id in self.flow.result_ids

    @property
    def elements(self) -> int:
        """0 if that is unknown."""
        return Tensor(self.id, None, self.buffer.shape, self.buffer.strides).elements or 0

    @property
    def form(self) -> str:
        return f"{self.buffer.dtype} {format_shape(self.buffer.shape)}"

    @property
    def extent(self) -> str:
        return f"{format_shape(self.buffer.shape)}, {format_bytes(self.buffer.bytes)}"

    @cached_property
    def writers(self) -> list[Work]:
        return [self.flow.work[index] for index in self._dataflow.writers(self.id) if index in self.flow.work]

    @cached_property
    def readers(self) -> list[Work]:
        """With the kernel that updates it in place under its next name."""
        return [self.flow.work[index] for index in self._dataflow.readers(self.id)]

    @property
    def saved_as(self) -> list[Value]:
        """The inputs of the backward graph that it becomes."""
        backward = self.flow.analysis.backward
        saved = backward.saved.items() if backward and self.is_output else ()
        return [backward.flow.values[at] for at, made in saved if backward and made.buffer == self.id]

    @property
    def consumers(self) -> list[Work]:
        """The readers that do not write it."""
        return [work for work in self.readers if work not in self.writers]

    @property
    def last_use(self) -> Work:
        return max((*self.writers, *self.readers), key=lambda work: work.index)

    @cached_property
    def updated_into(self) -> Value | None:
        """What a kernel turns it into in place."""
        after = self._dataflow.updated_into(self.id)
        return None if after is None else self.flow.values[after]

    @cached_property
    def chain(self) -> list[Value]:
        """Itself, and all that it becomes in place."""
        chain = [self]
        while successor := chain[-1].updated_into:
            chain.append(successor)
        return chain

    def arrives_as(self, tensor: Tensor) -> bool:
        """Whether a kernel's argument is this value, which has its next name if the kernel updates it."""
        return self.flow[tensor] in (self, self.updated_into)

    @cached_property
    def updated_from(self) -> Value | None:
        before = self._dataflow.updated_from(self.id)
        return None if before is None else self.flow.values[before]

    @property
    def origin(self) -> Value:
        """What it was updated from in place, or else itself."""
        return self.updated_from or self

    @property
    def stores(self) -> list[Store]:
        return [store for work in self.writers for store in work.stores_into(self)]

    @cached_property
    def store(self) -> Store | None:
        """The store that fills a buffer of the graph's own, if nothing else writes to it."""
        stores = self.stores if len(self.writers) == 1 and not self.is_given else []
        return stores[0] if len(stores) == 1 else None

    @property
    def on_gpu(self) -> bool:
        return self.flow.has_gpu if self.buffer.device is None else self.buffer.device not in ("cpu", "meta")

    def at(self) -> Occurrence:
        """Its allocation, with the kernel that fills it."""
        return self.flow.analysis.at(self.writers[0].kernel if self.writers else None, self.buffer, None, ())


@dataclass(eq=False)
class Store:
    """One store of a generated kernel, as one launch performs it."""

    work: Work
    kernel: Kernel
    launch: Launch
    access: Access
    target: Tensor

    @property
    def value(self) -> Value:
        return self.work.flow[self.target]

    def behind(self, follow: Follow = up_to_loads) -> Expression:
        return Expression(self.kernel, self.kernel.ops[self.access.op].inputs[1:2], follow)

    expression = cached_property(behind)

    @property
    def all_loads(self) -> list[Access]:
        """With those that only say where to load."""
        return self.behind(lambda op: op.inputs).loads

    @cached_property
    def sizes(self) -> Values:
        return launch_values(self.kernel, self.launch)

    @cached_property
    def _grid(self) -> Grid | None:
        return grid_of(self.access, self.sizes)

    def point_of(self, offset: int) -> Point | None:
        """The point at which it writes this element."""
        return self._grid.point_of(offset) if self._grid else None

    def points(self, access: Access) -> int | None:
        return distinct_points(access.variables, self.sizes)

    @property
    def sources(self) -> list[Tensor]:
        return [tensor for tensor in map(self.launch.tensor, self.expression.loads) if tensor]

    def reads(self, value: Value) -> bool:
        return any(source.buffer == value.id for source in self.sources)

    @property
    def is_scatter(self) -> bool:
        return self.access.indirect or self.access.kind == "atomic"

    @property
    def copied(self) -> Access | None:
        """The load that it stores as it is, or after a cast."""
        loads = self.expression.loads
        if self.is_scatter or len(loads) != 1 or loads[0].indirect or loads[0].guarded:
            return None
        return loads[0] if self.expression.only(Pattern(PASSES_THROUGH)) else None

    def at(self, op: Sequence[str] = ()) -> Occurrence:
        return self.work.at(self.value, op)
