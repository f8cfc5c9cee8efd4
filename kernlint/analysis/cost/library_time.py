"""How long library calls take: matmuls, attention and convolutions by shape, and the rest by their family."""

from __future__ import annotations

import math

from kernlint.analysis.arithmetic import ALIGNED_BYTES, AttentionShape, ConvolutionShape, MatmulShape, Shape
from kernlint.analysis.cost.constants import (
    AttentionConstants,
    ConvolutionConstants,
    CostConstants,
    MatmulConstants,
    OperatorConstants,
)
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.operator_work import OperatorWork
from kernlint.analysis.occupancy import round_up
from kernlint.model.dtypes import HALF_PRECISION, item_bytes

_Limits = tuple[
    float, float, float
]  # microseconds: those that are fixed, of memory alone, of arithmetic alone
_TILE = 128
# These are round figures and not fitted.
_EMPTY_US = 2
_OVERLAP = 3  # memory and arithmetic add up as a norm of this power
_FP8_SHARE = 0.85  # of the rate of other types: its sums are carried in fp32 now and then
_UNALIGNED = 1.4  # slower by this factor for each halving of the alignment
_THROTTLED, _THROTTLING_US = 0.15, 3000  # the most time that the power limit adds, and where it adds half
_L2_BYTES = 32  # that an SM gets from the L2 cache in a cycle
_FUNCTION_CYCLES = 0.45  # for each score, of a function such as tanh
_SPLIT_FROM = 2048  # the length of a sum
_IMAGE_CHANNELS = 8
_GROUP_WIDTHS, WIDE_GROUP = (4, 8, 16, 32), 64
MOST_TAPS = 32  # beyond these, a group on its own often runs without the tensor cores


def shaped_us(
    shape: Shape, size: float, tf32: bool, machine: Machine, c: CostConstants
) -> tuple[float, bool]:
    """The time of a call that moves `size` bytes, and whether arithmetic limits it."""
    one_pass = size / machine.memory_bytes
    if not shape.operations:  # an empty tensor
        return _EMPTY_US + one_pass, False
    if isinstance(shape, MatmulShape):
        fixed, memory, arithmetic = _matmul(shape, one_pass, tf32, machine, c.matmuls)
    elif isinstance(shape, AttentionShape):
        fixed, memory, arithmetic = _attention(shape, one_pass, machine, c.attentions[attention_kind(shape)])
    else:
        fixed, memory, arithmetic = _convolution(shape, one_pass, machine, c.convolutions)
    return fixed + _overlapped(memory, arithmetic), arithmetic > memory


def _matmul(shape: MatmulShape, one_pass: float, tf32: bool, machine: Machine, c: MatmulConstants) -> _Limits:
    """Small sides are padded to the tensor cores' tiles, and each tile has a cost of its own."""
    short, long = sorted((shape.m, shape.n))
    is_plain = shape.dtype == "float64" or (shape.dtype == "float32" and not tf32)
    rate = machine.matmul_peak(shape.dtype, tf32) * (
        c.plain_efficiency if is_plain else c.arithmetic_efficiency
    )
    fixed = c.launch_us
    if shape.adds_a_matrix:  # which is first copied into the result, and read from there
        elements = shape.batch * shape.m * shape.n
        each_way = elements * (item_bytes(shape.dtype) or 2) / machine.memory_bytes
        fixed += max(c.addend_cycles * elements / machine.sms / machine.cycles, each_way)
        one_pass += each_way
    # Each product of a batch reads a shared operand anew.
    shared = shape.batch * shape.shared_bytes / (_L2_BYTES * machine.sms * machine.cycles)
    memory = max(one_pass / c.memory_efficiency, shared)
    if short == 1:  # a matrix and a vector are not padded
        blocks = shape.batch * math.ceil(long / _TILE)
        return (
            fixed,
            memory,
            shape.operations / rate + blocks * c.vector_cycles / machine.sms / machine.cycles,
        )
    rate *= _FP8_SHARE if (shape.dtype or "").startswith("float8") else 1
    rate *= c.grouped_share if shape.is_grouped else 1
    if shape.alignment < ALIGNED_BYTES and not is_plain:
        slower = _UNALIGNED ** (math.log2(ALIGNED_BYTES / shape.alignment) - 1)
        rate, memory = c.unaligned_share * machine.older_peak(shape.dtype) / slower, memory * slower
    padded = (
        2
        * shape.batch
        * round_up(short, 8)
        * round_up(long, 16 if long < _TILE else 64)
        * round_up(shape.k, 16)
    )
    tiles = shape.batch * math.ceil(short / _TILE) * math.ceil(long / _TILE)
    filled = min(short / _TILE, 1) * min(long / _TILE, 1)
    each = c.small_tile_cycles + filled * (c.plain_tile_cycles if is_plain else c.tile_cycles)
    fixed += c.split_us * (2 * tiles < machine.sms and shape.k >= _SPLIT_FROM)
    # A long one on the tensor cores reaches the card's power limit, which lowers the clock.
    busy = shape.operations / machine.matmul_peak(shape.dtype, tf32) * (not is_plain)
    throttled = _THROTTLED * busy * busy / (busy + _THROTTLING_US)
    return fixed, memory, padded / rate + throttled + tiles * each / machine.sms / machine.cycles


