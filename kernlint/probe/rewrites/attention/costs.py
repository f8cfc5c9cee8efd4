"""Rough times of a site, as it is and under each kernel."""

from __future__ import annotations

import math

import torch

from .. import rates
from ..nodes import example, hint
from .site import AttentionSite

# Times as multiples of a matmul's with as many operations.
_TORCH_PLAIN, _TORCH_MASKED, _BY_TILES = 1.5, 2.6, 2.0
_SCORE_PASSES = 4  # of unfused attention over its scores, in the forward pass
_TILE = 64


class AttentionCosts:
    def __init__(self, site: AttentionSite) -> None:
        self._site, self._result = site, example(site.result)
        self._queries, self._keys = hint(site.q.value.shape[-2]), hint(site.k.value.shape[-2])
        self._matrices = math.prod(map(hint, site.batch))
        self.scores = self._matrices * self._queries * self._keys
        # torch's fused kernels take four dimensions, and a mask whose rows are dense.
        masks = (example(term.node) for term in (*site.masks, *site.biases))
        is_strided = any(mask.ndim and hint(mask.stride(-1)) != 1 for mask in masks)
        self.is_unfused = bool(site.by_hand) or len(site.batch) != 2 or is_strided

    def as_it_is_us(self) -> float:
        if not self.is_unfused:
            return self._kernel_us(_TORCH_MASKED)
        passes = _SCORE_PASSES * (2.5 if self._result.requires_grad else 1)
        return self._kernel_us(1) + rates.moving_us(passes * self.scores * self._result.itemsize)

    def by_torch_us(self, is_causal: bool) -> float:
        return self._kernel_us(_TORCH_PLAIN) * (0.55 if is_causal else 1)

    def by_tiles_us(self, density: float) -> float:
        launches = 3 if self._result.requires_grad else 1
        visited = density if self._keys > 2 * _TILE else 1
        return self._kernel_us(_BY_TILES, _TILE) * visited + launches * rates.CUSTOM_OP_US

    def _kernel_us(self, slowness: float, tile: int = 1) -> float:
        queries, keys = self._queries, self._keys
        sizes = hint(self._site.q.value.shape[-1]) + hint(self._site.v.value.shape[-1])
        rows = math.ceil(queries / tile) * tile if queries > 16 else max(queries, tile // 4)
        flops = 2 * self._matrices * rows * math.ceil(keys / tile) * tile * sizes
        # Fused kernels keep float32's precision with three passes of TF32, each at half the rate.
        slowness *= 6 if self._result.dtype == torch.float32 else 1
        moving = rates.moving_us(self._matrices * (queries + keys) * sizes * self._result.itemsize)
        passes = 3.5 if self._result.requires_grad else 1  # five products backward, for two forward
        return passes * max(slowness * rates.multiplying_us(flops, torch.bfloat16), moving)
