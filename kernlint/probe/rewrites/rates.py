"""Rough times on a data-centre GPU, which tell whether a rewrite pays."""

from __future__ import annotations

from typing import Any

import torch

KERNEL_US = 3.0  # the least that one more kernel adds
CUSTOM_OP_US = 40.0  # of the host's time. A small step waits on its host, so a gain must cover this
_BYTES_A_US = 2.6e6
_FLOPS_A_US = {torch.float64: 5e7, torch.float32: 5e7}
_TENSOR_CORE_FLOPS_A_US = 6.5e8


def moving_us(size_bytes: float) -> float:
    return size_bytes / _BYTES_A_US


def multiplying_us(flops: float, dtype: Any) -> float:
    if dtype == torch.float32 and allows_tf32():
        return 2 * flops / _TENSOR_CORE_FLOPS_A_US
    return flops / _FLOPS_A_US.get(dtype, _TENSOR_CORE_FLOPS_A_US)


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