def attention_kind(shape: AttentionShape) -> str:
    """A key of `CostConstants.attentions`."""
    precision = (" tf32" if shape.tf32 else " fp32") * (shape.backend == "flex" and shape.dtype == "float32")
    return shape.backend + precision + " backward" * shape.backward


def _attention(shape: AttentionShape, one_pass: float, machine: Machine, c: AttentionConstants) -> _Limits:
    """Each score costs its matmuls, and a softmax that the other units compute."""
    queries, keys = round_up(shape.queries, 64 if shape.queries > 16 else 16), round_up(shape.keys, 64)
    scores = shape.rows * queries * (min((keys + _TILE) / 2, keys) if shape.causal else keys)
    if shape.backend in ("flash", "efficient"):
        rate = machine.older_peak(shape.dtype) / (1 if shape.dtype in HALF_PRECISION else c.fp32_slowness)
    else:
        rate = machine.matmul_peak(shape.dtype, shape.tf32)
    operations = 2 * (5 if shape.backward else 2) * scores * round_up(shape.head_dim, 32)
    lost = c.lost + c.mask_lost * shape.masked + c.wide_lost * max(math.log2(shape.head_dim / _TILE), 0)
    matmuls = operations * (1 + lost) / rate
    each = c.score_cycles + c.mask_cycles * shape.masked + c.dropout_cycles * shape.dropout
    each += _FUNCTION_CYCLES * shape.functions * (1 + shape.backward)
    per_cycle = 1 / machine.sms / machine.cycles
    fixed = c.launch_us + one_pass * c.query_passes * shape.queries / (shape.queries + shape.keys)
    memory = one_pass * (1 + c.more_passes)
    if shape.backend == "tiles" and shape.causal and shape.queries <= _TILE < shape.keys:
        memory /= 2  # with few queries, the keys that it skips are never read
    tiles = shape.rows * queries / _TILE * c.tile_cycles * per_cycle
    return fixed, memory, tiles + _overlapped(matmuls, scores * each * per_cycle, power=1 + c.overlap)


