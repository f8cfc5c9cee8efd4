"""How long library calls take: matmuls, attention and convolutions by shape, and the rest by their family."""

from __future__ import annotations

import math

from kernlint.analysis.arithmetic import ALIGNED_BYTES, AttentionShape, ConvolutionShape, MatmulShape, Shape
from kernlint.analysis.cost.constants import LibraryConstants, OperatorConstants
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.operator_work import OperatorWork
from kernlint.analysis.occupancy import round_up
from kernlint.model.dtypes import HALF_PRECISION, item_bytes

_Limits = tuple[float, float]  # the microseconds of memory alone, and of arithmetic alone
SMALLEST_OPERATOR_US = 2
_TILE = 128
# These are round figures and not fitted. `_PASSES` are over all of a call's tensors.
_OVERLAP = 3  # memory and arithmetic add up as a norm of this power
_FP8_SHARE = 0.85  # of the rate of other types: its sums are carried in fp32 now and then
_UNALIGNED = 1.4  # slower by this factor for each halving of the alignment
_L2_BYTES = 32  # that an SM gets from the L2 cache in a cycle
_QUERY_TILE_CYCLES = 3000  # to start and finish one tile of queries
_MASK_CYCLES = 0.2  # more for each score
_DROPOUT_CYCLES = 0.2
_BACKWARD_SCORES = 2  # the backward computes each score again, and its gradient
_FP32_ATTENTION = 3  # TF32 products that stand for one in fp32
_LAYOUT_PASSES = 2  # to channels-last and back
_DEPTHWISE_BACKWARD = 2  # times slower for each operation
_PLANAR_PASSES = 5  # of a depthwise convolution that is not channels-last


def shaped_us(
    shape: Shape, size: float, tf32: bool, machine: Machine, c: LibraryConstants
) -> tuple[float, bool]:
    """The time of a call that moves `size` bytes, and whether arithmetic limits it."""
    memory = size / (machine.memory_bytes * c.memory_efficiency)
    if not shape.operations:  # an empty tensor
        return SMALLEST_OPERATOR_US + memory, False
    if isinstance(shape, MatmulShape):
        fixed, (memory, arithmetic) = c.matmul_us, _matmul(shape, memory, tf32, machine, c)
        if shape.adds_a_matrix:  # which is first copied into the result
            result = shape.batch * shape.m * shape.n * (item_bytes(shape.dtype) or 2)
            fixed += c.addend_passes * result / (machine.memory_bytes * c.memory_efficiency)
    elif isinstance(shape, AttentionShape):
        fixed = c.attention_us * (3 if shape.backward else 1)  # its launches
        memory, arithmetic = _attention(shape, memory, machine, c)
    else:
        fixed, (memory, arithmetic) = 2 * c.matmul_us, _convolution(shape, memory, machine, c)
    return fixed + _overlapped(memory, arithmetic), arithmetic > memory


def _rate(dtype: str | None, tf32: bool, machine: Machine, c: LibraryConstants) -> float:
    """Operations a microsecond that a large matmul sustains."""
    return c.arithmetic_efficiency * machine.matmul_peak(dtype, tf32)


def _older_kernels(machine: Machine, c: LibraryConstants) -> float:
    """From Hopper on, kernels written for earlier cards reach only a share of the tensor cores' rate."""
    return c.older_share if machine.card.cc // 10 in (9, 10) else 1


def _matmul(shape: MatmulShape, memory: float, tf32: bool, machine: Machine, c: LibraryConstants) -> _Limits:
    """Small sides are padded to the tensor cores' tiles, and each tile has a cost of its own."""
    short, long = sorted((shape.m, shape.n))
    rate = _rate(shape.dtype, tf32, machine, c)
    # Each product of a batch reads a shared operand anew.
    memory = max(memory, shape.batch * shape.shared_bytes / (_L2_BYTES * machine.sms * machine.cycles))
    if short == 1:  # a matrix and a vector need no tiles
        return memory, shape.operations / rate
    if (shape.dtype or "").startswith("float8"):
        rate *= _FP8_SHARE
    if shape.alignment < ALIGNED_BYTES and (shape.dtype != "float32" or tf32):
        halvings = math.log2(ALIGNED_BYTES / shape.alignment)
        rate *= _older_kernels(machine, c) / _UNALIGNED**halvings
    padded = 2 * shape.batch * round_up(short, 8) * round_up(long, 64) * round_up(shape.k, 16)
    tiles = shape.batch * math.ceil(short / _TILE) * math.ceil(long / _TILE)
    return memory, padded / rate + tiles * c.tile_cycles / machine.sms / machine.cycles


