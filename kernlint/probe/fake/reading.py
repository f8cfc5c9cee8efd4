"""The ways in which a program reads a tensor: each gives the true values, or else stand-ins."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.utils._pytree import tree_map_only

from ..capture import assumptions
from ..hooks import hide_from_dynamo
from . import made_up, own_kernels, stand_ins, values

aten = torch.ops.aten
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_READERS = ("tolist", "numpy", "__array__", "__format__")
_CONVERSIONS = ("item", "__float__", "__int__", "__index__", "__complex__")
# The argument whose values decide the result's shape, where those of the others do not.
_DECIDING = {aten.masked_select.default: 1, aten._pack_padded_sequence.default: 1}
mode: Any = None  # the program's. The compiler has fake modes of its own


def install(programs_mode: Any) -> None:
    global mode
    mode = programs_mode
    for name in (*_READERS, *_CONVERSIONS):
        setattr(FakeTensor, name, _on_real_values(name))
    _give_addresses()
    FakeTensor.as_subclass = lambda tensor, _class: tensor
    FakeTensor.share_memory_ = lambda tensor: tensor


def is_the_programs(tensor: Any) -> bool:
    return isinstance(tensor, FakeTensor) and tensor.fake_mode is mode


def _give_addresses() -> None:
    """FSDP2 and checkpoint writers tell tensors apart by their address, which is 0 for every fake one."""
    own_storage, own_address = FakeTensor.untyped_storage, FakeTensor.data_ptr
    addresses = itertools.count(1 << 60, 1 << 38)  # native code that follows one crashes, and harms nothing

    def untyped_storage(tensor: Any) -> Any:
        storage = own_storage(tensor)
        if tensor.fake_mode is mode and "data_ptr" not in vars(storage):
            storage.data_ptr = next(addresses).__int__
        return storage

    def data_ptr(tensor: Any) -> Any:
        # At address 0, `deepcopy` clones a tensor instead of its storage.
        if tensor.fake_mode is not mode or sys._getframe(1).f_code.co_name == "__deepcopy__":
            return own_address(tensor)
        return untyped_storage(tensor).data_ptr() + tensor.storage_offset() * tensor.element_size()

    for method in (untyped_storage, data_ptr):
        hide_from_dynamo(method, callees_too=True)
        setattr(FakeTensor, method.__name__, method)


def _on_real_values(name: str) -> Callable[..., Any]:
    original = getattr(FakeTensor, name)

    @functools.wraps(original)
    def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        # A conversion is an operator, except where fake modes are off: in `torch.tensor([loss])`, and
        # when Inductor inlines a frozen weight.
        is_operator = name in _CONVERSIONS and not _is_excluded(torch._C.DispatchKey.Python)
        if is_operator or not is_the_programs(tensor):
            return original(tensor, *args, **kwargs)
        with unset_fake_temporarily():
            return getattr(stand_ins.filled(tensor), name)(*args, **kwargs)

    hide_from_dynamo(read, callees_too=True)
    return read


@functools.cache
def may_read(op: Any) -> bool:
    """Whether the operator's result is a value, or has a shape that depends on values."""
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return op in _DECIDING or (not tags.isdisjoint(op.tags) and not own_kernels.find(op))


def answer(op: Any, args: Any, kwargs: Any) -> Any:
    """The result of an operator that `may_read`. NotImplemented leaves it to torch."""
    if op is aten.index.Tensor:
        return _index_by_masks(*args)
    tensors = values.tensors_in(args, kwargs)
    if all(map(values.is_known, tensors)):
        return values.as_fake(values.compute(op, args, kwargs), tensors[0].device, mode)
    if op in _DECIDING and values.is_known(args[_DECIDING[op]]):
        result = values.compute(op, args, kwargs)
        data, *sizes = result if isinstance(result, tuple) else [result]
        with mode:
            data = args[0].new_empty(data.shape)
        return (data, *sizes) if sizes else data
    if op is aten._local_scalar_dense.default:
        return stand_ins.read(args[0])
    if op is aten.equal.default and all(each.dtype == torch.bool and each.numel() == 1 for each in tensors):
        # How torch's C++ asks whether a condition holds.
        first, second = (
            values.of(each) if values.is_known(each) else stand_ins.typical(each) for each in args
        )
        assumptions.assume(f"{assumptions.here()} reads a value that needs a GPU, and got a stand-in")
        return bool(first) == bool(second)
    if op in (aten.equal.default, aten.allclose.default):
        assumptions.assume(f"{assumptions.here()} compares values that need a GPU, and found them equal")
        return args[0].shape == args[1].shape or op is aten.allclose.default
    if op is aten.bincount.default and (bins := args[2] if len(args) > 2 else kwargs.get("minlength")):
        with mode:
            return args[0].new_empty(bins, dtype=torch.int64 if len(tensors) == 1 else tensors[1].dtype)
    if all(tensor.is_cpu for tensor in tensors):  # results that the program has fetched, as for its metrics
        return values.compute(op, tree_map_only(torch.Tensor, stand_ins.filled, args), kwargs)
    return made_up.largest_result(op, args, kwargs, mode)


def _index_by_masks(tensor: Any, indices: list[Any]) -> Any:
    masks = [index for index in indices if index is not None and index.dtype in (torch.bool, torch.uint8)]
    if not masks:
        return NotImplemented
    readable = all(values.is_known(mask) or (tensor.is_cpu and mask.is_cpu) for mask in masks)
    if not readable and not made_up.may_guess():
        return NotImplemented
    positions: list[Any] = []
    for index in indices:
        if not any(index is mask for mask in masks):
            positions.append(index)
        elif readable:
            positions += stand_ins.filled(index).nonzero().unbind(1)
        else:
            with mode:
                positions += [index.new_empty(index.numel(), dtype=torch.int64)] * index.dim()
    with mode:
        result = aten.index.Tensor(tensor, positions)
    values.follow(aten.index.Tensor, (tensor, positions), {}, result)
    return result
