"""Results for an eager operator whose fake kernel is missing or broken. Only their sizes are needed.

They come from the first of these that works: the operator's Python code on fake tensors, its real
kernel on made-up values, or a guess.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.meta_utils import MetaConverter
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ..capture import assumptions, diagnosis, failures
from . import made_up, reading, values

aten = torch.ops.aten
_IS_MISSING = re.compile(r"UnsupportedOperator|NotImplementedError|no fake impl|data pointer")
_SLIPS = (AssertionError, AttributeError, TypeError)  # a kernel refuses its arguments with other errors
_SMALL_RUN_BYTES, _LARGEST_RUN_BYTES = 1 << 22, 1 << 30
_SMALL_SIZE = 32

_results: dict[Hashable, Any] = {}


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    device: Any


class _Result:
    """How to make a result again: as the argument that it is, or from its form."""

    def __init__(self, form: _Form, argument: int | None = None, sparse: Any = None) -> None:
        self.form, self.argument, self.sparse = form, argument, sparse


def is_at_fault(op: Any, error: Exception) -> bool:
    """Whether the fake kernel may have caused `error`, and not the program's arguments."""
    if op is aten.linalg_lstsq.default:  # its sizes depend on values only with the CPU's drivers
        return diagnosis.decides_shape(error)
    if op.namespace != "aten" and diagnosis.decides_shape(error):  # as for `torchvision.ops.nms`
        return made_up.may_guess("Made-up values decided it.")
    if op.is_view or torch.Tag.inplace_view in op.tags or torch.Tag.dynamic_output_shape in op.tags:
        return False
    return isinstance(error, _SLIPS) or bool(_IS_MISSING.search(diagnosis.text_of([error])))


def find_result(op: Any, args: Any, kwargs: Any, error: Exception) -> Any:
    """`error` is what the fake kernel raised. Arguments that the real one refuses are refused here too."""
    said = f"{assumptions.here()} calls {op.overloadpacket}, which has no working fake kernel"
    key = op, repr(tree_map_only(torch.Tensor, _form, (args, kwargs)))
    if key not in _results:
        with contextlib.suppress(Exception):
            if _is_python(op):
                result = _run_on_fakes(op, args, kwargs)
                assumptions.assume(f"{said}; its own code ran on fake tensors")
                return result
        try:
            _results[key] = _run_for_sizes(op, args, kwargs)
            assumptions.assume(f"{said}; a run on made-up values gave the sizes of its results")
        except Exception as refusal:
            if not _needs_only_a_gpu(op, args, refusal):
                raise (error if diagnosis.needs_a_gpu(refusal) else refusal) from None
            first = _Result(_form(values.tensors_in(args, kwargs)[0]))
            _results[key] = first if len(op._schema.returns) == 1 else (first,) * len(op._schema.returns)
            guess = f"{said}; its results were taken to be like its first argument"
            assumptions.assume(guess)
            failures.note_gap(f"{guess}\n`torch.library.register_fake` gives it one.")
    given = values.tensors_in(args, kwargs)
    return tree_map_only(_Result, lambda result: _remake(result, given), _results[key])


def _form(tensor: Any) -> _Form:
    return _Form(tuple(tensor.shape), tensor.dtype, tensor.device)


def _remake(result: _Result, given: list[Any]) -> Any:
    if result.argument is not None:
        return given[result.argument]
    if result.sparse is not None:
        assumptions.assume("sparse tensors on the card were taken to have no entries")
        return FakeTensor(reading.mode, MetaConverter()(result.sparse), result.form.device)
    with reading.mode:
        return torch.empty(result.form.shape, dtype=result.form.dtype, device=result.form.device)


def _is_python(op: Any) -> bool:
    """Native code would follow a fake tensor's address."""
    return op.namespace != "aten" and any(
        f"{op.name().replace('::', '/')}/{key}" in torch.library._impls
        for key in ("CUDA", "CompositeExplicitAutograd")
    )


