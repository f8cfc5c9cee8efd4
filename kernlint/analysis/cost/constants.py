"""The constants of the cost model. The defaults are first guesses, from which `fitted.py` is fitted.

Cycles are those of one SM, and shares are of a card's data-sheet rates, so they carry over to other cards.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class KernelConstants(NamedTuple):
    launch_us: float = 1.2  # of a kernel that does next to nothing
    overlap: float = 4  # limits add up as a norm of this power: 1 is their sum, and infinity the largest
    memory_efficiency: float = 0.92
    instruction_cycles: float = 1.2  # what a counted instruction takes, against the peak rate
    piece_bytes: float = 48  # memory loses the time of so many to each short piece
    line_cycles: float = 1.8  # to ask L2 for a line, or any part of it
    partial_cycles: float = 2  # more, to write a part of one
    atomic_cycles: float = 3  # for each that L2 performs
    crowded_cycles: float = 12  # from one atomic to the next on the same line
    spill_cycles: float = 4  # for a warp's word of local memory that misses L1
    barrier_cycles: float = 200
    start_cycles: float = 150  # between the starts of two blocks on an SM


class MatmulConstants(NamedTuple):
    launch_us: float = 4  # of the smallest call
    memory_efficiency: float = 0.88
    arithmetic_efficiency: float = 0.8
    unaligned_share: float = 0.6  # of the rate of kernels for the cards before Hopper, at half the alignment
    grouped_share: float = 0.85
    plain_efficiency: float = 0.8  # without tensor cores
    plain_tile_cycles: float = 5000
    tile_cycles: float = 500  # to start and finish one tile of a result
    small_tile_cycles: float = 200  # the least, however small the result
    vector_cycles: float = 300  # the same, where the result is a vector
    split_us: float = 4  # to add up the parts of a sum that was split among the SMs
    addend_cycles: float = 0.6  # for each element that `baddbmm` copies into its result first


class AttentionConstants(NamedTuple):
    """Of one backend in one direction."""

    launch_us: float = 6
    more_passes: float = 0.2  # than one, over its tensors at the card's bandwidth
    query_passes: float = 0.1  # over the queries' share, before and after: their gradient is summed in fp32
    lost: float = 0.2  # by its matmuls, as a share of their time at the peak that such a kernel has
    score_cycles: float = 0.06  # for the softmax
    mask_cycles: float = 0.1  # more for each score
    mask_lost: float = 0.1  # more, since a mask leaves room only for smaller tiles
    dropout_cycles: float = 0.2
    tile_cycles: float = 3000  # to start and finish one tile of queries
    overlap: float = 0.3  # matmuls and softmax add up as a norm of 1 more than this
    fp32_slowness: float = 2  # of `efficient`, in which three TF32 products stand for one in fp32
    wide_lost: float = 0.5  # more by its matmuls, for each doubling of a head beyond 128


_BACKWARD = AttentionConstants(12, 0.3, 2, 0.4, 0.12, 0.2, 0.2, 0.4)
_ATTENTIONS = {
    **dict.fromkeys(("cudnn", "flash", "efficient"), AttentionConstants()),
    **dict.fromkeys(("cudnn backward", "flash backward", "efficient backward"), _BACKWARD),
    # Triton's kernels compute the scores once for the queries' gradient, and again for the keys'.
    **dict.fromkeys(("flex", "tiles"), AttentionConstants(lost=0.8, score_cycles=0.1)),
    **dict.fromkeys(("flex backward", "tiles backward"), _BACKWARD._replace(query_passes=0.1, lost=1.2)),
    "flex tf32": AttentionConstants(lost=4),  # in small tiles
    "flex tf32 backward": _BACKWARD._replace(query_passes=0.1, lost=15),
    # With no tensor cores, each product waits for its operands from shared memory.
    "flex fp32": AttentionConstants(lost=7),
    "flex fp32 backward": _BACKWARD._replace(query_passes=0.1, lost=10),
}


class ConvolutionConstants(NamedTuple):
    """A `_slowness` is against the peak rate, and `_passes` are over the tensors at the card's bandwidth."""

    launch_us: float = 6  # of the result, or of each gradient
    passes: float = 1.2
    layout_passes: float = 2  # to channels-last and back
    slowness: float = 1.3
    input_slowness: float = 1.4  # of the gradient of its input
    weight_slowness: float = 1.6
    strided_slowness: float = 2  # of that of the input under a stride, whose taps differ from point to point
    tile_cycles: float = 1400
    fewest_inputs: float = 32  # fewer channels run as if there were so many
    fewest_outputs: float = 96
    image_slowness: float = 8  # with under 8 channels, which are padded to 4 or 8
    image_cycles: float = 2  # for each of its pixels
    image_result_cycles: float = 0.3  # for each element of its result
    image_weight_slowness: float = 6
    image_weight_cycles: float = 8
    fewest_image_outputs: float = 32

    # Grouped ones.
    merged_channels: float = 32  # narrow groups run as one of this width, mostly of zeros
    grouped_slowness: float = 4
    grouped_weight_slowness: float = 4
    group_us: float = 6  # for the launches of a group that runs on its own
    slicing_passes: float = 2  # to copy those out and back
    long_slowness: float = 10  # of those with a long filter, against the peak of fp32

    # Depthwise ones, against the peak of fp32.
    depthwise_slowness: float = 4
    depthwise_cycles: float = 0.1  # for each element that it writes
    depthwise_backward_slowness: float = 6
    planar_slowness: float = 12  # of those that are not channels-last
    planar_backward_slowness: float = 16
    planar_cycles: float = 1


