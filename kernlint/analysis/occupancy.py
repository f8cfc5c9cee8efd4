"""How many blocks an SM holds at once, by the allocation rules of CUDA's `cuda_occupancy.h`."""

from __future__ import annotations

from kernlint.model.device import WARP_SIZE, Card

MOST_REGISTERS = 255
_REGISTER_STEP = 8  # a warp's registers come in units of 256
_PARTITIONS = 4  # each has a quarter of the register file, and a warp lives in one


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _warps(threads: int) -> int:
    return -(-threads // WARP_SIZE)


def register_budget(card: Card, threads: int, blocks: int = 1) -> int:
    """The most registers a thread can have while `blocks` blocks of `threads` share an SM."""
    warps_in_partition = -(-_warps(threads) * blocks // _PARTITIONS)
    registers = card.registers_per_sm // _PARTITIONS // (warps_in_partition * WARP_SIZE)
    return min(registers // _REGISTER_STEP * _REGISTER_STEP, MOST_REGISTERS)


def resident_blocks(card: Card, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """0 if the kernel cannot be launched."""
    if threads > card.threads_per_block or shared_bytes > card.shared_per_block_optin:
        return 0
    warps = _warps(threads)
    limits = [card.blocks_per_sm, card.threads_per_sm // WARP_SIZE // warps]
    if registers:
        per_warp = round_up(registers, _REGISTER_STEP) * WARP_SIZE
        limits.append(card.registers_per_sm // _PARTITIONS // per_warp * _PARTITIONS // warps)
    if shared := shared_bytes + card.shared_reserved_per_block:
        limits.append(card.shared_per_sm // round_up(shared, 128 if card.cc >= 80 else 256))
    return min(limits)


def occupancy(card: Card, threads: int, registers: int, shared_bytes: int = 0) -> float:
    """The share of an SM's threads that can be resident."""
    resident = resident_blocks(card, threads, registers, shared_bytes)
    return resident * _warps(threads) * WARP_SIZE / card.threads_per_sm
