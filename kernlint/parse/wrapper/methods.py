"""What a tensor's methods do in a wrapper."""

from __future__ import annotations

from typing import Any

from kernlint.model.expr import UNKNOWN
from kernlint.parse.tree import UnreadableError
from kernlint.parse.wrapper.calls import WrapperCalls
from kernlint.parse.wrapper.drafts import (
    Extents,
    PyList,
    Size,
    View,
    contiguous,
    dtype_among,
    expr_of,
    extents_of,
    size_of,
)

_INERT_METHODS = frozenset(
    ("data_ptr", "detach", "record_stream", "untyped_storage", "zero_", "resize_", "is_contiguous")
)


def call_method(calls: WrapperCalls, view: View, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if name in ("size", "stride", "storage_offset"):
        return _measure(view, name, args)
    if name in ("view", "reshape"):
        if dtype := dtype_among(args):
            return View(view.buffer, dtype, view.shape, view.strides, view.offset)
        shape = extents_of(args[0] if len(args) == 1 else PyList(args))
        return View(view.buffer, view.dtype, shape, contiguous(shape), view.offset)
    if name == "as_strided" and len(args) >= 2:
        return _restride(view, args)
    if name == "unsqueeze" and view.shape is not None and args == [0]:
        return View(
            view.buffer, view.dtype, (1, *view.shape), view.strides and (1, *view.strides), view.offset
        )
    if name in _INERT_METHODS:
        return view
    if name not in ("item", "tolist", "copy_", "fill_", "sum", "prod", "amax", "amin", "to", "clone"):
        raise UnreadableError(f"kernlint does not know the tensor method {name}()")
    pending = calls.record("method", name, [view, *args], kwargs)
    if name in ("item", "tolist"):
        return Size(UNKNOWN)
    if name.endswith("_"):
        pending.mutated = (view,)
        return view
    result = calls.result(pending, view.buffer.device, ())
    result.dtype = dtype_among([*args, kwargs.get("dtype")]) or view.known_dtype
    result.shape = view.shape if name in ("to", "clone") else _reduced(view.shape, args, kwargs)
    result.strides = contiguous(result.shape)
    return result


def _restride(view: View, args: list[Any]) -> View:
    restrided = view.strided(args[0], args[1], expr_of(args[2]) if args[2:] else view.offset)
    if not view.buffer.name:  # a padded allocation: the name goes to the part without the padding
        view.buffer.padded_from = view
        view.buffer.layout = restrided
    return restrided


def _measure(view: View, name: str, args: list[Any]) -> Any:
    if name == "size" and view.shape is None and view.buffer.producer:
        view.buffer.producer.fields["sized_by_data"] = True
    extents = {"size": view.shape, "stride": view.strides}.get(name)
    if extents is None:
        return Size(UNKNOWN)
    if not args:
        return PyList([size_of(expr) for expr in extents])
    is_dimension = type(args[0]) is int and 0 <= args[0] < len(extents)
    return size_of(extents[args[0]] if is_dimension else UNKNOWN)


def _reduced(shape: Extents | None, args: list[Any], kwargs: dict[str, Any]) -> Extents | None:
    dim = kwargs.get("dim", args[0] if args else None)
    if shape is None or type(dim) is not int or not 0 <= dim < len(shape):
        return None
    return shape[:dim] + ((1,) if kwargs.get("keepdim") else ()) + shape[dim + 1 :]
