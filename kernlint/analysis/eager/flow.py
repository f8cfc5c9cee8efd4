"""Follows each tensor of a watched step from the eager operator that writes it to the work that reads it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from kernlint.analysis.step.phases import Round
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Call, Tensor, tensors_in, total_bytes
from kernlint.model.observed import Ran, Resized

_Operands = list[tuple[Tensor, int]]  # with their bytes


@dataclass(eq=False)
class EagerValue:
    """What a block of memory holds from one write to the next."""

    block: Hashable
    tensor: Tensor
    writer: StepWork | None = None  # None if no eager operator of this step wrote all of it
    readers: dict[StepWork, int] = field(default_factory=dict)  # with the bytes that each reads
    is_state: bool = False  # it is left in a weight or the like, or in a block that was there before


class EagerFlow:
    """Of the optimizer's work, or of all the rest."""

    def __init__(self, watched: Round, in_optimizer: bool) -> None:
        self.round = watched
        self.reads: dict[StepWork, list[EagerValue]] = {}
        self.writes: dict[StepWork, list[EagerValue]] = {}
        step = watched.observed
        self.roles: dict[Hashable, str] = {block.id: block.role for block in step.blocks if block.role}
        self.sizes: dict[Hashable, int] = {block.id: block.bytes for block in step.blocks}  # the largest
        lasting = {block for block, size in self.sizes.items() if size}
        self.lives: dict[Hashable, range] = {}  # of the blocks that the step makes, in events
        for index, event in enumerate(step.events):
            if isinstance(event, Resized) and event.block not in lasting:
                self.sizes[event.block] = max(self.sizes[event.block], event.bytes)
                start = self.lives.get(event.block, range(index, index)).start
                self.lives[event.block] = range(start, len(step.events) if event.bytes else index)
        self.has_blocks = any(isinstance(event, Ran) and event.outputs for event in step.events)
        self._current: dict[Hashable, EagerValue] = {}
        self._operands: dict[int, tuple[_Operands, _Operands]] = {}  # equal operators share one call
        for work in (each for each in watched.work.values() if (each.phase == "optimizer") == in_optimizer):
            if work.call:
                self._add_operator(work, work.call)
            else:
                self._add_graph(work)
        for key, value in self._current.items():
            value.is_state = key in lasting or key in self.roles

    def _add_graph(self, work: StepWork) -> None:
        for block in getattr(work.event, "inputs", ()):
            if value := self._current.get(block):
                value.readers[work] = value.tensor.bytes or 0

    def _add_operator(self, work: StepWork, call: Call) -> None:
        if id(call) not in self._operands:
            self._operands[id(call)] = _operands(work, call)
        given, written = self._operands[id(call)]
        reads, writes = self.reads.setdefault(work, []), self.writes.setdefault(work, [])
        for block, (tensor, size) in zip(self._blocks(work, "inputs", given), given, strict=False):
            value = self._current.get(block) or self._current.setdefault(block, EagerValue(block, tensor))
            value.readers[work] = size
            reads.append(value)
        for block, (tensor, size) in zip(self._blocks(work, "outputs", written), written, strict=False):
            if 2 * size > self.sizes.get(block, 0):
                value = self._current[block] = EagerValue(block, tensor, work)
            else:  # a slice, which need not be the one that the next operator takes
                value = EagerValue(block, tensor, work, is_state=True)
            writes.append(value)

    def _blocks(self, work: StepWork, side: str, operands: _Operands) -> Sequence[Hashable]:
        """Where a capture names none, a tensor is taken for the latest of its type and size."""
        if self.has_blocks:
            return getattr(work.event, side, ())
        return [(tensor.dtype, tensor.elements) for tensor, _ in operands]


def _operands(work: StepWork, call: Call) -> tuple[_Operands, _Operands]:
    """What it reads and writes on the device. A gather reads only what it picks, and `zeros_like` nothing."""
    most = (work.bytes_moved or 0) - total_bytes(call.writes) if work.times[0].is_known else math.inf
    given = (tensor for tensor in tensors_in((*call.args, *call.kwargs.values())) if most and not tensor.host)
    read = [(tensor, int(min(tensor.bytes or 0, max(most, 0)))) for tensor in given]
    return read, [(tensor, tensor.bytes or 0) for tensor in call.writes if not tensor.host]
