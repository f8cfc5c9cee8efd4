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
_L2_BYTES = 32  # that an SM gets from the L2 cache in a cycle
_FUNCTION_CYCLES = 0.45  # for each score, of a function such as tanh
_SPLIT_FROM = 2048  # the length of a sum
_IMAGE_CHANNELS = 8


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
    if short == 1:  # a matrix and a vector need no tiles
        return fixed, memory, shape.operations / rate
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
    return fixed, memory, padded / rate + tiles * each / machine.sms / machine.cycles


def attention_kind(shape: AttentionShape) -> str:
    """A key of `CostConstants.attentions`."""
    is_exact = shape.dtype == "float32" and not shape.tf32
    return shape.backend + " fp32" * is_exact + " backward" * shape.backward


def _attention(shape: AttentionShape, one_pass: float, machine: Machine, c: AttentionConstants) -> _Limits:
    """Each score costs its matmuls, and a softmax that the other units compute."""
    queries, keys = round_up(shape.queries, 64 if shape.queries > 16 else 16), round_up(shape.keys, 64)
    scores = shape.rows * queries * (min((keys + _TILE) / 2, keys) if shape.causal else keys)
    if shape.backend in ("flash", "efficient"):
        rate = machine.older_peak(shape.dtype) / (1 if shape.dtype in HALF_PRECISION else c.fp32_slowness)
    else:
        rate = machine.matmul_peak(shape.dtype, shape.tf32)
    operations = 2 * (5 if shape.backward else 2) * scores * round_up(shape.head_dim, 32)
    matmuls = operations * (1 + c.lost + c.mask_lost * shape.masked) / rate
    each = c.score_cycles + c.mask_cycles * shape.masked + c.dropout_cycles * shape.dropout
    each += _FUNCTION_CYCLES * shape.functions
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
    """The result and each gradient is a matmul over padded channels, whose tiles the SMs share out."""
    per_cycle = 1 / machine.sms / machine.cycles
    # Each goes through both images. Of a backward call's tensors, one of them is there twice.
    count = len(shape.results)
    memory = c.passes * one_pass * (1 if count < 2 else 4 / 3)
    operations = shape.operations / count
    points, sources = shape.points, shape.points * shape.stride
    if (
        shape.inputs <= 1 and shape.outputs < _IMAGE_CHANNELS
    ):  # depthwise: no matmul, so the tensor cores idle
        slowness, backward, each = (
            (c.depthwise_slowness, c.depthwise_backward_slowness, c.depthwise_cycles)
            if shape.channels_last
            else (c.planar_slowness, c.planar_backward_slowness, c.planar_cycles)
        )
        slowness = backward * math.sqrt(shape.stride) if shape.backward else slowness
        written = shape.groups * (sources if "input" in shape.results else points)
        arithmetic = slowness * shape.operations / machine.matmul_peak("float32", False)
        return count * c.launch_us, memory, arithmetic + each * written * per_cycle

    merged = min(max(c.merged_channels / min(shape.inputs, shape.outputs), 1), shape.groups)
    inputs, outputs, groups = shape.inputs * merged, shape.outputs * merged, shape.groups / merged
    ideal = operations * merged / machine.matmul_peak(shape.dtype, True)

    def product(rows: float, read: float, made: float, slowness: float) -> float:
        if read < _IMAGE_CHANNELS:
            padded = round_up(math.ceil(read), 4) / read * max(c.fewest_inputs / made, 1)
            return (
                ideal * padded * c.image_slowness
                + rows * max(made, c.fewest_inputs) * c.image_cycles * per_cycle
            )
        padded = max(c.fewest_inputs / read, 1) * max(c.fewest_outputs / made, 1)
        tiles = groups * math.ceil(rows / _TILE) * math.ceil(made / _TILE)
        idle = math.sqrt(max(machine.sms / tiles, 1))  # smaller tiles make up for a part of it
        return ideal * padded * slowness * idle + tiles * c.tile_cycles * per_cycle

    arithmetic = 0.0
    for result in shape.results:
        if result == "weight":
            slowness = (
                c.weight_slowness
                if inputs >= _IMAGE_CHANNELS
                else c.image_weight_slowness * 4 / min(inputs, 4)
            )
            narrow = max(c.fewest_outputs / outputs, 1) * max(c.fewest_outputs / (inputs * shape.taps), 1)
            arithmetic += ideal * slowness * narrow
        elif result == "input":
            slowness = c.input_slowness * (c.strided_slowness if shape.stride > 1 else 1)
            arithmetic += product(sources, outputs, inputs, slowness)
        else:
            arithmetic += product(points, inputs, outputs, c.slowness)
    # cuDNN turns other layouts to channels-last and back, unless cuBLAS can take them as they are.
    is_matmul = shape.pointwise and shape.has_aligned_planes
    turning = 0 if shape.channels_last or is_matmul else count * c.launch_us + c.layout_passes * memory
    return count * c.launch_us + turning, memory, arithmetic


def operator_us(work: OperatorWork, machine: Machine, c: OperatorConstants) -> float:
    memory = c.passes * work.bytes / machine.memory_bytes
    arithmetic = c.element_cycles * work.elements / machine.sms / machine.cycles
    serial = c.serial_cycles * work.serial / machine.cycles
    return work.launches * c.launch_us + _overlapped(memory, arithmetic, serial)


def _overlapped(*times: float, power: float = _OVERLAP) -> float:
    return math.pow(sum(us**power for us in times), 1 / power)
