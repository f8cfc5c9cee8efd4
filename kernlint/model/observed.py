"""The steps of a captured process: each operator, graph call and change of memory, in order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from kernlint.model.run import UserLine

Count = Annotated[int, Meta(ge=0, lt=1 << 62)]


class CallSite(NamedTuple):
    """Where the program was. In a backward pass, where it was in the forward pass."""

    line: UserLine | None
    module: str | None
    eager_function: str | None  # the innermost around it that Dynamo gave up on, or a call of torch's own
    in_optimizer: bool
    callers: tuple[UserLine, ...] = ()  # from the outside in, as far as the outermost module
    no_grad: bool = False


class Operand(Struct, frozen=True):
    dtype: str
    shape: tuple[Count, ...] | None
    strides: tuple[int, ...] | None
    host: Literal["pageable", "pinned"] | None = None  # None on the device


Argument = Operand | bool | int | str | tuple[Operand | bool | int, ...] | None


class Operator(Struct, frozen=True, array_like=True):
    target: str  # "aten.add"
    args: tuple[Argument, ...]
    kwargs: tuple[tuple[str, Argument], ...]
    writes: tuple[Operand, ...]
    in_background: bool  # a collective that is asynchronous, or on a stream of its own
    on_side_stream: bool = False
    group_size: Annotated[int, Meta(gt=0, lt=1 << 32)] | None = None  # the ranks of a collective


class MemoryBlock(Struct, frozen=True, array_like=True):
    """An allocation on the device."""

    id: int
    bytes: Count  # when the step began
    place: Count  # where it was made; for a weight and what belongs to one, its module
    role: Literal["weights", "gradients", "optimizer state"] | None
    name: str | None


class Resized(Struct, frozen=True, array_like=True, tag="size"):
    """Before the operator that makes the block, and after the graph that does. 0 frees it."""

    block: int
    bytes: Count


class Ran(Struct, frozen=True, array_like=True, tag="op"):
    op: Count
    place: Count
    # The blocks that it was given, and those that it made or changed. Earlier captures lack them.
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


class Called(Struct, frozen=True, array_like=True, tag="call"):
    graph: str  # its key in the capture
    place: Count
    compile_id: str | None
    inputs: tuple[int | None, ...]  # blocks
    outputs: tuple[int | None, ...]
    dropped: tuple[int, ...]  # the inputs that nothing else held
    size: Count | None = None  # with symbolic sizes: one figure for them, to compare calls by


class Entered(Struct, frozen=True, array_like=True, tag="phase"):
    phase: Literal["forward", "backward", "optimizer"]  # "forward" is all that is neither of the others


Event = Resized | Ran | Called | Entered


@dataclass(frozen=True, slots=True)
class ObservedStep:
    device: str
    gpu: str | None
    ended: bool  # if not, it is what followed the last step, or all of a program that showed none
    whole: bool  # from the end of one step to the end of the next
    steady: bool  # nothing was compiled in it
    sees_ops: bool  # on a real device, eager operators are not watched while there is compiling to do
    places: tuple[CallSite, ...] = field(repr=False)
    ops: tuple[Operator, ...] = field(repr=False)
    blocks: tuple[MemoryBlock, ...] = field(repr=False)
    events: tuple[Event, ...] = field(repr=False)
    allocated: int | None = None  # by torch's allocator at its end, on a real GPU
    allocator_peak: int | None = None  # since the program began or last reset it, autotuning included
    number: int | None = None  # among the watched steps
    matmul_precision: str | None = None
    expandable_segments: bool = False  # of torch's allocator


class WatchedStep(Struct, frozen=True, array_like=True):
    """A step in outline. A capture has every one, and only some of them in full."""

    kind: Count  # steps of one kind run the same operators and graphs from the same lines
    size: Count  # rises with the sizes of its tensors
    top: Count  # the most bytes that were alive between its graphs
    held: Count  # at its end
    unit: str  # what was taken for a step then
    whole: bool
    steady: bool
    sees_ops: bool


class GrowingMemory(NamedTuple):
    """The tensors that one line makes, if they hold more after every step."""

    line: UserLine | None
    kept_at: UserLine | None  # where they were last detached
    is_kept: bool  # those of earlier steps stay alive. If not, a larger one replaces each
    bytes_per_step: int
    bytes: int  # at the end
