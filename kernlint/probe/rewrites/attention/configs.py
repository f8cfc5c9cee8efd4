"""Launch configs of the attention kernels: queries and keys in a tile, warps and stages."""

from __future__ import annotations

import functools
from typing import Any

import torch

_Config = tuple[int, int, int, int]
_KERNELS = ("attention_forward", "attention_backward_queries", "attention_backward_keys")
# The last kernel reads what the second wrote for whole tiles, so its tiles must have no more queries.
# For 16-bit types on an H100, by the size of a head and by whether there is neither bias nor dropout.
_TUNED: dict[tuple[int, bool], tuple[_Config, ...]] = {
    (64, True): ((64, 64, 4, 3), (64, 64, 4, 3), (32, 64, 4, 3)),
    (64, False): ((64, 64, 4, 3), (64, 32, 4, 3), (32, 64, 4, 3)),
    (128, True): ((64, 64, 4, 3), (128, 64, 8, 3), (32, 64, 4, 3)),
    (128, False): ((128, 64, 8, 2), (64, 32, 4, 3), (32, 128, 8, 3)),
    (256, True): ((64, 32, 4, 2), (64, 32, 4, 2), (64, 32, 4, 2)),
    (256, False): ((64, 32, 4, 2), (64, 32, 4, 2), (32, 32, 4, 2)),
}
# By the bytes of a head. With one stage these fit in 99 KiB of shared memory, as on the smallest cards.
_SMALL: dict[int, tuple[_Config, ...]] = {
    128: ((64, 64, 4, 2), (64, 64, 4, 2), (64, 64, 4, 2)),
    256: ((64, 32, 4, 2), (64, 32, 4, 2), (32, 64, 4, 2)),
    512: ((32, 32, 4, 1), (32, 32, 4, 1), (32, 32, 4, 1)),
}
WIDEST_HEAD_BYTES = max(_SMALL)


def config_for(
    device: Any, dtype: Any, size: int, queries: int, keys: int, is_plain: bool, kernel: str
) -> _Config:
    tuned = _TUNED.get((max(size, 64), is_plain)) if dtype.itemsize == 2 and is_tuned_for(device) else None
    rows, columns, warps, stages = (tuned or _SMALL[max(size * dtype.itemsize, 128)])[_KERNELS.index(kernel)]
    if queries <= 16:
        return 16, min(columns, 64), 4, stages
    if tuned and size <= 64 and max(queries, keys) <= 64:
        return 64, 64, 4, 1
    return rows, columns, warps, stages


@functools.cache
def is_tuned_for(device: Any) -> bool:
    return bool(device.type != "cuda" or torch.cuda.get_device_capability(device)[0] == 9)
