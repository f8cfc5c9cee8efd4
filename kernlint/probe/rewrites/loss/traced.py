"""What the rewritten graph calls. AOTAutograd traces it, so Inductor fuses all that is around the op."""

from __future__ import annotations

from typing import Any

import torch

from ..replacement import graph_function, without_autocast
from .formula import Formula
from .op import linear_loss
from .steps import Steps, select_rows, total_of, weights_in_total

_FLOAT16_TOP = 2.0**15


@graph_function
def output_layer_loss(
    hidden: Any, weight: Any, bias: Any, targets: Any, class_weights: Any, *, operands: Any, transposed: bool, classes: Any,
    rows: Steps, formula: Any, reduction: str, total: Steps | None, shape: Any, dtype: Any,
) -> Any:  # fmt: skip
    """Gives the loss of each row, in `shape`, or with `total` the one number that those steps make of them."""
    formula = Formula(*formula)
    hidden, flat = select_rows(hidden.to(operands), rows), targets.reshape(-1).long()
    weight = (weight.T if transposed else weight)[:classes]
    bias = None if bias is None else bias[:classes]
    counts = torch.ones_like(flat, dtype=torch.float32)
    if class_weights is not None:
        counts = class_weights.float()[flat.clamp(0, weight.shape[0] - 1)]
    if formula.ignore_index is not None:
        counts = torch.where(flat == formula.ignore_index, 0, counts)
    if total is None:
        losses = _EachRow.apply(hidden, weight, bias, flat, counts, formula, torch.is_grad_enabled())
        return (losses * counts).reshape(shape).to(dtype)
    steps = [("mul", counts), ("reshape", shape), *total]
    if reduction != "none":
        steps[1:1] = [("sum", ([0], False)), *[("div", counts.sum())] * (reduction == "mean")]
    # Where every row is ignored a mean is 0 / 0, and its gradient is still 0.
    row_weights = torch.where(counts == 0, 0, weights_in_total(counts, steps))
    return _Total.apply(hidden, weight, bias, flat, row_weights, formula, steps, torch.is_grad_enabled()).to(
        dtype
    )


class _Pass:
    """One call of the op."""

    def __init__(self, layer: Any, targets: Any, row_weights: Any, formula: Formula, needs: Any) -> None:
        hidden, weight, bias = layer
        classes, dtype = weight.shape[0], hidden.dtype
        is_half = dtype == torch.float16
        for_weight = (torch.float32 if is_half else weight.dtype) if needs[1] else None
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        if padding := 0 if classes % 8 == 0 else int(-classes % 64):
            weight = torch.nn.functional.pad(weight, (0, 0, 0, padding))
            bias = None if bias is None else torch.nn.functional.pad(bias, (0, padding))
        unit = row_weights.new_ones(())
        if is_half and any(needs):
            # A GradScaler's factor comes too late to keep these from underflow, so they use all the range.
            largest = torch.nn.functional.pad(row_weights.abs(), (0, 1), value=1e-30).amax()
            unit = (
                torch.exp2(torch.log2(largest * abs(formula.scale * (formula.cap or 1))).ceil())
                / _FLOAT16_TOP
            )
        places, losses, *gradients = linear_loss(
            hidden.contiguous(), weight.contiguous(), bias, targets.contiguous(),
            (row_weights / unit).float().contiguous(), classes, *formula, needs[0], for_weight, needs[2],
        )  # fmt: skip
        self.losses, self.saved = losses[places], (unit, places, *gradients)


def _gradients(ctx: Any, saved: Any, upstream: Any, needs: Any) -> list[Any]:
    """`upstream` is one number, or for the hidden state alone a column."""
    unit, places, factors, d_hidden, d_weight, d_bias = saved
    scale, gradients = upstream.float() * unit, [None, None, None]
    if needs[0]:
        factors = factors[places][:, None]
        gradients[0] = torch.where(factors == 0, 0, d_hidden[places] * factors * scale)
    if needs[1]:
        gradients[1] = d_weight[: ctx.classes].float() * scale
    if needs[2]:
        gradients[2] = d_bias[: ctx.classes] * scale
    return gradients


class _Total(torch.autograd.Function):
    """The gradients are known but for one factor, so the forward pass works them out while it has the logits."""

    @staticmethod
    @without_autocast
    def forward(
        ctx: Any, hidden: Any, weight: Any, bias: Any, targets: Any, row_weights: Any, formula: Formula,
        steps: Steps, trains: bool,
    ) -> Any:  # fmt: skip
        needs = [trains and need for need in ctx.needs_input_grad[:3]]
        done = _Pass((hidden, weight, bias), targets, row_weights, formula, needs)
        ctx.classes = weight.shape[0]
        ctx.save_for_backward(*done.saved)
        return total_of(done.losses, steps)[0]

    @staticmethod
    @without_autocast
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        return *_gradients(ctx, ctx.saved_tensors, upstream, ctx.needs_input_grad), *[None] * 5


class _EachRow(torch.autograd.Function):
    """A weight's gradient needs each row's upstream gradient, so its backward pass makes the logits again."""

    @staticmethod
    @without_autocast
    def forward(
        ctx: Any,
        hidden: Any,
        weight: Any,
        bias: Any,
        targets: Any,
        counts: Any,
        formula: Formula,
        trains: bool,
    ) -> Any:
        ctx.classes, ctx.formula, ctx.repeats = weight.shape[0], formula, any(ctx.needs_input_grad[1:3])
        needs = [trains and ctx.needs_input_grad[0] and not ctx.repeats, False, False]
        done = _Pass((hidden, weight, bias), targets, (counts != 0).float(), formula, needs)
        ctx.save_for_backward(*(hidden, weight, bias, targets, counts) if ctx.repeats else done.saved)
        return done.losses

    @staticmethod
    @without_autocast
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[:3]
        if ctx.repeats:
            *layer, targets, counts = saved
            saved = _Pass(layer, targets, torch.where(counts == 0, 0, upstream), ctx.formula, needs).saved
        return *_gradients(ctx, saved, upstream.new_ones(()) if ctx.repeats else upstream[:, None], needs), *[
            None
        ] * 4
