"""The way that suits every type and GPU: a library matmul, and a kernel that writes the gradient over it."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from .chunk import RowChunk
from .formula import LN_2, LOG2_E, Formula, tanh

BLOCK, WARPS = 16384, 32  # so few rows are under way at once that the second pass finds its row in L2


def fill(
    chunk: RowChunk, hidden: Any, weight: Any, bias: Any, row_weights: Any, classes: int, formula: Formula
) -> None:
    torch.index_select(hidden, 0, chunk.order, out=chunk.inputs)
    if bias is None:
        logits = torch.mm(chunk.inputs, weight.T, out=chunk.block)
    else:
        logits = torch.addmm(bias, chunk.inputs, weight.T, out=chunk.block)
    block = min(BLOCK, triton.next_power_of_2(len(weight)))
    _loss_and_gradient[(len(logits),)](
        logits, chunk.order, chunk.targets, row_weights, chunk.losses, chunk.factors,
        classes, len(weight), formula.scale, formula.cap, formula.smoothing,
        CAPS=bool(formula.cap), SMOOTHS=bool(formula.smoothing), GRADIENT=chunk.block is not None,
        BLOCK=block, num_warps=max(1, WARPS * block // BLOCK),
    )  # fmt: skip


@triton.jit
def _logit(x: tl.tensor, scale: tl.tensor, cap: tl.tensor, CAPS: tl.constexpr) -> Any:
    """And its slope."""
    logit, slope = x.to(tl.float32) * scale, scale
    if CAPS:
        bounded = tanh(logit)
        logit, slope = cap * bounded, cap * scale * (1 - bounded * bounded)
    return logit, slope


@triton.jit
def _loss_and_gradient(
    logits: tl.tensor, order: tl.tensor, targets: tl.tensor, row_weights: tl.tensor, losses: tl.tensor, factors: tl.tensor,
    classes: tl.tensor, stride: tl.tensor, scale: tl.tensor, cap: tl.tensor, smoothing: tl.tensor,
    CAPS: tl.constexpr, SMOOTHS: tl.constexpr, GRADIENT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    logits += row.to(tl.int64) * stride
    target = tl.load(targets + row)
    if target < 0:
        if GRADIENT:
            for start in range(0, stride, BLOCK):
                at = start + tl.arange(0, BLOCK)
                tl.store(logits + at, 0.0, at < stride)
        return
    top, total, plain_sum = -3e38, 0.0, 0.0
    for start in range(0, stride, BLOCK):
        at = start + tl.arange(0, BLOCK)
        logit, _ = _logit(
            tl.load(logits + at, at < stride, 0, eviction_policy="evict_last"), scale, cap, CAPS
        )
        if SMOOTHS:
            plain_sum += tl.sum(tl.where(at < classes, logit, 0))
        logit = tl.where(at < classes, logit, -float("inf"))
        higher = tl.maximum(top, tl.max(logit))
        total = total * tl.exp2(tl.maximum(top - higher, -200.0) * LOG2_E)
        total += tl.sum(tl.exp2((logit - higher) * LOG2_E))
        top = higher
    chosen, _ = _logit(tl.load(logits + target), scale, cap, CAPS)
    below_top = top - chosen
    if SMOOTHS:
        below_top = (1 - smoothing) * below_top + smoothing * (top - plain_sum / classes)
    tl.store(losses + row, below_top + tl.log2(total) * LN_2)
    if GRADIENT:
        tl.store(factors + row, 1.0)
        row_weight, share = tl.load(row_weights + tl.load(order + row)), 1 / total
        tl.debug_barrier()  # every thread has read the target's logit
        for start in range(0, stride, BLOCK):
            at = start + tl.arange(0, BLOCK)
            x = tl.load(logits + at, at < stride, 0, eviction_policy="evict_first")
            logit, slope = _logit(x, scale, cap, CAPS)
            gradient = tl.exp2((logit - top) * LOG2_E) * share - tl.where(at == target, 1 - smoothing, 0)
            if SMOOTHS:
                gradient -= smoothing / classes
            tl.store(logits + at, tl.where(at < classes, gradient * (slope * row_weight), 0), at < stride)
