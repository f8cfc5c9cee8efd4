"""The small ops around a loss, as lists that a graph can hold. A step is a name and its operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

Steps = Sequence[tuple[str, Any]]


def select_rows(hidden: Any, steps: Steps) -> Any:
    """Does to the hidden state what the program did to the rows of the logits."""
    for name, operand in steps:
        if name == "reshape":
            hidden = hidden.reshape(*operand, hidden.shape[-1])
        elif name == "permute":
            hidden = hidden.permute(*operand, -1)
        else:
            hidden = hidden[tuple(operand)]
    return hidden.reshape(-1, hidden.shape[-1])


def total_of(losses: Any, steps: Steps) -> tuple[Any, list[Any]]:
    """The steps are linear, and end in one number. Gives it, and the shape before each step."""
    shapes = []
    for name, operand in steps:
        shapes.append(losses.shape)
        if name in ("sum", "mean"):
            losses = getattr(losses, name)(*operand)
        elif name == "reshape":
            losses = losses.reshape(operand)
        else:
            losses = _elementwise(losses, name, operand)
    return losses, shapes


def weights_in_total(like: Any, steps: Steps) -> Any:
    """How much each loss counts: the steps' transposes, last to first."""
    total, shapes = total_of(like, steps)
    weights = torch.ones_like(total)
    for (name, operand), shape in reversed(list(zip(steps, shapes, strict=True))):
        if name in ("sum", "mean"):
            dims = operand[0]
            weights = weights.reshape([1 if dim in dims else size for dim, size in enumerate(shape)])
            for dim in dims if name == "mean" else ():
                weights = weights / shape[dim]
            weights = weights.expand(shape)
        elif name == "reshape":
            weights = weights.reshape(shape)
        else:
            weights = _elementwise(weights, name, operand)
    return weights


def _elementwise(values: Any, name: str, operand: Any) -> Any:
    if name == "keep":
        return torch.where(operand, values, 0)
    if name == "drop":
        return torch.where(operand, 0, values)
    return values * operand if name == "mul" else values / operand
