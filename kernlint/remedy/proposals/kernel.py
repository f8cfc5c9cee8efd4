"""What one slow kernel proposes, from what limits it and from its ops."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernlint.analysis.cost.faults import aten_name, repeated_functions
from kernlint.analysis.graph import GraphAnalysis
from kernlint.inductor import settings
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.finding import Remedy
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.text import format_bytes

# Inductor turns these into atomics. ATen sorts the indices first, or packs two half-precision values.
_SCATTERS = frozenset(
    """scatter_add scatter_reduce index_add index_reduce index_put _unsafe_index_put
    _unsafe_masked_index_put_accumulate embedding_dense_backward""".split()
)
# Inlined, each of these puts its index arithmetic and its scattered loads into every reader.
_GATHERS = frozenset(
    """_unsafe_index _unsafe_masked_index index index_select gather embedding cat constant_pad_nd roll flip
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    pixel_shuffle pixel_unshuffle upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d
    grid_sampler_2d im2col repeat""".split()
)
# ATen has a kernel written by hand for each of these, where Inductor generates one from simpler ops.
_HAND_WRITTEN = frozenset(
    """native_group_norm native_group_norm_backward native_layer_norm native_layer_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm_backward
    _fused_rms_norm _fused_rms_norm_backward _softmax _softmax_backward_data _log_softmax
    _log_softmax_backward_data max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d
    avg_pool2d_backward avg_pool3d avg_pool3d_backward _adaptive_avg_pool2d adaptive_max_pool2d
    reflection_pad2d_backward grid_sampler_2d col2im unfold_backward argmax argmin cumsum sort""".split()
)
_LEAST_REPEATS = 4


def may_be_faster_in_aten(op: str) -> bool:
    return op in _SCATTERS or op in _HAND_WRITTEN


def for_kernel(analysis: GraphAnalysis, kernel: Kernel, limited_by: str | None) -> tuple[Remedy, ...]:
    """The most promising first. `limited_by` is one of the cost model's causes."""
    ranked = sorted(likely_remedies(analysis, kernel, limited_by), key=lambda pair: -pair[1])
    return tuple(remedy for remedy, _ in ranked)


def likely_remedies(
    analysis: GraphAnalysis, kernel: Kernel, limited_by: str | None
) -> Iterator[tuple[Remedy, float]]:
    """Each with the probability that it takes the kernel's waste away."""
    if kernel.kind in ("user", "template", "foreach") or limited_by == "launch":
        return
    ops = [op.removeprefix("aten.") for op in kernel.source_ops]  # each comes after those that it reads
    badly_addressed = limited_by in ("access", "parallelism")
    cut = partial(_cut, analysis, kernel)
    has_atomics = any(access.kind == "atomic" for access in kernel.accesses)
    for op in filter(_SCATTERS.__contains__, ops if has_atomics else ()):
        summary = f"leave {op} to ATen, so that its atomics no longer hold up the rest of this kernel"
        yield from cut(knobs.lowering(summary, aten=[op]), 0.5 if limited_by == "atomics" else 0.3, tensors=1)
    if limited_by == "atomics":
        return
    # A reduction that gathers is neither split nor tiled for the memory that it reads.
    probability = (0.6 if badly_addressed else 0.2) if kernel.reductions else 0.05
    for op in filter(_GATHERS.__contains__, ops if kernel.reductions else ops[:-1]):
        summary = f"store the result of {op}, so that this kernel reads it in order"
        yield from cut(knobs.lowering(summary, store=[op]), probability, tensors=1)
    if functions := sorted(_repeated_functions(analysis, kernel).intersection(ops)):
        summary = f"store the result of {' and '.join(functions)}, so that each value is computed once"
        yield knobs.lowering(summary, store=functions), 0.5 if limited_by == "arithmetic" else 0.1
    if (layout := layout_off(analysis)) and _handles_images(analysis, kernel):
        probability = 0.4 if badly_addressed else 0.2
        yield layout, probability if analysis.graph.phase == "inference" else probability / 4
    for op in [op for op in ops if op in _HAND_WRITTEN and (kernel.reductions or "pool" in op)][-1:]:
        summary = f"leave {op} to ATen, which has a kernel for it"
        yield from cut(knobs.lowering(summary, aten=[op]), 0.1, tensors=2)


def _cut(
    analysis: GraphAnalysis, kernel: Kernel, remedy: Remedy, probability: float, tensors: int
) -> Iterator[tuple[Remedy, float]]:
    """A remedy that cuts the kernel apart, unless the `tensors` between its parts cost half its waste."""
    launches = analysis.launches_of(kernel).items()
    index, launch = max(launches, key=lambda item: analysis.times[item[0]].us, default=(0, None))
    if launch is None or (work := analysis.cost.work(kernel, launch)) is None:
        yield remedy, probability
        return
    loads_half = any(load.dtype in HALF_PRECISION for load in kernel.loads)
    is_half = loads_half and "aten._to_copy" not in kernel.source_ops
    size = tensors * math.prod(work.lengths.values()) * (2 if is_half else 4)
    if analysis.cost.pass_over(2 * size) < analysis.times[index].above_roofline_us / 2:
        caveat = f"It stores up to {format_bytes(size)} more here, and applies to every use of the op."
        yield replace(remedy, caveat=caveat), probability


def layout_off(analysis: GraphAnalysis) -> Remedy | None:
    """For a graph whose convolutions read channels-last tensors, which is mostly Inductor's choice."""
    graph = analysis.graph
    images = (call.reads[0] for call in graph.calls if "convolution" in call.target and call.reads)
    if not settings.in_force(settings.LAYOUT, graph) or not any(map(_is_channels_last, images)):
        return None
    summary = "layout_optimization=False spares the kernels around convolutions the channels-last layout"
    offer = knobs.offer({settings.LAYOUT: False}, summary, graph.release)
    return offer if isinstance(offer, Remedy) else None


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.strides is not None and len(tensor.strides) == 4 and tensor.strides[1] == 1


def _handles_images(analysis: GraphAnalysis, kernel: Kernel) -> bool:
    launches = analysis.launches_of(kernel).values()
    return any(_is_channels_last(tensor) for launch in launches for tensor in launch.tensors.values())


def _repeated_functions(analysis: GraphAnalysis, kernel: Kernel) -> set[str]:
    works = (analysis.cost.work(kernel, launch) for launch in analysis.launches_of(kernel).values())
    return {aten_name(op.opcode) for work in works if work for op in repeated_functions(work, _LEAST_REPEATS)}
