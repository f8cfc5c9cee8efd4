"""Tells whether a weight has changed. Its version does not, under a fused optimizer or through `.data`."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

_BLOCK, _BLOCKS_A_PROGRAM = 1024, 4


def fingerprint(tensor: Any) -> Any:
    """A hash of each stretch of its bytes. The host does not wait for it."""
    if tensor.ndim == 2 and tensor.T.is_contiguous():
        tensor = tensor.T
    flat = tensor.contiguous().view(-1)
    is_whole_words = flat.nbytes % 4 == 0 and flat.storage_offset() * flat.itemsize % 4 == 0
    words = flat.view(torch.int32 if is_whole_words else torch.uint8)
    hashes = words.new_empty(triton.cdiv(len(words), _BLOCK * _BLOCKS_A_PROGRAM), dtype=torch.int32)
    with torch.cuda.device_of(words):
        _hash[(len(hashes),)](
            words, hashes, len(words), BLOCK=_BLOCK, BLOCKS=_BLOCKS_A_PROGRAM, enable_fp_fusion=True
        )
    return hashes


@triton.jit
def _hash(
    words: tl.tensor, hashes: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, BLOCKS: tl.constexpr,
) -> None:  # fmt: skip
    first = tl.program_id(0).to(tl.int64) * (BLOCK * BLOCKS)
    sums = tl.zeros([BLOCK], tl.uint32)
    for block in tl.static_range(BLOCKS):
        at = block * BLOCK + tl.arange(0, BLOCK)
        word = tl.load(words + first + at, first + at < size, 0).to(tl.uint32)
        # A plain sum misses a swap, and a change of every sign or exponent.
        word = (word + at.to(tl.uint32) * 0x3C6EF373) * 0x2C1B3C6D
        sums += (word ^ (word >> 15)) * 0x297A2D39
    tl.store(hashes + tl.program_id(0), tl.sum(sums).to(tl.int32))
