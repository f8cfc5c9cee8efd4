"""Lets the usual ways to build, move and load a model work on fake tensors as they do on real ones."""

from __future__ import annotations

import copyreg
import os
import sys
import warnings
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, is_fake, unset_fake_temporarily
from torch.optim.optimizer import _foreach_supported_types as _types_of_optimizers
from torch.utils._foreach_utils import _foreach_supported_types as _types_of_clipping
from torch.utils.data._utils.collate import default_collate_fn_map

from ..capture import assumptions
from ..hooks import hide_from_dynamo, patch, when_imported, wrap
from . import values

_LARGEST_FILE_LOADED = 1 << 26


def install() -> None:
    warnings.filterwarnings("ignore", "Accessing the data pointer of FakeTensor", module=r"torch\.")
    _types_of_optimizers.append(FakeTensor)
    _types_of_clipping.append(FakeTensor)
    # `Module.to` then keeps tied weights tied. torch's own swap refuses a fake parameter.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.utils.swap_tensors = swap
    torch.nn.Parameter.__setattr__ = FakeTensor.__setattr__ = _set_attribute
    FakeTensor.__new__ = staticmethod(_or_a_parameter(FakeTensor.__new__))
    _run_transformers_without_the_fast_path()
    patch(torch.nn.init, "_no_grad_trunc_normal_", _sample_if_real)
    patch(torch, "load", _load_small_files_for_real)
    _run_recurrent_layers_without_cudnn()
    when_imported("transformers.utils.import_utils", _hide_from_transformers)
    # A worker would stack the batch into shared memory.
    default_collate_fn_map[FakeTensor] = lambda batch, **_: torch.stack(batch)


def swap(first: Any, second: Any) -> None:
    for slot in copyreg._slotnames(type(first)):  # type: ignore[attr-defined]  # a DTensor's shard is in one
        if hasattr(first, slot) and hasattr(second, slot):
            kept = getattr(first, slot)
            setattr(first, slot, getattr(second, slot))
            setattr(second, slot, kept)
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    torch._C._swap_tensor_impl(first, second)


def _set_attribute(tensor: Any, name: str, value: Any) -> None:
    """`parameter.data = x` cannot by itself change a tensor's device to a fake one."""
    if (
        name == "data"
        and isinstance(value, FakeTensor)
        and isinstance(tensor, torch.nn.Parameter)
        and (type(tensor), tensor.device) != (FakeTensor, value.device)
    ):
        swap(tensor, torch.nn.Parameter(value, tensor.requires_grad))
    else:
        object.__setattr__(tensor, name, value)


def _or_a_parameter(new: Any) -> Any:
    """Loaders make a parameter of the old one's class, as in `type(old)(data, requires_grad=True)`."""

    def make(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(args[0] if args else kwargs.get("data"), torch.Tensor):
            return torch.nn.Parameter(*args, **kwargs)
        return new(kind, *args, **kwargs)

    hide_from_dynamo(make, callees_too=True)
    return make


def _sample_if_real(sample: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Rejection sampling reads the values that it has drawn."""
    if is_fake(tensor):  # or a shard of one
        return tensor
    with unset_fake_temporarily():
        return sample(tensor, *args, **kwargs)


def _load_small_files_for_real(load: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", "")
    if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_FILE_LOADED:
        return load(f, *args, **kwargs)  # a fake mode reads only the shapes
    with unset_fake_temporarily():
        return load(f, *args, **kwargs)


def _hide_from_transformers(module: Any) -> None:
    """It keeps a mask of all ones if the mask is fake, and attention would then take other kernels."""
    if original := getattr(module, "is_fake_tensor", None):
        module.is_fake_tensor = lambda x: (
            original(x) and (torch.compiler.is_compiling() or not values.is_known(x))
        )


def _run_transformers_without_the_fast_path() -> None:
    """In evaluation it takes operators that have no fake kernel, and drops padding by a nested tensor."""
    own = torch.backends.mha.get_fastpath_enabled

    def is_enabled() -> bool:
        if torch.compiler.is_compiling():
            return bool(own())
        layer = sys._getframe(1).f_locals.get("self")
        if not isinstance(layer, torch.nn.Module) or layer.training or not own():
            return bool(own())
        if not torch.is_grad_enabled() or not any(each.requires_grad for each in layer.parameters()):
            assumptions.assume(
                f"{assumptions.here()} ran torch's transformer layers with their fast path off"
            )
        return False

    hide_from_dynamo(is_enabled, callees_too=True)
    torch.backends.mha.get_fastpath_enabled = is_enabled


def _run_recurrent_layers_without_cudnn() -> None:
    """Dynamo leaves them out of every graph, so how they run changes no generated code."""
    was_enabled: list[bool] = []

    def turn_off(*_: Any) -> None:
        was_enabled.append(torch._C._get_cudnn_enabled())
        torch._C._set_cudnn_enabled(False)

    torch.nn.RNNBase.flatten_parameters = lambda _layer: None
    for layer in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        wrap(layer, "forward", turn_off, lambda *_: torch._C._set_cudnn_enabled(was_enabled.pop()))
