"""What a graph's launches must look like in a trace."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from kernlint.analysis.arithmetic import kernel_kind
from kernlint.analysis.traffic import launch_traffic, launch_values
from kernlint.inductor.grid import launch_grid
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.metadata import metadata
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE, Card
from kernlint.model.graph import Graph, Launch
from kernlint.model.kernel import PLAIN_KINDS, Kernel
from kernlint.model.trace import GpuEvent

_OF_THE_ROOFLINE = 0.8  # a card may be clocked above its data sheet
_BLOCK_SIZES = [1 << power for power in range(21)]


def fits_shape(event: GpuEvent, kernel: Kernel, launch: Launch | None, config: LaunchConfig) -> bool:
    """Whether `config` gives the block and grid that the event ran with."""
    warp_size = (kernel.device and kernel.device.warp_size) or WARP_SIZE
    return event.threads in (None, config.num_warps * warp_size) and _fits_grid(event, kernel, launch, config)


def _fits_grid(event: GpuEvent, kernel: Kernel, launch: Launch | None, config: LaunchConfig) -> bool:
    if not event.grid or kernel.kind not in PLAIN_KINDS:
        return True
    grid = launch_grid(kernel, launch_values(kernel, launch), config)
    return grid is None or (grid[0], math.prod(grid)) == (event.grid[0], math.prod(event.grid))


class LaunchFit(NamedTuple):
    """How well an event's grid and block go with a launch."""

    is_possible: bool  # some config gives its grid
    is_usual: bool  # one of Inductor's candidates gives both, or Inductor tunes beyond them
    is_candidate: bool  # one of Inductor's candidates gives both


class Expected:
    """One launch. A kernel that came without its wrapper has a negative `index`."""

    def __init__(self, graph: Graph, index: int, kernel: Kernel, card: Card | None, is_ordered: bool) -> None:
        action = graph.actions[index] if index >= 0 else None
        self._graph, self._kernel, self._card = graph, kernel, card
        self._launch = action if isinstance(action, Launch) else None
        self._fits: dict[object, LaunchFit] = {}
        self.index, self.is_ordered = index, is_ordered
        self.name, self.kind = kernel.function, kernel_kind(kernel)
        self.is_dynamic = bool(self._launch and self._launch.symbolic)
        self.sizes = tuple(self._launch.scalars.values()) if self._launch else ()

    def is_too_fast(self, event: GpuEvent, card: Card | None) -> bool:
        """Whether the card could not have moved this launch's bytes in the event's time."""
        if not (card and card.bandwidth and self._sure_bytes):
            return False
        from_memory = self._sure_bytes - (card.l2_bytes or 0)
        return event.time_us < _OF_THE_ROOFLINE * from_memory * 1e6 / card.bandwidth

    @cached_property
    def _sure_bytes(self) -> int:
        """0 where masks or indices decide how much is moved."""
        kernel = self._kernel
        if kernel.kind not in PLAIN_KINDS or any(a.guarded or a.indirect for a in kernel.accesses):
            return 0
        traffic = launch_traffic(kernel, self._launch)
        return traffic.total if traffic else 0

    @cached_property
    def _configs(self) -> Sequence[LaunchConfig]:
        chosen = self._graph.run and self._graph.run.chosen.get(self._kernel.name)
        candidates = candidate_configs(self._kernel, self._graph.release, self._card)
        return (*candidates, *([chosen.config] if chosen else ()))

    def fit(self, event: GpuEvent) -> LaunchFit:
        if (key := (event.grid, event.threads)) not in self._fits:
            kernel, launch = self._kernel, self._launch
            usual = any(_fits_grid(event, kernel, launch, config) for config in self._configs)
            is_candidate = any(fits_shape(event, kernel, launch, config) for config in self._configs)
            self._fits[key] = LaunchFit(
                usual or self._any_blocks_give(event),
                is_candidate or not self._configs or metadata(kernel).coordinate_descent,
                is_candidate,
            )
        return self._fits[key]

    def _any_blocks_give(self, event: GpuEvent) -> bool:
        """Block sizes are powers of two. A long y axis is folded into z, so it is left unchecked."""
        smallest = LaunchConfig({"RSPLIT_SIZE": 1}, 1)
        if not event.grid or _fits_grid(event, self._kernel, self._launch, smallest):
            return True
        values = launch_values(self._kernel, self._launch)
        counts = event.grid[: 2 if event.grid[2:] in ((), (1,)) else 1]
        return all(
            any(-(-(values.get(f"{axis}numel") or 1) // size) == count for size in _BLOCK_SIZES)
            for axis, count in zip("xy", counts, strict=False)
        )


def expected_launches(graph: Graph, card: Card | None) -> list[Expected]:
    if not graph.has_wrapper:
        return [Expected(graph, ~at, kernel, card, False) for at, kernel in enumerate(graph.kernels)]
    launches = {index: action for index, action in enumerate(graph.actions) if isinstance(action, Launch)}
    is_ordered = graph.complete and not any(launch.conditional for launch in launches.values())
    return [
        Expected(graph, index, kernel, card, is_ordered)
        for index, launch in launches.items()
        if (kernel := graph.kernel(launch.kernel)) and kernel.function and kernel.kind != "cpp"
    ]
