"""The way that suits every type and GPU: a library matmul, and a kernel that writes the gradient over it."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

from ..arithmetic import LN_2, LOG2_E, tanh
from .chunk import RowChunk
from .formula import Formula

_LONG_ROW_BYTES = 2**17


def fill(
    chunk: RowChunk, hidden: Any, weight: Any, bias: Any, row_weights: Any, classes: int, formula: Formula
) -> None:
    torch.index_select(hidden, 0, chunk.order, out=chunk.inputs)
    if bias is None or bias.dtype != hidden.dtype:
        logits = torch.mm(chunk.inputs, weight.T, out=chunk.block)
    else:
        logits, bias = torch.addmm(bias, chunk.inputs, weight.T, out=chunk.block), None
    # With larger blocks fewer rows are under way at once, so the second pass still finds its row in L2.
    is_long = len(weight) * weight.itemsize > _LONG_ROW_BYTES
    block = min(16384 if is_long else 8192, triton.next_power_of_2(len(weight)))
    _loss_and_gradient[(len(logits),)](
        logits, bias, chunk.order, chunk.targets, row_weights, chunk.losses, chunk.factors,
        classes, len(weight), formula.scale, formula.cap, formula.smoothing,
        CAPS=bool(formula.cap), SMOOTHS=bool(formula.smoothing), GRADIENT=chunk.block is not None,
        BLOCK=block, num_warps=max(1, block // 512), enable_fp_fusion=True,
    )  # fmt: skip


@triton.jit
def _logit(
    x: tl.tensor, bias: tl.tensor, at: tl.tensor, stride: tl.tensor, scale: tl.tensor, cap: tl.tensor,
    CAPS: tl.constexpr,
) -> Any:  # fmt: skip
    """And its slope."""
    logit = x.to(tl.float32)
    if bias is not None:
        logit += tl.load(bias + at, at < stride, 0)
    logit, slope = logit * scale, scale
    if CAPS:
        bounded = tanh(logit, x.dtype == tl.float32)
        logit, slope = cap * bounded, cap * scale * (1 - bounded * bounded)
    return logit, slope


@triton.jit
def _sums(
    logits: tl.tensor, bias: tl.tensor, shift: tl.tensor, classes: tl.tensor, stride: tl.tensor,
    scale: tl.tensor, cap: tl.tensor, CAPS: tl.constexpr, SMOOTHS: tl.constexpr, BLOCK: tl.constexpr,
) -> Any:  # fmt: skip
    """The sum of a row's exponentials, its largest logit and its mean one."""
    totals, plain = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    tops = tl.full([BLOCK], -float("inf"), tl.float32)
    for start in range(0, stride, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(logits + at, at < stride, 0, eviction_policy="evict_last")
        logit, _ = _logit(x, bias, at, stride, scale, cap, CAPS)
        if SMOOTHS:
            plain += tl.where(at < classes, logit, 0)
        logit = tl.where(at < classes, logit, -float("inf"))
        tops = tl.maximum(tops, logit)
        totals += tl.exp2((logit - shift) * LOG2_E)
    return tl.sum(totals), tl.max(tops), tl.sum(plain) / classes


@triton.jit
def _loss_and_gradient(
    logits: tl.tensor, bias: tl.tensor, order: tl.tensor, targets: tl.tensor, row_weights: tl.tensor,
    losses: tl.tensor, factors: tl.tensor, classes: tl.tensor, stride: tl.tensor, scale: tl.tensor,
    cap: tl.tensor, smoothing: tl.tensor, CAPS: tl.constexpr, SMOOTHS: tl.constexpr, GRADIENT: tl.constexpr,
    BLOCK: tl.constexpr,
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
    chosen, steepness = _logit(tl.load(logits + target), bias, target, stride, scale, cap, CAPS)
    # The target's logit nearly always serves as the shift, and then no pass looks for the largest.
    shift = tl.maximum(chosen, -1e30)
    total, top, mean = _sums(logits, bias, shift, classes, stride, scale, cap, CAPS, SMOOTHS, BLOCK)
    if top > shift + 20:
        shift = top
        total, top, mean = _sums(logits, bias, shift, classes, stride, scale, cap, CAPS, SMOOTHS, BLOCK)
    loss = shift - chosen
    if SMOOTHS:
        loss = (1 - smoothing) * loss + smoothing * (shift - mean)
    tl.store(losses + row, loss + tl.log2(total) * LN_2)
    if GRADIENT:
        tl.store(factors + row, 1.0)
        row_weight = tl.load(row_weights + tl.load(order + row))
        share, floor = row_weight / total, row_weight * smoothing / classes
        for start in range(0, stride, BLOCK):
            at = start + tl.arange(0, BLOCK)
            x = tl.load(logits + at, at < stride, 0, eviction_policy="evict_first")
            logit, slope = _logit(x, bias, at, stride, scale, cap, CAPS)
            gradient = (tl.exp2((logit - shift) * LOG2_E) * share - floor) * slope
            tl.store(logits + at, tl.where(at < classes, gradient, 0), at < stride)
        tl.debug_barrier()  # another thread has just written the target's entry
        own = tl.exp2((chosen - shift) * LOG2_E) / total - (1 - smoothing)
        tl.store(logits + target, (own * row_weight - floor) * steepness)
