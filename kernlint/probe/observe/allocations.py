"""Follows each block of the device's memory from the tensor that first has it until it is freed."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..capture.stacks import Line
from ..hooks import wrap
from .places import Position
from .tensor_scan import tensor_scan

_logs: weakref.WeakSet[AllocationLog] = weakref.WeakSet()


@dataclass(eq=False)
class TrackedBlock:
    id: int
    bytes: int
    place: Position
    role: str | None = None  # "weights", "gradients" or "optimizer state"
    name: str | None = None
    watch: Any = None
    detached_at: Line | None = None


def tensors_in(value: Any) -> Iterator[Any]:
    """The plain tensors of a value, through lists and through wrappers such as `DTensor`."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, sys.modules["torch"].Tensor):
        if hasattr(type(value), "__tensor_flatten__"):
            yield from tensors_in([getattr(value, name) for name in value.__tensor_flatten__()[0]])
        else:
            yield value


def is_trained(tensor: Any) -> bool:
    """Some views raise when they are asked whether they are leaves."""
    return bool(tensor.requires_grad and tensor._base is None and tensor.is_leaf)


def device_of(tensor: Any) -> str:
    return str((getattr(tensor, "fake_device", None) or tensor.device).type)


class AllocationLog:
    """Writes each change of a block's size to `events`, and starts them anew with each step."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.fake_mode: Any = None  # the program's. The compiler's fake tensors belong to others
        self.events: list[Any] = []
        self.at_start: dict[TrackedBlock, int] = {}
        self.seen: dict[int, TrackedBlock] = {}  # in this step, by id
        self.held = self.top = 0  # bytes now, and the most in this step
        self._live: dict[int, TrackedBlock] = {}  # by the address of the storage
        self._ids = itertools.count()
        self._leaves: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        _watch_resizing()
        _logs.add(self)

    def start_step(self) -> None:
        blocks = list(self._live.values())
        self.events, self.at_start = [], {block: block.bytes for block in blocks}
        self.seen = {block.id: block for block in blocks}
        self.top = self.held

    def close(self) -> None:
        _logs.discard(self)
        for block in list(self._live.values()):
            block.watch = None
        self._live.clear()

    def block(self, tensor: Any, made_at: Position | None = None) -> TrackedBlock | None:
        """None off the device. A new block that was not just made was there before the step began."""
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():
            if getattr(tensor, "fake_mode", None) is not self.fake_mode or not torch._C._has_storage(tensor):
                return None
            if device_of(tensor) != self.device or torch._is_functional_tensor(tensor):
                return None
            try:
                storage = tensor.untyped_storage()
            except RuntimeError:  # the result of a CUDA graph, which a later replay has overwritten
                return None
        size = storage.nbytes()
        if not isinstance(size, int):
            return None
        address = storage._cdata
        if (block := self._live.get(address)) is None:
            block = TrackedBlock(next(self._ids), 0 if made_at else size, made_at or Position())
            self._live[address] = self.seen[block.id] = block
            block.watch = weakref.ref(storage, lambda _: self._freed(address))
            if not made_at:
                self.at_start[block] = size
                self.held, self.top = self.held + size, self.top + size
        self._resize(block, size)
        return block

    def blocks(self, value: Any, made_at: Position | None = None) -> list[TrackedBlock]:
        return [block for tensor in tensors_in(value) if (block := self.block(tensor, made_at))]

    def resized(self, storage: Any) -> None:
        if block := self._live.get(storage._cdata):
            self._resize(block, storage.nbytes())

    def note_leaf(self, tensor: Any) -> None:
        """A tensor that is trained, though it may be in no module and no optimizer."""
        self._leaves[id(tensor)] = tensor

    def label(self) -> None:
        """Say which blocks are weights, gradients and optimizer state just now."""
        parameter = sys.modules["torch"].nn.Parameter
        groups = [group for each in tensor_scan.optimizers for group in getattr(each, "param_groups", ())]
        trained = [tensor for group in groups for tensor in group["params"]]
        names: dict[int, tuple[str, str] | tuple[None, None]] = {}
        for tensor, module, name in tensor_scan.weights():
            names.setdefault(id(tensor), (module, f"{module}.{name}"))
            trained.append(tensor)
        weights = {id(tensor) for tensor in trained}
        for tensor in (*trained, *self._leaves.values()):
            named = names.get(id(tensor), (None, None))
            if id(tensor) in weights or isinstance(tensor, parameter):
                self._mark(tensor, "weights", *named)
            if is_trained(tensor):
                self._mark(tensor.grad, "gradients", *named)
        for optimizer in tensor_scan.optimizers:
            for tensor, state in list(getattr(optimizer, "state", {}).items()):
                owner, weight = names.get(id(tensor), (None, None))
                for key, value in state.items() if isinstance(state, dict) else ():
                    self._mark(value, "optimizer state", owner, f"{key} of {weight}" if weight else str(key))

    def _mark(self, value: Any, role: str, module: str | None, name: str | None) -> None:
        for block in self.blocks(value):
            block.role, block.name = role, name or block.name
            block.place = block.place._replace(module=module or block.place.module)

    def _resize(self, block: TrackedBlock, size: int) -> None:
        if size != block.bytes:
            self.held += size - block.bytes
            self.top, block.bytes = max(self.top, self.held), size
            self.events.append(("size", block.id, size))

    def _freed(self, address: int) -> None:
        if block := self._live.pop(address, None):
            block.watch = None
            self._resize(block, 0)


@functools.cache
def _watch_resizing() -> None:
    """FSDP frees and refills its gathered weights this way, which no operator shows."""

    def resized(_result: Any, storage: Any, *_: Any) -> None:
        for log in _logs:
            log.resized(storage)

    wrap(sys.modules["torch"].UntypedStorage, "resize_", after=resized)
