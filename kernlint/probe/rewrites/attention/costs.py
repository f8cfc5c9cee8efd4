"""Rough times of a site, as it is and under each kernel."""

from __future__ import annotations

import math

import torch

from .. import rates
from ..nodes import example, hint
from .configs import is_tuned_for
from .site import AttentionSite

# Times as multiples of a 16-bit matmul's with as many operations, measured on an H100.
_CUDNN_PLAIN, _CUDNN_MASKED = 1.5, 2.1
_EFFICIENT = 5.5  # torch's kernel for wide heads and a learnt bias, and for any mask on older cards
_BY_TILES, _BIAS, _DROPOUT = 2.2, 1.0, 1.5  # the last two are added
_TORCH_FLOAT32, _BY_TILES_FLOAT32 = 20, 27  # both keep its precision with three passes of TF32
_SCORE_PASSES = 4  # of unfused attention over its scores, in the forward pass
_TILE = 64


class AttentionCosts:
    def __init__(self, site: AttentionSite) -> None:
        self._site, self._result = site, example(site.result)
        self._queries, self._keys = hint(site.q.value.shape[-2]), hint(site.k.value.shape[-2])
        self._sizes = [hint(each.value.shape[-1]) for each in (site.q, site.v)]
        self._matrices = math.prod(map(hint, site.batch))
        self.scores = self._matrices * self._queries * self._keys
        # torch's fused kernels take four dimensions, and a mask whose rows are dense.
        masks = (example(term.node) for term in (*site.masks, *site.biases))
        is_strided = any(mask.ndim and hint(mask.stride(-1)) != 1 for mask in masks)
        self.is_unfused = bool(site.by_hand) or len(site.batch) != 2 or is_strided

    def as_it_is_us(self) -> float:
        if not self.is_unfused:
            is_slow = any(example(term.node).requires_grad for term in self._site.biases)
            return self._torch_us(
                _CUDNN_MASKED if is_tuned_for(self._result.device) and not is_slow else _EFFICIENT
            )
        passes = _SCORE_PASSES * (2.5 if self._result.requires_grad else 1)
        dtype = self._result.dtype
        if not (self._site.by_hand or torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()):
            dtype = torch.float32  # to which torch's fallback widens its operands
        slowness = rates.multiplying_us(1, dtype) / rates.multiplying_us(1, torch.bfloat16)
        return self._kernel_us(slowness) + rates.moving_us(passes * self.scores * dtype.itemsize)

    def by_torch_us(self, is_causal: bool) -> float:
        return self._torch_us(_CUDNN_PLAIN) * (0.55 if is_causal else 1)

    def by_tiles_us(self, density: float, has_bias: bool) -> float:
        slowness = _BY_TILES * (2 if max(self._sizes) > 128 else 1)  # wide heads spill
        if self._result.dtype == torch.float32:
            slowness = _BY_TILES_FLOAT32 / (2 if rates.allows_tf32() else 1)
        slowness += _BIAS * has_bias + _DROPOUT * bool(self._site.dropout)
        launches = 3 if self._result.requires_grad else 1
        visited = density if self._keys > 2 * _TILE else 1
        return self._kernel_us(slowness, _TILE) * visited + launches * rates.CUSTOM_OP_US

    def _torch_us(self, slowness: float) -> float:
        if self._result.dtype == torch.float32:
            return self._kernel_us(_TORCH_FLOAT32)
        slowness = _EFFICIENT if max(self._sizes) > 256 else slowness
        return self._kernel_us(slowness + _DROPOUT * bool(self._site.dropout))

    def _kernel_us(self, slowness: float, tile: int = 1) -> float:
        queries, keys, sizes = self._queries, self._keys, sum(self._sizes)
        rows = math.ceil(queries / tile) * tile if queries > 16 else max(queries, tile // 4)
        if tile > 1:  # our kernels pad a head to a power of two
            sizes = sum(1 << (size - 1).bit_length() for size in self._sizes)
        flops = 2 * self._matrices * rows * math.ceil(keys / tile) * tile * sizes
        moving = rates.moving_us(self._matrices * (queries + keys) * sum(self._sizes) * self._result.itemsize)
        passes = 3.5 if self._result.requires_grad else 1  # five products backward, for two forward
        return passes * max(slowness * rates.multiplying_us(flops, torch.bfloat16), moving)