def _attention(shape: AttentionShape, memory: float, machine: Machine, c: LibraryConstants) -> _Limits:
    """Each score costs its matmuls, and a softmax that the other units compute."""
    queries, keys = round_up(shape.queries, 64), round_up(shape.keys, 64)
    scores = shape.rows * queries * (min((keys + _TILE) / 2, keys) if shape.causal else keys)
    rate = _rate(shape.dtype, True, machine, c) * (
        1 if shape.backend == "cudnn" else _older_kernels(machine, c)
    )
    if shape.dtype not in HALF_PRECISION:
        rate /= _FP32_ATTENTION
    matmuls = 2 * (c.backward_matmuls if shape.backward else 2) * scores * round_up(shape.head_dim, 32) / rate
    cycles = c.score_cycles + _MASK_CYCLES * shape.masked + _DROPOUT_CYCLES * shape.dropout
    softmax = scores * cycles * (_BACKWARD_SCORES if shape.backward else 1) / machine.sms / machine.cycles
    softmax += (
        shape.rows * math.ceil(shape.queries / _TILE) * _QUERY_TILE_CYCLES / machine.sms / machine.cycles
    )
    if shape.backend == "tiles":  # of a rewrite. With few queries, the keys that it skips are never read
        memory /= 2 if shape.causal and shape.queries <= _TILE < shape.keys else 1
    elif shape.backward:  # the queries' gradient is summed in fp32, and converted afterwards
        memory *= 1 + c.gradient_passes * shape.queries / max(shape.queries + shape.keys, 1)
    return memory, (matmuls + softmax) * (c.efficient_slowness if shape.backend == "efficient" else 1)


def _convolution(shape: ConvolutionShape, memory: float, machine: Machine, c: LibraryConstants) -> _Limits:
    """A matmul over padded channels. cuDNN first turns other layouts to channels-last, and back."""
    if shape.inputs <= 1 and shape.outputs < 8:  # depthwise: no matmul, so the tensor cores idle
        arithmetic = c.depthwise_slowness * shape.operations / machine.matmul_peak("float32", False)
        if not shape.channels_last:
            arithmetic = c.planar_slowness * arithmetic + _PLANAR_PASSES * memory
        return memory, arithmetic * (_DEPTHWISE_BACKWARD if shape.backward else 1)

    def padding(inputs: int, outputs: int) -> float:
        read = c.odd_channels if inputs < 8 else max(inputs, c.fewest_inputs)
        return read / max(inputs, 1) * max(_TILE / max(outputs, 1), 1)

    padded = padding(shape.inputs, shape.outputs)
    if shape.backward and shape.inputs >= 8:  # the gradient of its input goes the other way
        padded = (padded + padding(shape.outputs, shape.inputs)) / 2
    slowness = c.backward_slowness if shape.backward and shape.inputs >= 8 else 1
    arithmetic = shape.operations * padded * slowness / _rate(shape.dtype, True, machine, c)
    turning = 0 if shape.channels_last or shape.pointwise else _LAYOUT_PASSES * memory
    return memory + turning, arithmetic + turning


def operator_us(work: OperatorWork, machine: Machine, c: OperatorConstants) -> float:
    memory = c.passes * work.bytes / machine.memory_bytes
    arithmetic = c.element_cycles * work.elements / machine.sms / machine.cycles
    serial = c.serial_cycles * work.serial / machine.cycles
    return work.launches * c.launch_us + _overlapped(memory, arithmetic, serial)


def _overlapped(*times: float) -> float:
    return math.pow(sum(us**_OVERLAP for us in times), 1 / _OVERLAP)
