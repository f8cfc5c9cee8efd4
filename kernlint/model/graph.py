"""A generated module's wrapper, as the flat list of actions that one call performs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from kernlint.model.device import Device, Release
from kernlint.model.dtypes import item_bytes
from kernlint.model.expr import Expr
from kernlint.model.kernel import Access, Kernel
from kernlint.model.run import RunFacts
from kernlint.model.source import Location, Skipped

# Symbolic sizes hold the dump's example values. One with no example is None.
Sizes = tuple[int | None, ...]
HostMemory = Literal["pageable", "pinned"]


@dataclass(frozen=True, slots=True)
class Buffer:
    """One named tensor of the wrapper. A subgraph called four times makes four of each of its own."""

    id: int  # its index in `Graph.buffers`
    name: str
    origin: Literal["input", "constant", "allocation", "workspace", "result", "reuse"]
    storage: int  # the buffer that owns the memory: itself, unless it reuses another's
    dtype: str | None
    shape: Sizes | None
    strides: Sizes | None
    bytes: int | None  # spanned in memory, padding included
    device: str | None  # "cuda", "cpu"
    location: Location
    symbolic_shape: tuple[Expr, ...] | None = None  # set where a size or stride is symbolic

    @property
    def is_given(self) -> bool:
        """Whether it was there before the graph ran."""
        return self.origin in ("input", "constant")


@dataclass(frozen=True, slots=True)
class Tensor:
    """A buffer, or a view of one, as an action receives it."""

    buffer: int
    dtype: str | None
    shape: Sizes | None
    strides: Sizes | None
    offset: int | None = 0
    host: HostMemory | None = None  # of an eager operator's operand. A graph's buffers have their devices

    @property
    def elements(self) -> int | None:
        """Distinct elements: a broadcast dimension counts once."""
        if self.shape is None or None in self.shape:
            return None
        strides = self.strides or (1,) * len(self.shape)
        return math.prod(
            n
            for n, stride in zip(self.shape, strides, strict=False)
            if n is not None and (stride != 0 or n == 0)
        )

    @property
    def bytes(self) -> int | None:
        elements, width = self.elements, item_bytes(self.dtype)
        return None if elements is None or width is None else elements * width


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Of an argument of a call."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)


def total_bytes(tensors: Iterable[Tensor]) -> int:
    """Of those whose size is known."""
    return sum(tensor.bytes or 0 for tensor in tensors)


@dataclass(frozen=True, slots=True)
class Allocate:
    """Memory is taken. The results of a `Call` are allocated just before it."""

    buffer: int
    location: Location


@dataclass(frozen=True, slots=True)
class Reuse:
    """`buffer` takes over the memory of `previous`, and its contents if a kernel updates it in place."""

    buffer: int
    previous: int
    location: Location


@dataclass(frozen=True, slots=True)
class Free:
    """The wrapper drops its last reference to a storage. The caller may still hold an input."""

    storage: int
    location: Location


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: str
    tensors: Mapping[str, Tensor]  # by parameter name
    scalars: Mapping[str, int | float | None]  # by parameter name, at the example sizes
    symbolic: Mapping[str, Expr]  # the scalars that depend on symbols, as written
    location: Location
    scope: str | None = None  # the subgraph or partition that it stands in
    conditional: bool = False  # under a branch or loop that only run-time values decide
    source_ops: tuple[str, ...] = ()  # ATen ops: "aten.mul"
    source_nodes: tuple[str, ...] = ()  # the user's names for them

    def tensor(self, access: Access) -> Tensor | None:
        """What one of its kernel's loads or stores goes through."""
        return self.tensors.get(access.pointer or "")


@dataclass(frozen=True, slots=True)
class Call:
    """Work that Inductor leaves to a library."""

    # extern: `extern_kernels.mm`. op: `torch.ops.aten.sort.default`. method: `.sum()`, `.item()`, `.copy_()`
    kind: Literal["extern", "op", "method"]
    target: str  # without its overload: "mm", "aten.sort", "mylib.row_max", "sum"
    args: tuple[Any, ...]  # tensors, plain values and tuples of them; a method's first is its receiver
    kwargs: Mapping[str, Any]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]  # results, `out=`, and arguments known to be mutated
    location: Location
    overload: str | None = None
    is_view: bool = False  # it returns views and runs no kernel
    sized_by_data: bool = False  # the wrapper reads a size from its result: `u0 = buf0.size(0)`
    source_ops: tuple[str, ...] = ()
    scope: str | None = None
    conditional: bool = False
    source_nodes: tuple[str, ...] = ()
    # Of a random op under checkpointing: its generator state, named alike in the forward and the backward.
    rng_state: str | None = None
    group_size: int | None = None  # the ranks of an eager collective


Action: TypeAlias = Allocate | Reuse | Free | Launch | Call
Phase = Literal["forward", "backward", "inference"]


@dataclass(frozen=True, slots=True)
class Graph:
    id: str  # unique in one report: "g2"
    location: Location
    release: Release
    device: Device | None
    kernels: tuple[Kernel, ...] = field(repr=False)
    has_wrapper: bool = False  # without one there are kernels, and no buffers or actions
    buffers: tuple[Buffer, ...] = field(default=(), repr=False)
    steps: tuple[Action, ...] = field(default=(), repr=False)  # `actions`, as third-party rules know them
    inputs: Mapping[str, Tensor | None] = field(default_factory=dict, repr=False)  # None: not a tensor
    outputs: tuple[Tensor | None, ...] = field(default=(), repr=False)
    example_sizes: Mapping[str, int] = field(default_factory=dict)  # the values used for symbols
    partitions: int = 0  # CUDA-graph partitions
    compile_id: str | None = None
    aot_id: str | None = None  # shared by a forward graph and its backward
    phase: Phase | None = None
    ranks: tuple[int, ...] = ()
    run: RunFacts | None = field(default=None, repr=False)
    skipped: tuple[Skipped, ...] = ()
    # False if a statement of the wrapper was not understood, so that `actions` may lack something.
    complete: bool = True
    cache_path: str | None = None  # where Inductor kept its first kernel
    # Its wrapper as read at the other sizes that a capture saw, by `RunFacts.other_inputs`' keys.
    at_other_sizes: Mapping[int, Graph] = field(default_factory=dict, repr=False)
    _by_name: Mapping[str, Kernel] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_by_name", {kernel.name: kernel for kernel in self.kernels})

    @property
    def actions(self) -> tuple[Action, ...]:
        """What one call does, in order. Subgraphs and partitions are inlined."""
        return self.steps

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(action for action in self.actions if isinstance(action, Launch))

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(action for action in self.actions if isinstance(action, Call))

    @property
    def tangents(self) -> list[Tensor]:
        """The gradients that a backward graph is given, in the order of its forward graph's results."""
        return [tensor for name, tensor in self.inputs.items() if tensor and name.startswith("tangents_")]

    def kernel(self, name: str) -> Kernel | None:
        """None where a launched kernel's definition was skipped."""
        return self._by_name.get(name)

    def storage_of(self, tensor: Tensor) -> Buffer:
        return self.buffers[self.buffers[tensor.buffer].storage]
