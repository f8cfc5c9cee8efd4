"""Which actions of a graph write and read each buffer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from kernlint.inductor.metadata import metadata
from kernlint.model.graph import Call, Graph, Launch, Reuse, Tensor
from kernlint.model.kernel import Kernel

Node = TypeVar("Node")


class Roles(NamedTuple):
    """The pointer parameters that a kernel reads and writes."""

    read: frozenset[str]
    written: frozenset[str]


def pointer_roles(kernel: Kernel) -> Roles:
    read = {access.pointer for access in kernel.accesses if access.kind != "store" and access.pointer}
    written = {access.pointer for access in kernel.stores if access.pointer}
    if kernel.opaque:
        # Some accesses are hidden, so go by Inductor's names for the pointers that show none.
        mutated = metadata(kernel).mutated_arguments
        for name in {p.name for p in kernel.parameters if p.kind == "pointer"} - read - written:
            if "out_ptr" in name or name in mutated:
                written.add(name)
            if not name.startswith("out_ptr"):
                read.add(name)
    return Roles(frozenset(read), frozenset(written))


def reachable(start: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> set[Node]:
    seen: set[Node] = set()
    pending = list(start)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += following(node)
    return seen


class Dataflow:
    """Actions are named by their index in `Graph.actions`, and buffers by their id."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._roles = {kernel.name: pointer_roles(kernel) for kernel in graph.kernels}
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._writers: dict[int, list[int]] = defaultdict(list)
        self._successor: dict[int, int] = {}
        self.outputs = frozenset(tensor.buffer for tensor in graph.outputs if tensor is not None)
        for index, action in enumerate(graph.actions):
            if isinstance(action, Reuse):
                self._successor[action.previous] = action.buffer
            for buffer in dict.fromkeys(tensor.buffer for tensor in self.reads(index)):
                self._readers[buffer].append(index)
            for buffer in dict.fromkeys(tensor.buffer for tensor in self.writes(index)):
                self._writers[buffer].append(index)
        for buffer in reversed(self._successor):  # a name that is only renamed again holds nothing of its own
            after = self._successor[buffer]
            if after in self._successor and after not in self._readers and after not in self._writers:
                self._successor[buffer] = self._successor[after]
        self._predecessor = {after: before for before, after in reversed(self._successor.items())}

    def reads(self, index: int) -> tuple[Tensor, ...]:
        action = self._graph.actions[index]
        if isinstance(action, Launch):
            roles = self._roles.get(action.kernel)
            return tuple(
                tensor for name, tensor in action.tensors.items() if roles is None or name in roles.read
            )
        return action.reads if isinstance(action, Call) and not action.is_view else ()

    def writes(self, index: int) -> tuple[Tensor, ...]:
        action = self._graph.actions[index]
        if isinstance(action, Launch):
            roles = self._roles.get(action.kernel)
            return tuple(tensor for name, tensor in action.tensors.items() if roles and name in roles.written)
        return action.writes if isinstance(action, Call) else ()

    def writers(self, buffer: int) -> tuple[int, ...]:
        return tuple(self._writers.get(buffer, ()))

    def readers(self, buffer: int) -> tuple[int, ...]:
        """The actions that read it, with the kernel that updates it in place under its next name."""
        successor = self.updated_into(buffer)
        return (*self._readers.get(buffer, ()), *(() if successor is None else self._readers[successor][:1]))

    def updated_into(self, buffer: int) -> int | None:
        """The buffer that this one becomes through an in-place kernel, as against plain recycling."""
        successor = self._successor.get(buffer)
        if successor is None or not self._readers.get(successor):
            return None
        first = self._readers[successor][0]
        if any(writer < first for writer in self.writers(successor)):
            return None
        return successor if self._reads_old_contents(first, successor) else None

    def updated_from(self, buffer: int) -> int | None:
        before = self._predecessor.get(buffer)
        return before if before is not None and self.updated_into(before) == buffer else None

    def with_unused_names(self, sizes: Mapping[int, int]) -> dict[int, int]:
        """Inductor may allocate a buffer under one name, and rename it before any kernel has touched it."""
        every = dict(sizes)
        for action in reversed(self._graph.actions):
            if isinstance(action, Reuse) and action.buffer in every:
                is_own = self._graph.buffers[action.previous].origin in ("allocation", "reuse")
                if is_own and not self.writers(action.previous):
                    every.setdefault(action.previous, every[action.buffer])
        return every

    def _reads_old_contents(self, index: int, buffer: int) -> bool:
        action = self._graph.actions[index]
        kernel = self._graph.kernel(action.kernel) if isinstance(action, Launch) else None
        if kernel is None or kernel.opaque or not isinstance(action, Launch):
            return True
        pointers = {name for name, tensor in action.tensors.items() if tensor.buffer == buffer}
        return next(access for access in kernel.accesses if access.pointer in pointers).kind != "store"
