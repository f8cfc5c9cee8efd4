"""A lazy module's parameter stays an empty real tensor until its shape is known, and then becomes fake."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter, UninitializedTensorMixin

from ..hooks import patch
from .modules import swap

_MOVES = ("to", "cuda", "cpu", "half", "bfloat16", "float", "double")


def install() -> None:
    for kind in (UninitializedParameter, UninitializedBuffer):
        patch(kind, "__new__", _make)
        for name in _MOVES:
            patch(kind, name, _move)
    patch(UninitializedTensorMixin, "materialize", _materialize)
    patch(torch.utils, "swap_tensors", _swap_unless_lazy)


def _make(
    new: Any, kind: Any, requires_grad: Any = None, device: Any = None, dtype: Any = None, **more: Any
) -> Any:
    trained = kind is UninitializedParameter if requires_grad is None else requires_grad
    tensor = new(kind, trained, "cpu", dtype, **more)
    tensor._like = torch.empty(0, device=device, dtype=dtype)  # where it will be, and of what type
    return tensor


def _move(move: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    tensor._like = getattr(tensor._like, move.__name__)(*args, **kwargs)
    # `Module.to` makes a parameter of the result, and swaps that in.
    return tensor._like if isinstance(tensor, UninitializedParameter) else tensor


def _swap_unless_lazy(own: Any, first: Any, second: Any) -> None:
    if not isinstance(first, UninitializedParameter):
        own(first, second)


def _materialize(_own: Any, tensor: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
    data = tensor._like.new_empty(shape, device=device, dtype=dtype)
    is_parameter = isinstance(tensor, UninitializedParameter)
    swap(tensor, torch.nn.Parameter(data, tensor.requires_grad) if is_parameter else data)
