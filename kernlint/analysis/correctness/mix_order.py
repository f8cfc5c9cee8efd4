"""What a graph's mix-order kernels can bear, in the releases where some of them are wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import offset_at
from kernlint.analysis.correctness.masks import spare_row_adds
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.launches import KernelRun
from kernlint.inductor import mix_order, settings
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.metadata import with_split_size
from kernlint.model.config import LaunchConfig
from kernlint.model.kernel import Kernel

_LARGEST_TUNED = LaunchConfig({"XBLOCK": 1024}, 1)  # tuning has no limit, but nothing larger can win


class UnfusedPair(NamedTuple):
    """A reduction along a tensor's rows and a sum down its columns, which Inductor might fuse."""

    divides: bool  # the fused kernel's XBLOCK is sure to divide the rows
    feeds_a_cat: bool


def takes_split_size(analysis: GraphAnalysis, size: int) -> bool:
    return all(
        _stays_right(analysis, kernel, config)
        for kernel in analysis.graph.kernels
        if kernel.kind == "mix_order"
        for config in candidate_configs(with_split_size(kernel, size), analysis.release, analysis.card)
    )


def takes_any_config(analysis: GraphAnalysis) -> bool:
    return all(_stays_right(analysis, kernel, _LARGEST_TUNED) for kernel in analysis.graph.kernels)


def _stays_right(analysis: GraphAnalysis, kernel: Kernel, config: LaunchConfig) -> bool:
    """A setting also holds for a last, shorter batch, so a row past the end must add nothing."""
    sums = mix_order.unmasked_sums(kernel)
    if not sums or config.blocks.get("XBLOCK") == 1:
        return True
    run = KernelRun(analysis, kernel, next(iter(analysis.launches_of(kernel).values()), None))
    stays_within = mix_order.stays_within_its_rows(kernel, config)
    return stays_within and all(spare_row_adds(run, op) == 0 for op in sums)


def unfused_pairs(analysis: GraphAnalysis) -> Iterator[UnfusedPair]:
    along: dict[int, list[KernelRun]] = defaultdict(list)
    across: dict[int, list[int]] = defaultdict(list)
    for kernel in analysis.graph.kernels:
        for index, launch in analysis.launches_of(kernel).items() if kernel.reductions else ():
            run = KernelRun(analysis, kernel, launch)
            for load in kernel.loads if kernel.kind != "mix_order" else ():
                tensor = launch.tensor(load)
                here, beside = (offset_at(load, {"x": at}, run.values) for at in (0, 1))
                if tensor and len({variable.axis for variable in load.variables}) > 1:
                    is_across = here is not None and beside == here + 1
                    across[tensor.buffer].append(index) if is_across else along[tensor.buffer].append(run)
    for buffer, rows in along.items():
        for index in across.get(buffer, ()):
            yield UnfusedPair(all(map(_would_divide, rows)), _feeds_a_cat(analysis, index))


def _would_divide(run: KernelRun) -> bool:
    analysis, rows, columns = run.analysis, run.length("x"), run.length("r0_")
    if not (rows and columns) or "xnumel" in run.launch.symbolic:
        return False
    split = settings.stated(settings.SPLIT_SIZE, analysis.graph)
    configs = mix_order.fused_configs(run.kernel, rows, columns, analysis.release, analysis.rates.card, split)
    return all(rows % config.blocks["XBLOCK"] == 0 for config in configs)


def _feeds_a_cat(analysis: GraphAnalysis, index: int) -> bool:
    """Whether this reduction, or the second stage that finishes it, writes into a part of a buffer."""
    flow, buffers = analysis.dataflow, analysis.graph.buffers
    later = (at for tensor in flow.writes(index) for at in flow.readers(tensor.buffer))
    stages = [index, *(at for at in later if (kernel := analysis.kernel_at(at)) and kernel.reductions)]
    results = (tensor for stage in stages for tensor in flow.writes(stage))
    return any(
        (tensor.bytes or 0) < (buffers[tensor.buffer].bytes or 1)
        and tensor.shape != buffers[tensor.buffer].shape
        for tensor in results
    )
