"""How a config cuts a launch into blocks, passes, warps and threads."""

from __future__ import annotations

import math
from collections import Counter

from kernlint.analysis.cost.access import Box
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.work import Axes, KernelWork, Stream
from kernlint.analysis.occupancy import resident_blocks
from kernlint.inductor.heuristics.request import axis_name
from kernlint.inductor.launch_configs import tile_shape
from kernlint.model.config import ConfigResources
from kernlint.model.device import WARP_SIZE

_USUAL_REGISTERS = 32


class Tiling:
    def __init__(self, work: KernelWork, resources: ConfigResources, machine: Machine) -> None:
        kernel, config, lengths = work.kernel, resources.config, work.lengths
        sizes = {axis_name(name): max(size, 1) for name, size in tile_shape(kernel, config).items()}
        self.lengths = lengths
        self.tile = {axis: sizes.get(axis, 1) for axis in lengths}
        self.warps = max(config.num_warps, 1)
        self.threads = self.warps * WARP_SIZE
        # What one block goes through, in all its passes.
        self.span = {axis: min(size, lengths[axis]) for axis, size in self.tile.items()}
        reduced = [axis for axis in lengths if axis.startswith("r")]
        if kernel.kind == "reduction":
            parts = max(config.blocks.get("RSPLIT", 1), 1)  # of a cooperative reduction
            self.span |= {axis: -(-lengths[axis] // (parts if axis == reduced[0] else 1)) for axis in reduced}
        if kernel.kind == "mix_order" and "x" in lengths:
            self.span["x"] = min(max(config.blocks.get("RSPLIT_SIZE", 1), 1), lengths["x"])
        self.grid_box, self.block_box = tuple(lengths.items()), tuple(self.span.items())
        self.pass_box = tuple(self.tile.items())
        self.passes: dict[int | None, int] = {None: 1}
        for loop in sorted(kernel.loops, key=lambda loop: loop.id):
            axis = axis_name(str(loop.step))
            own = -(-self.span[axis] // self.tile[axis]) if axis in lengths else 1
            self.passes[loop.id] = own * self.passes[loop.parent]
        self.blocks = math.prod(-(-lengths[axis] // span) for axis, span in self.span.items())
        fitting = resident_blocks(
            machine.card, self.threads, resources.registers or _USUAL_REGISTERS, resources.shared_bytes or 0
        )
        self.resident = max(min(fitting, -(-self.blocks // machine.sms)), 1)  # on one SM
        self.at_once = min(self.resident * machine.sms, self.blocks)
        votes: Counter[str] = Counter()
        for stream in work.streams:
            if (inner := stream.pattern.inner) and self.tile[inner.axis] > 1:
                votes[inner.axis] += self.size(stream.axes)
        self.main_axis = max(votes, key=votes.__getitem__, default=list(lengths)[-1])
        self._vectors: dict[tuple[str | None, Axes], int] = {}
        for stream in work.streams:
            key = self.fastest(stream), stream.axes
            self._vectors[key] = max(self._vectors.get(key, 1), stream.vector)
        vector = max((n for (axis, _), n in self._vectors.items() if axis == self.main_axis), default=1)
        self.side_by_side = self._deal(tuple(lengths), self.main_axis, vector, self.threads)

    def size(self, axes: Axes) -> int:
        return math.prod([self.tile[axis] for axis in axes])

    def held(self, axis: str) -> float:
        """The elements of one thread along an axis."""
        return self.tile[axis] / self.side_by_side[axis]

    def fastest(self, stream: Stream) -> str | None:
        """The axis that a warp's threads go along for this access."""
        inner = stream.pattern.inner
        if inner and self.tile[inner.axis] > 1:
            return inner.axis
        tiled = [axis for axis in stream.axes if self.tile[axis] > 1]
        return self.main_axis if self.main_axis in tiled else next(reversed(tiled), None)

    def vector(self, stream: Stream) -> int:
        """The neighbours that a thread holds. Loads of one shape share the widest layout among them."""
        axis = self.fastest(stream)
        widest = self._vectors[axis, stream.axes] if stream.access.kind == "load" else stream.vector
        return max(min(widest, self.size(stream.axes) // self.threads, self.tile.get(axis or "", 1)), 1)

    def warp_box(self, stream: Stream) -> Box:
        """The indices among which one instruction of a warp falls."""
        fastest, vector = self.fastest(stream), self.vector(stream)
        lanes = self._deal(stream.axes, fastest, vector, WARP_SIZE)
        return tuple((axis, count * (vector if axis == fastest else 1)) for axis, count in lanes.items())

    def box_of_blocks(self, count: float) -> Box:
        """The indices of so many blocks, in the order in which the GPU starts them."""
        box = {}
        for axis in sorted(self.lengths):  # reduction axes, then x, y and z
            along = min(count, -(-self.lengths[axis] // self.span[axis]))
            box[axis], count = min(self.span[axis] * along, self.lengths[axis]), max(count / along, 1)
        return tuple(box.items())

    def _deal(self, axes: Axes, fastest: str | None, vector: int, threads: int) -> dict[str, int]:
        """Threads fill the fastest axis, a vector each, and then the others."""
        vector = max(min(vector, self.size(axes) // self.threads), 1)
        counts = {}
        for axis in sorted(axes, key=lambda axis: (axis != fastest, -axes.index(axis))):
            counts[axis] = max(min(threads, self.tile[axis] // (vector if axis == fastest else 1)), 1)
            threads //= counts[axis]
        return counts