def _run_on_fakes(op: Any, args: Any, kwargs: Any) -> Any:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    with reading.mode, mock.patch.object(FakeTensor, "data_ptr", side_effect=NotImplementedError):
        return op.redispatch(keys, *args, **kwargs)


def _needs_only_a_gpu(op: Any, args: Any, refusal: Exception) -> bool:
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CUDA")
    gives_tensors = all(isinstance(result.type, torch.TensorType) for result in op._schema.returns)
    cannot_run = isinstance(refusal, MemoryError) or diagnosis.needs_a_gpu(refusal)
    return bool(has_kernel and gives_tensors and cannot_run and values.tensors_in(args))


def _run_for_sizes(op: Any, args: Any, kwargs: Any) -> Any:
    """Large arguments are shrunk, if two such runs show which of their sizes each result has."""
    if _bytes(args, kwargs, {}) > _SMALL_RUN_BYTES:
        shapes = tree_map_only(torch.Tensor, lambda tensor: list(tensor.shape), (args, kwargs))
        large = sorted({size for size in tree_leaves(shapes) if type(size) is int and size > _SMALL_SIZE})
        one, two = ({n: _SMALL_SIZE + 16 * i + more for i, n in enumerate(large)} for more in (8, 16))
        origins = {(one[size], two[size]): size for size in large}

        def grow(first: Any, second: Any) -> Any:
            pairs = zip(first.form.shape, second.form.shape, strict=True)
            shape = tuple(a if a == b else origins[a, b] for a, b in pairs)
            return _Result(first.form._replace(shape=shape), first.argument)

        with contextlib.suppress(Exception):
            if all(map(values.has_storage, values.tensors_in(args, kwargs))):
                return tree_map(grow, _run(op, args, kwargs, one), _run(op, args, kwargs, two))
    return _run(op, args, kwargs, {})


def _bytes(args: Any, kwargs: Any, sizes: dict[int, int]) -> int:
    dense = filter(values.has_storage, values.tensors_in(args, kwargs))
    return sum(torch.Size(sizes.get(n, n) for n in each.shape).numel() * each.itemsize for each in dense)


def _run(op: Any, args: Any, kwargs: Any, sizes: dict[int, int]) -> Any:
    """The real kernel, with `sizes` replaced. The card's memory is the host's, and a launch does nothing."""
    if _bytes(args, kwargs, sizes) > _LARGEST_RUN_BYTES:
        raise MemoryError
    generator = torch.Generator().manual_seed(0)
    card = next((tensor.device for tensor in values.tensors_in(args, kwargs) if tensor.is_cuda), None)
    card = kwargs.get("device") or card
    on_cpu = op.namespace == "aten"  # which also has the sparse kernels

    def real(value: Any) -> Any:
        if isinstance(value, torch.device) and on_cpu:
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor):
            return sizes.get(value, value) if type(value) is int else value
        if not values.has_storage(value):
            nothing = torch.empty(value.shape, dtype=value.dtype, layout=torch.sparse_coo, device="cpu")
            if value.layout == torch.sparse_coo:
                return nothing._coalesced_(value.is_coalesced())
            return nothing.to_sparse(layout=value.layout)
        device = "cpu" if on_cpu else value.device
        shape = [sizes.get(size, size) for size in value.shape]
        if values.is_known(value) and not sizes:
            return values.of(value).detach().to(device, copy=True)
        made = torch.rand(shape, generator=generator, device="cpu")  # as integers they are 0, a safe index
        return made.to(value.dtype).to(device)

    real_args, real_kwargs = tree_map(real, (args, dict(kwargs)))
    given = {id(tensor): index for index, tensor in enumerate(values.tensors_in(real_args, real_kwargs))}

    def describe(tensor: Any) -> _Result:
        form = _form(tensor)._replace(device=card) if on_cpu and card else _form(tensor)
        return _Result(form, given.get(id(tensor)), None if values.has_storage(tensor) else tensor)

    return tree_map_only(torch.Tensor, describe, op(*real_args, **real_kwargs))
