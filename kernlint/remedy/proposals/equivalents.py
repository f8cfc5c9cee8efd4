"""A plain torch setting that does what a launch config would, so that a program needs no kernlint."""

from __future__ import annotations

from collections.abc import Sequence

from kernlint.inductor.launch_configs import candidate_configs, describe
from kernlint.inductor.metadata import WORKSPACE, metadata, with_split_size
from kernlint.inductor.settings import SPLIT_SIZE
from kernlint.model.config import LaunchConfig
from kernlint.model.finding import Remedy
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import config_table

_SPLIT_SIZES = (128, 64, 32, 16)
_MOST_EXTRA_TRAFFIC = 0.05  # of the kernel's own, from the larger workspace


def equivalent_setting(
    config: LaunchConfig, flagged: Sequence[tuple[Graph, Kernel]], graphs: Sequence[Graph]
) -> Remedy | None:
    """A split size under which Inductor chooses `config` by itself, if no other kernel would feel it."""
    affected = {
        (graph.id, kernel.name) for graph in graphs for kernel in graph.kernels if kernel.kind == "mix_order"
    }
    if not flagged or affected != {(graph.id, kernel.name) for graph, kernel in flagged}:
        return None
    for size in _SPLIT_SIZES:
        if all(_gives(config, size, *place) and _is_cheap(size, *place) for place in flagged):
            summary = f"a split size of {size} makes Inductor choose {describe(config)}"
            return Remedy("option", summary, Change({SPLIT_SIZE: size}))
    return None


def _gives(config: LaunchConfig, size: int, graph: Graph, kernel: Kernel) -> bool:
    candidates = candidate_configs(with_split_size(kernel, size), graph.release)
    return [config_table(candidate) for candidate in candidates] == [config_table(config)]


def _is_cheap(size: int, graph: Graph, kernel: Kernel) -> bool:
    launch = next((launch for launch in graph.launches if launch.kernel == kernel.name), None)
    sizes = {name: tensor.bytes for name, tensor in launch.tensors.items()} if launch else {}
    workspace, split = sizes.get(WORKSPACE), metadata(kernel).split_size
    if workspace is None or split is None:
        return False
    written_and_read = 2 * workspace * (split / size - 1)
    return written_and_read <= _MOST_EXTRA_TRAFFIC * sum(filter(None, sizes.values()))
