"""A tensor whose values are computed when they are first read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from .recipe import LogitsRecipe, PendingLogits

aten = torch.ops.aten


def defer_logits(recipe: LogitsRecipe, leaves: Sequence[Any]) -> Any:
    is_capturing = leaves[0].is_cuda and torch.cuda.is_current_stream_capturing()
    if is_capturing or torch._guards.TracingContext.try_get():  # a replay would not run this code again
        return recipe.run(leaves)
    with torch.set_grad_enabled(recipe.has_gradient):
        return _Deferred.apply(recipe, *leaves)


class _Deferred(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: LogitsRecipe, *leaves: Any) -> Any:
        ctx.pending = pending = PendingLogits(recipe, leaves)
        return LazyLogits(_Values(pending.values), pending.blank(), leaves[0].device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        needs = ctx.needs_input_grad[1:]
        pairs = zip(ctx.pending.leaves(), needs, strict=True)
        leaves = [leaf.detach().requires_grad_() if need else leaf for leaf, need in pairs]
        with torch.enable_grad():
            logits = ctx.pending.recipe.run(leaves)
        wanted = [leaf for leaf, need in zip(leaves, needs, strict=True) if need]
        gradients = iter(torch.autograd.grad(logits, wanted, gradient))
        return None, *(next(gradients) if need else None for need in needs)


class _Values:
    """Shared by a tensor and what is detached from it, as memory would be."""

    def __init__(self, compute: Callable[[], Any], known: Any = None) -> None:
        self.compute, self.known = compute, known

    @torch.compiler.disable
    def get(self) -> Any:
        if self.known is None:
            with torch.inference_mode(False), torch.no_grad():
                self.known = self.compute()
        return self.known


def _known(tensor: Any) -> _Values:
    return _Values(lambda: tensor, tensor)


def _on_values(name: str) -> Callable[..., Any]:
    """For a method that reads memory without going through the dispatcher."""
    return lambda self, *args, **kwargs: getattr(self._plain(), name)(*args, **kwargs)


class LazyLogits(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    _values_cell: _Values

    @staticmethod
    def __new__(cls: Any, values: _Values, like: Any, device: Any) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        self._values_cell = values
        return self

    @property
    def computed(self) -> Any:
        return self._values_cell.get()

    @classmethod
    def __torch_dispatch__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is aten.detach.default:
            return cls(args[0]._values_cell, args[0], args[0].device)
        if function in (aten._to_copy.default, aten.clone.default) and args[0]._copies_lazily(kwargs):
            return args[0]._lazy_copy(function, {key: kwargs[key] for key in kwargs.keys() - {"device"}})
        if torch.Tag.inplace_view in function.tags and isinstance(args[0], cls):
            args[0]._values_cell = _known(args[0].computed.detach())  # its aliases keep their shape
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: each.computed, (args, kwargs))
        result = function(*plain_args, **plain_kwargs)
        return (
            return_and_correct_aliasing(function, args, kwargs, result)
            if function._schema.is_mutable
            else result
        )

    def _copies_lazily(self, options: Any) -> bool:
        """Accelerate and DDP copy every output. A copy that is detached or moved is one that will be read."""
        stays = options.get("device") in (None, self.device)
        return bool(self._values_cell.known is None and self.requires_grad and stays)

    def _lazy_copy(self, function: Any, options: Any) -> Any:
        """It computes its own values, which a later write to this tensor then cannot reach."""
        blank = torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")
        compute = self._values_cell.compute
        values = _Values(lambda: function(compute(), **options))
        return LazyLogits(values, function(blank, **options), self.device)

    def _plain(self) -> Any:
        return self.computed.detach().requires_grad_(self.requires_grad)

    # With these two, another compiled function takes it as an input.
    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["computed"], None

    @staticmethod
    def __tensor_unflatten__(inner: Any, _context: Any, _shape: Any, _strides: Any) -> Any:
        return LazyLogits(_known(inner["computed"]), inner["computed"], inner["computed"].device)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self._plain(), memo) if self.is_leaf else super().__deepcopy__(memo)

    __repr__ = _on_values("__repr__")
    __format__ = _on_values("__format__")
    __reduce_ex__ = _on_values("__reduce_ex__")
    __dlpack__ = _on_values("__dlpack__")
    numpy = _on_values("numpy")
    tolist = _on_values("tolist")
    data_ptr = _on_values("data_ptr")
