"""The true values of small fake tensors, where they follow from values that are known.

Token ids, masks, positions and counters steer a program and decide its shapes. They are computed on the
CPU beside the fake tensors. Whatever depends on a weight or a random float is unknown.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .. import events
from .host_kernels import on_host, view_of

_MOST_INTEGER_BYTES = 1 << 24
_MOST_FLOAT_BYTES = 1 << 16
_CPU = torch.device("cpu")
# These ignore the values of their first argument.
_FILLS = ("fill_", "zero_", "copy_", "random_")
_LIKES = ("ones_like", "zeros_like", "full_like", "randint_like", "new_ones", "new_zeros", "new_full")
_OVERWRITES = (
    *("fill_", "zero_", "copy_", "put_"),
    *("scatter_", "index_put_", "index_copy_", "index_fill_", "masked_fill_", "masked_scatter_"),
)

_memory: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # CPU storages, by fake storage
_overwritten: weakref.WeakSet[Any] = weakref.WeakSet()  # real storages that were given unknown values
# Two copies of a storage that is known in part. They start out unlike, and are alike where it is known.
_in_part: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
_floats_in_graphs = False


def follow_floats_in_graphs() -> None:
    global _floats_in_graphs
    _floats_in_graphs = True


def tensors_in(*values: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: Any) -> bool:
    """Whether torch's own kernels serve it, as they do a Parameter but no DTensor."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def has_storage(tensor: Any) -> bool:
    return (type(tensor) is FakeTensor or is_plain(tensor)) and tensor.layout == torch.strided


def is_real(tensor: Any) -> bool:
    plain = is_plain(tensor) and tensor.layout == torch.strided and not tensor.is_meta
    return plain and tensor.untyped_storage() not in _overwritten


def is_known(tensor: Any) -> bool:
    if not isinstance(tensor, FakeTensor):
        return is_real(tensor)
    memory = _memory.get(tensor.untyped_storage()) if has_storage(tensor) else None
    return memory is not None and bool(memory.nbytes() == tensor.untyped_storage().nbytes())


def of(tensor: Any) -> Any:
    """A CPU tensor that holds the values of a known one. Writing to it changes them."""
    if isinstance(tensor, FakeTensor):
        return view_of(_memory[tensor.untyped_storage()], tensor)
    return on_host(tensor) if tensor.is_cuda else tensor


def forget(tensors: Iterable[Any]) -> None:
    for tensor in filter(has_storage, tensors):
        if isinstance(tensor, FakeTensor):
            _memory.pop(tensor.untyped_storage(), None)
            _in_part.pop(tensor.untyped_storage(), None)
        else:
            _overwritten.add(tensor.untyped_storage())


def keep(tensor: Any, values: Any) -> None:
    """Make `values` those of a fake tensor, if it is small and they leave no part of its storage open."""
    if isinstance(tensor, FakeTensor) and not is_known(tensor) and _is_whole(tensor) and is_small(tensor):
        storage = tensor.untyped_storage()
        _memory[storage] = torch.UntypedStorage(storage.nbytes(), device=_CPU)
    if is_known(tensor):
        of(tensor).copy_(values)


def written_by(op: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    if op._schema.is_mutable:
        for index, argument in enumerate(op._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                yield from tensors_in(args[index] if index < len(args) else kwargs.get(argument.name))


def compute(op: Any, args: Any, kwargs: Any) -> Any:
    """The operator's real result on the CPU."""
    options = {name: None if name in ("generator", "pin_memory") else value for name, value in kwargs.items()}

    def real(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return of(value) if is_known(value) else torch.empty(value.shape, dtype=value.dtype, device=_CPU)
        return _CPU if isinstance(value, torch.device) else value

    real_args, real_options = tree_map(real, (args, options))
    if op is torch.ops.aten.histc.default and not args[0].is_floating_point():  # only CUDA takes integers
        return op(real_args[0].double(), *real_args[1:], **real_options).to(args[0].dtype)
    return op(*real_args, **real_options)


def follow(op: Any, args: Any, kwargs: Any, result: Any) -> bool:
    """After a fake operator, give what it wrote its true values. False if they are unknown."""
    written = list(written_by(op, args, kwargs))
    outputs = tensors_in(result)
    if _writes_a_part(op, args, kwargs):
        with contextlib.suppress(RuntimeError, IndexError):
            return _write_in_part(op, args, kwargs)
    elif _can_compute(op, args, kwargs, [*written, *outputs]):
        try:
            for fake, real in zip(outputs, tensors_in(compute(op, args, kwargs)), strict=True):
                if not (is_known(fake) and any(fake is tensor for tensor in written)):
                    keep(fake, real)
            return all(map(is_known, outputs))
        except (RuntimeError, IndexError, ValueError):
            pass  # the CPU has no such kernel
    forget(written)
    return False


def _writes_a_part(op: Any, args: Any, kwargs: Any) -> bool:
    """Whether known integers go into an unknown tensor, as when `empty` is filled piece by piece."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or name not in _OVERWRITES or not isinstance(target := args[0], FakeTensor):
        return False
    if target.is_floating_point() or target.is_complex() or not has_storage(target) or is_known(target):
        return False
    is_simple = name in _FILLS and _is_whole(target)
    fits = target.untyped_storage().nbytes() <= _MOST_INTEGER_BYTES
    return fits and not is_simple and all(map(is_known, tensors_in(args[1:], kwargs)))


def _write_in_part(op: Any, args: Any, kwargs: Any) -> bool:
    storage = args[0].untyped_storage()
    if storage not in _in_part:
        _in_part[storage] = [
            torch.full([storage.nbytes()], byte, dtype=torch.uint8, device=_CPU) for byte in (0, 255)
        ]
    for copy in _in_part[storage]:
        compute(op, (view_of(copy.untyped_storage(), args[0]), *args[1:]), kwargs)
    if torch.equal(*_in_part[storage]):
        _memory[storage] = _in_part.pop(storage)[0].untyped_storage()
    return is_known(args[0])


def as_fake(real: Any, device: Any, mode: Any) -> Any:
    """`real`'s tensors on `device`."""

    def move(tensor: Any) -> Any:
        with mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        keep(fake, tensor)
        return fake

    return real if device.type == "cpu" else tree_map_only(torch.Tensor, move, real)


def _can_compute(op: Any, args: Any, kwargs: Any, outputs: list[Any]) -> bool:
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or "empty" in name or not outputs or not all(map(is_small, outputs)):
        return False
    floats = any(tensor.is_floating_point() for tensor in outputs)
    if floats and (
        torch.Tag.nondeterministic_seeded in op.tags or (events.in_graph() and not _floats_in_graphs)
    ):
        return False
    inputs = tensors_in(args[1:] if name in _FILLS or name in _LIKES else args, kwargs)
    return all(is_known(tensor) and not tensor.requires_grad for tensor in inputs)


def is_small(tensor: Any) -> bool:
    most = _MOST_FLOAT_BYTES if tensor.is_floating_point() else _MOST_INTEGER_BYTES
    return has_storage(tensor) and bool(tensor.numel() * tensor.element_size() <= most)


def _is_whole(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes())
