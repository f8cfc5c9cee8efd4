"""Fake kernels for operators that only a GPU runs, where torch has none or a wrong one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..capture import assumptions
from ..hooks import patch
from . import values


def install() -> None:
    patch(torch, "ctc_loss", _with_lengths_on_the_card)


def _with_lengths_on_the_card(loss: Any, *args: Any, **kwargs: Any) -> Any:
    """Under a dispatch mode torch divides by the lengths as they are, even if they are on the CPU."""
    if args and not torch.compiler.is_compiling():
        device = args[0].device
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), (args, kwargs))
    return loss(*args, **kwargs)


def _ctc_loss(scores: Any, targets: Any, _frames: Any, lengths: Any, *_: Any, **__: Any) -> Any:
    if isinstance(lengths, torch.Tensor) and not values.is_known(lengths):
        assumptions.assume(f"{assumptions.here()} has target lengths that need a GPU; the longest were taken")
        lengths = [min(targets.shape[-1], scores.shape[0])]
    longest = max(lengths.tolist() if isinstance(lengths, torch.Tensor) else lengths)
    frames, batch = scores.shape[:2]
    return scores.new_empty(batch), scores.new_empty(batch, frames, 2 * longest + 1)


def _product_in_type(added: Any, first: Any, second: Any, out_dtype: Any, out: Any = None, **_: Any) -> Any:
    result = torch.empty_like(first @ second + added, dtype=out_dtype)
    return result if out is None else out.resize_(result.shape)


def _gru_cell(_input_gates: Any, _hidden_gates: Any, state: Any, *_: Any) -> Any:
    return state.new_empty(state.shape), state.new_empty(len(state), 5 * state.shape[1])


def _gru_cell_backward(gradient: Any, _workspace: Any, has_bias: bool) -> Any:
    batch, width = gradient.shape
    gates = [gradient.new_empty(batch, 3 * width) for _ in range(2)]
    biases = [gradient.new_empty(3 * width) if has_bias else None for _ in range(2)]
    return *gates, gradient.new_empty(batch, width), *biases


# By the name of an overload, or of all that an operator has.
_KERNELS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}.{form}": _product_in_type for name in ("addmm", "baddbmm") for form in ("dtype", "dtype_out")
    },
    **dict.fromkeys(("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"), lambda *_: False),
    "_ctc_loss": _ctc_loss,
    "_ctc_loss_backward": lambda _gradient, scores, *_: scores.new_empty(scores.shape),
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "cudnn_grid_sampler": lambda image, grid: image.new_empty(*image.shape[:2], *grid.shape[1:3]),
    "cudnn_grid_sampler_backward": lambda image, grid, _: (torch.empty_like(image), torch.empty_like(grid)),
}


def find(op: Any) -> Callable[..., Any] | None:
    if op.namespace != "aten":
        return None
    return _KERNELS.get(op.__name__) or _KERNELS.get(op.overloadpacket.__name__)
