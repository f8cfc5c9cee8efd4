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


class LibraryConstants(NamedTuple):
    """A `_us` is what the smallest such call takes. `_passes` are over all of a call's tensors."""

    memory_efficiency: float = 0.88
    arithmetic_efficiency: float = 0.8
    older_share: float = 0.6  # of that, for kernels written for the cards before Hopper

    matmul_us: float = 4
    tile_cycles: float = 500  # to start and finish one tile of a result
    addend_passes: float = 3  # of `baddbmm`

    attention_us: float = 5
    score_cycles: float = 0.1  # for the softmax
    backward_matmuls: float = 5  # against two forward
    gradient_passes: float = 3
    efficient_slowness: float = 1.6  # of that backend against flash attention

    backward_slowness: float = 1.4  # of a convolution's gradients, for each operation
    fewest_inputs: float = 32  # fewer channels run as if there were so many
    odd_channels: float = 16  # the same for under 8 channels, as an image has
    depthwise_slowness: float = 4  # against the peak of fp32
    planar_slowness: float = 2  # of a depthwise one that is not channels-last


class OperatorConstants(NamedTuple):
    """Of one family of ATen's kernels. The last three give times that overlap."""

    launch_us: float = 2  # of the smallest call
    passes: float = 1.1  # over the bytes that it needs, at the card's bandwidth
    element_cycles: float = 0.05
    serial_cycles: float = 0.5  # for each element that one block goes through


_OPERATORS = {
    **dict.fromkeys(("pointwise", "fill", "check", "concatenation"), OperatorConstants()),
    **dict.fromkeys(("function", "random", "conversion"), OperatorConstants(element_cycles=0.3)),
    **dict.fromkeys(("strided", "rearrangement", "gather", "bag"), OperatorConstants(3, element_cycles=0.6)),
    **dict.fromkeys(("transposition", "search", "pooling"), OperatorConstants(3, element_cycles=1.5)),
    **dict.fromkeys(("scatter", "resampling", "pooling backward"), OperatorConstants(3, element_cycles=2)),
    **dict.fromkeys(("softmax", "softmax backward", "norm"), OperatorConstants(3, 1.4, 0.4)),
    **dict.fromkeys(("norm backward", "batch norm", "batch norm backward"), OperatorConstants(8, 2, 0.8)),
    **dict.fromkeys(("foreach", "foreach reduction", "fused optimizer"), OperatorConstants(3, 1.15)),
    **dict.fromkeys(("outer softmax", "outer scan"), OperatorConstants(3, 2, 1, 300)),
    "reduction": OperatorConstants(5, 1.2, 0.15),
    "group norm": OperatorConstants(8, 1.7, 0.8, 1.7),
    "scan": OperatorConstants(4, 1.2, 1.5, 3),
    "resampling backward": OperatorConstants(6, 2, 6),
    "compaction": OperatorConstants(20, 2, 1),
    "selection": OperatorConstants(20, 4, 3),
    "sorted scatter": OperatorConstants(50, 2, 1),
    "short sort": OperatorConstants(15, 2, 8),
    "sort": OperatorConstants(50, 4, 4),
    "fft": OperatorConstants(6, 2, 0.5),
}


class HostConstants(NamedTuple):
    """Not fitted: hosts differ by a factor of two or more."""

    launch_us: float = 18
    matmul_us: float = 20
    call_us: float = 50  # attention, a convolution, a collective
    graph_us: float = 100  # guards and wrappers


class CostConstants(NamedTuple):
    kernels: KernelConstants = KernelConstants()
    library: LibraryConstants = LibraryConstants()
    operators: Mapping[str, OperatorConstants] = _OPERATORS
    host: HostConstants = HostConstants()
