"""What the rewritten graph calls. AOTAutograd traces it, so Inductor fuses all that is around the ops."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from ..replacement import graph_function, without_autocast
from .formula import Formula
from .op import linear_loss, linear_loss_whole
from .steps import Steps, select_rows, total_of, weights_in_total

_FLOAT16_TOP = 2.0**15


@graph_function
def output_layer_loss(
    hidden: Any, weight: Any, bias: Any, targets: Any, class_weights: Any, *,
    dtypes: Any, transposed: bool, classes: Any, rows: Steps, formula: Any, factors: Steps,
    wraps: bool, reduction: str, total: Steps | None, keeps: bool, shape: Any, dtype: Any,
) -> Any:  # fmt: skip
    """Gives each row's loss, in `shape`, or with `total` the one number that those steps make of them."""
    for name, factor in factors:
        hidden, bias = (None if each is None else getattr(each, name)(factor) for each in (hidden, bias))
    hidden, targets = select_rows(hidden.to(dtypes[0]), rows), targets.reshape(-1).long()
    weight = (weight.T if transposed else weight)[:classes]
    bias = None if bias is None else bias.reshape(-1)[:classes].to(dtypes[1])
    if wraps:
        targets = torch.where(targets < 0, targets + weight.shape[0], targets)
    counts = torch.ones_like(targets, dtype=torch.float32)
    if class_weights is not None:
        counts = class_weights.float()[targets.clamp(0, weight.shape[0] - 1)]
    labels = _Labels(targets, Formula(*formula), torch.is_grad_enabled())
    if labels.formula.ignore_index is not None:
        counts = torch.where(targets == labels.formula.ignore_index, 0, counts)
    if total is None:
        losses = (_Kept if keeps else _EachRow).apply(hidden, weight, bias, (counts != 0).float(), labels)
        return (losses * counts).reshape(shape).to(dtype)
    reduced = [("sum", ([0], False))] * (reduction != "none") + [("div", counts.sum())] * (
        reduction == "mean"
    )
    steps = [("mul", counts), *reduced, ("reshape", shape), *total]
    # Where every row is ignored a mean is 0 / 0, and its gradient is still 0.
    row_weights = torch.where(counts == 0, 0, weights_in_total(counts, steps))
    return _Total.apply(hidden, weight, bias, row_weights, labels, steps).to(dtype)


class _Labels(NamedTuple):
    targets: Any
    formula: Formula
    trains: bool  # inside a Function, gradients are always off


def _operands(layer: Any, row_weights: Any, labels: _Labels) -> list[Any]:
    hidden, weight, bias = layer
    classes = weight.shape[0]
    padding = 0 if classes % 8 == 0 else int(-classes % 64)  # tensor cores need aligned rows
    weight = weight.to(hidden.dtype)
    if padding:
        weight, bias = pad(weight, (0, 0, 0, padding)), None if bias is None else pad(bias, (0, padding))
    tensors = hidden, weight, bias, labels.targets, row_weights.float()
    return [*(None if each is None else each.contiguous() for each in tensors), classes, *labels.formula]


def _run(layer: Any, row_weights: Any, labels: _Labels, needs: Any) -> tuple[Any, tuple[Any, ...]]:
    """Each row's loss, and what `_gradients` needs."""
    unit, for_weight = row_weights.new_ones(()), layer[1].dtype
    if layer[0].dtype == torch.float16 and any(needs):
        # A GradScaler's factor comes too late to keep gradients from underflow, so they use the whole range.
        largest = pad(row_weights.abs(), (0, 1), value=1e-30).amax() * labels.formula.steepness
        unit, for_weight = largest.log2().ceil().exp2() / _FLOAT16_TOP, torch.float32
    operands = _operands(layer, row_weights / unit, labels)
    places, losses, *rest = linear_loss(*operands, needs[0], for_weight if needs[1] else None, needs[2])
    return losses[places], (unit, places, *rest)


def _gradients(saved: Any, upstream: Any, needs: Any, classes: Any) -> list[Any]:
    """`upstream` is one number. For the hidden state alone, it may have one for each row."""
    unit, places, factors, d_hidden, d_weight, d_bias = saved
    scale, gradients = upstream.float() * unit, [None, None, None]
    if needs[0]:
        # An index that depends on `upstream` stays in the backward graph, where it fuses into its reader.
        places = torch.where(scale.isnan(), 0, places)
        factors = factors[places][:, None]
        gradients[0] = torch.where(factors == 0, 0, d_hidden[places] * factors) * scale.reshape(-1, 1)
    if needs[1]:
        gradients[1] = d_weight[:classes].float() * scale
    if needs[2]:
        gradients[2] = d_bias[:classes] * scale
    return gradients


class _Total(torch.autograd.Function):
    """The gradients are known but for one factor, so the forward pass finds them while it has the logits."""

    @staticmethod
    @without_autocast
    def forward(ctx: Any, *inputs: Any) -> Any:
        *layer, row_weights, labels, steps = inputs
        needs = [labels.trains and need for need in ctx.needs_input_grad[:3]]
        losses, saved = _run(layer, row_weights, labels, needs)
        ctx.classes = layer[1].shape[0]
        ctx.save_for_backward(*saved)
        return total_of(losses, steps)[0]

    @staticmethod
    @without_autocast
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        return *_gradients(ctx.saved_tensors, upstream, ctx.needs_input_grad, ctx.classes), None, None, None


class _EachRow(torch.autograd.Function):
    """A weight's gradient needs each row's upstream gradient, so its backward pass makes the logits again."""

    @staticmethod
    @without_autocast
    def forward(ctx: Any, *inputs: Any) -> Any:
        *layer, counts, labels = inputs
        ctx.labels, ctx.repeats = labels, any(ctx.needs_input_grad[1:3])
        for_hidden = labels.trains and ctx.needs_input_grad[0] and not ctx.repeats
        losses, saved = _run(layer, counts, labels, [for_hidden, False, False])
        ctx.save_for_backward(*(*layer, counts) if ctx.repeats else saved)
        return losses

    @staticmethod
    @without_autocast
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        needs = ctx.needs_input_grad[:3]
        if not ctx.repeats:
            return *_gradients(ctx.saved_tensors, upstream, needs, None), None, None
        *layer, counts = ctx.saved_tensors
        _, saved = _run(layer, torch.where(counts == 0, 0, upstream), ctx.labels, needs)
        return *_gradients(saved, upstream.new_ones(()), needs, layer[1].shape[0]), None, None


class _Kept(torch.autograd.Function):
    """Where making the logits again would cost more than the rewrite saves, their gradient is kept."""

    @staticmethod
    @without_autocast
    def forward(ctx: Any, *inputs: Any) -> Any:
        *layer, counts, labels = inputs
        operands = _operands(layer, counts, labels)
        places, losses, *rest = linear_loss_whole(*operands)
        ctx.classes = layer[1].shape[0]
        ctx.save_for_backward(*operands[:2], places, *rest)
        return losses[places]

    @staticmethod
    @without_autocast
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        hidden, weight, places, factors, order, block = ctx.saved_tensors
        factors = torch.where(factors == 0, 0, factors * upstream[order])[:, None]
        needs, classes = ctx.needs_input_grad, ctx.classes
        d_hidden = ((block @ weight) * factors)[places] if needs[0] else None
        d_weight = (block.T @ (hidden[order] * factors).to(block.dtype))[:classes] if needs[1] else None
        return d_hidden, d_weight, (block * factors).sum(0)[:classes] if needs[2] else None, None, None