class OperatorConstants(NamedTuple):
    """Of one family of ATen's kernels. Memory, the SMs and one block each give a time, and those overlap."""

    launch_us: float = 2  # of the smallest call
    passes: float = 1.1  # over the bytes that it needs, at the card's bandwidth
    element_cycles: float = 0.05
    serial_cycles: float = 0.5  # for each element that one block goes through
    row_cycles: float = 50


_OPERATORS = {
    **dict.fromkeys(("pointwise", "fill", "check", "concatenation"), OperatorConstants()),
    **dict.fromkeys(("function", "random", "conversion"), OperatorConstants(element_cycles=0.3)),
    **dict.fromkeys(("strided", "rearrangement", "gather", "bag"), OperatorConstants(3, element_cycles=0.6)),
    **dict.fromkeys(("transposition", "search", "pooling"), OperatorConstants(3, element_cycles=1.5)),
    **dict.fromkeys(("scatter", "resampling", "pooling backward"), OperatorConstants(3, element_cycles=2)),
    **dict.fromkeys(
        ("softmax", "short softmax", "softmax backward"), OperatorConstants(3, 1.2, 0.3, row_cycles=10)
    ),
    **dict.fromkeys(("norm", "norm backward"), OperatorConstants(4, 1.4, 0.4, row_cycles=300)),
    **dict.fromkeys(("batch norm", "batch norm backward", "spread batch norm"), OperatorConstants(8, 2, 0.8)),
    **dict.fromkeys(("foreach", "foreach reduction", "fused optimizer"), OperatorConstants(3, 1.15)),
    **dict.fromkeys(("outer softmax", "outer scan"), OperatorConstants(3, 2, 1, 300)),
    "reduction": OperatorConstants(5, 1.2, 0.15),
    "outer reduction": OperatorConstants(5, 1.3, 0.2),
    "block mask": OperatorConstants(element_cycles=0.2),
    "group norm": OperatorConstants(8, 1.7, 0.8, 1.7),
    "scan": OperatorConstants(4, 1.2, 1.5, 3, 500),
    "resampling backward": OperatorConstants(6, 2, 6),
    "compaction": OperatorConstants(20, 2, 1),
    "selection": OperatorConstants(20, 4, 3, row_cycles=300),
    **dict.fromkeys(("sorted scatter", "embedding backward"), OperatorConstants(50, 1.5, 0.5)),
    "short sort": OperatorConstants(15, 2, 8, row_cycles=500),
    "sort": OperatorConstants(50, 4, 4),
    "fft": OperatorConstants(6, 2, 0.5),
}


class HostConstants(NamedTuple):
    """Not fitted: hosts differ by a factor of two or more."""

    launch_us: float = 18
    matmul_us: float = 20
    call_us: float = 50  # attention, a convolution, a collective
    graph_us: float = 100  # guards and wrappers
    gap_us: float = 1.5  # for which the GPU idles between two launches, however far ahead the host is


class CostConstants(NamedTuple):
    kernels: KernelConstants = KernelConstants()
    matmuls: MatmulConstants = MatmulConstants()
    convolutions: ConvolutionConstants = ConvolutionConstants()
    attentions: Mapping[str, AttentionConstants] = _ATTENTIONS
    operators: Mapping[str, OperatorConstants] = _OPERATORS
    host: HostConstants = HostConstants()