def _convolution(
    shape: ConvolutionShape, one_pass: float, machine: Machine, c: ConvolutionConstants
) -> _Limits:
    """The result and each gradient is a kernel of its own."""
    count = len(shape.results)
    memory = c.passes * one_pass * (1 if count < 2 else 4 / 3)  # each goes through two of the three images
    fixed = count * c.launch_us
    if shape.inputs <= 1 and shape.outputs < _IMAGE_CHANNELS:
        return fixed, memory, _depthwise_us(shape, machine, c)
    # cuDNN turns other layouts to channels-last and back, unless cuBLAS can take them as they are.
    if not shape.channels_last and not (shape.pointwise and shape.has_aligned_planes):
        fixed = 2 * fixed + c.layout_passes * memory
    if shape.groups == 1 or not _runs_apart(shape):
        return fixed, memory, sum(_implicit_matmul_us(shape, result, machine, c) for result in shape.results)
    fixed += count * shape.groups * c.group_us + c.slicing_passes * memory
    if shape.taps > MOST_TAPS and shape.inputs % WIDE_GROUP:
        return fixed, memory, c.long_slowness * shape.operations / machine.matmul_peak("float32", False)
    alone = shape._replace(groups=1, operations=shape.operations // shape.groups)
    return fixed, memory, shape.groups * sum(_implicit_matmul_us(alone, r, machine, c) for r in shape.results)


def _runs_apart(shape: ConvolutionShape) -> bool:
    """cuDNN has grouped kernels for some widths. It copies the groups of any other out, one by one."""
    if shape.inputs % WIDE_GROUP == 0:
        return shape.taps > MOST_TAPS
    return (
        shape.inputs not in _GROUP_WIDTHS
        or shape.pointwise
        or shape.groups * shape.inputs < _GROUP_WIDTHS[-1]
    )


def _depthwise_us(shape: ConvolutionShape, machine: Machine, c: ConvolutionConstants) -> float:
    """It is no matmul, so the tensor cores idle."""
    forward, backward, each = (
        (c.depthwise_slowness, c.depthwise_backward_slowness, c.depthwise_cycles)
        if shape.channels_last
        else (c.planar_slowness, c.planar_backward_slowness, c.planar_cycles)
    )
    slowness = backward * math.sqrt(shape.stride) if shape.backward else forward
    written = shape.groups * shape.points * (shape.stride if "input" in shape.results else 1)
    arithmetic = slowness * shape.operations / machine.matmul_peak("float32", False)
    return arithmetic + each * written / machine.sms / machine.cycles


def _implicit_matmul_us(
    shape: ConvolutionShape, result: str, machine: Machine, c: ConvolutionConstants
) -> float:
    """Over padded channels, in tiles that the SMs share out."""
    per_cycle, sources = 1 / machine.sms / machine.cycles, shape.points * shape.stride
    read, made, rows = shape.inputs, shape.outputs, shape.points
    ideal = shape.operations / len(shape.results) / machine.matmul_peak(shape.dtype, True)
    if result == "input":
        read, made, rows = made, read, sources
    if shape.groups > 1 and shape.inputs < WIDE_GROUP:
        slowness = c.grouped_weight_slowness if result == "weight" else c.grouped_slowness
        return ideal * slowness * max(c.merged_channels / made, 1) * rows / shape.points
    if read < _IMAGE_CHANNELS and result == "weight":
        return ideal * c.image_weight_slowness + sources * c.image_weight_cycles * per_cycle
    if read < _IMAGE_CHANNELS:
        slowness = c.image_slowness * round_up(read, 4) / read * max(c.fewest_image_outputs / made, 1)
        return ideal * slowness + (sources * c.image_cycles + rows * made * c.image_result_cycles) * per_cycle
    if result == "weight":
        return (
            ideal * c.weight_slowness * max(c.fewest_outputs / made, 1) * max(_TILE / (read * shape.taps), 1)
        )
    padded = max(round_up(read, 64 if read > 32 else 32), c.fewest_inputs) / read
    padded *= max(c.fewest_outputs / made, 1)
    slowness = (
        c.slowness if result == "output" else c.strided_slowness if shape.stride > 1 else c.input_slowness
    )
    tiles = shape.groups * math.ceil(rows / _TILE) * math.ceil(made / _TILE)
    idle = math.sqrt(max(machine.sms / tiles, 1))  # smaller tiles make up for a part of it
    return ideal * padded * slowness * idle + tiles * c.tile_cycles * per_cycle


def operator_us(work: OperatorWork, machine: Machine, c: OperatorConstants) -> float:
    memory = c.passes * work.bytes / machine.memory_bytes
    arithmetic = (c.element_cycles * work.elements + c.row_cycles * work.rows) / machine.sms / machine.cycles
    serial = c.serial_cycles * work.serial / machine.cycles
    return work.launches * c.launch_us + _overlapped(memory, arithmetic, serial)


def _overlapped(*times: float, power: float = _OVERLAP) -> float:
    return math.pow(sum(us**power for us in times), 1 / power)
