"""The functions that make a block, or give its elements another shape."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from kernlint.model.expr import term
from kernlint.model.kernel import BlockShape
from kernlint.parse.kernel.values import (
    SsaValue,
    TritonCall,
    block_shape,
    common_shape,
    expr_of,
    items_of,
    known,
    stated_dtype,
)


def _full(call: TritonCall) -> SsaValue:
    fill = call.argument(1, "value") if call.name == "full" else 0
    first = call.argument(0, "shape", "input")
    if call.name == "zeros_like" and isinstance(first, SsaValue):
        shape, dtype = known(first.shape), first.dtype
    else:
        shape = known(block_shape(first))
        dtype = stated_dtype(call.argument(2 if call.name == "full" else 1, "dtype"))
    if isinstance(fill, SsaValue):
        return call.body.emit("broadcast_to", (fill,), dtype, shape)._replace(expr=fill.expr)
    value = call.body.emit("const", (), dtype, shape, fill)
    return value._replace(expr=expr_of(fill), is_bounds_mask=fill is True)


def _arange(call: TritonCall) -> SsaValue:
    start, stop = map(expr_of, known(call.args if len(call.args) == 2 else None))
    return call.emit((), "int32", (stop if start == 0 else term("-", stop, start),))


def _reshape(call: TritonCall) -> SsaValue:
    (source,), name, rest = call.operands(1), call.name, call.args[1:]
    if name in ("trans", "permute"):
        shape = _permuted(known(source.shape), items_of(call.argument(1)) or rest)
    elif name == "ravel":
        name, shape = "reshape", known(source.shape and (reduce(partial(term, "*"), source.shape),))
    elif name == "expand_dims":
        name, shape = "expand", _expanded(known(source.shape), call.argument(1, "axis"))
    else:
        shape = known(block_shape(call.argument(1, "shape")) or block_shape(rest or None))
    reshaped = call.body.emit(name, (source,), source.dtype, shape)
    return source._replace(op=reshaped.op, shape=shape, is_literal=False)


def _permuted(shape: BlockShape, order: tuple[Any, ...]) -> BlockShape:
    if not order:
        return (*shape[:-2], *shape[:-3:-1])
    is_order = all(type(axis) is int for axis in order) and sorted(order) == list(range(len(shape)))
    return known(tuple(shape[axis] for axis in order) if is_order else None)


def _expanded(shape: BlockShape, axis: Any) -> BlockShape:
    at = known(axis if type(axis) is int else None) % (len(shape) + 1)
    return (*shape[:at], 1, *shape[at:])


def _split(call: TritonCall) -> tuple[SsaValue, ...]:
    """The two halves of a block whose last axis has two elements."""
    (pairs,) = call.operands(1)
    whole = call.emit((pairs,), pairs.dtype, known(pairs.shape or None)[:-1])
    return call.body.results(whole, (pairs.dtype, pairs.dtype))


def _join(call: TritonCall) -> SsaValue:
    """`join` pairs two blocks along a new last axis; `interleave` and `cat` double the one that they have."""
    inputs = call.operands(2)
    shape = known(common_shape(inputs))
    doubled = (*shape, 2) if call.name == "join" or not shape else (*shape[:-1], term("*", shape[-1], 2))
    return call.emit(inputs, inputs[0].dtype, doubled)


def _gather(call: TritonCall) -> SsaValue:
    source, index = call.operands(2)
    return call.emit((source, index), source.dtype, index.shape)


FUNCTIONS = {
    **dict.fromkeys(("full", "zeros", "zeros_like"), _full),
    **dict.fromkeys("broadcast_to reshape view trans permute ravel expand_dims".split(), _reshape),
    **dict.fromkeys(("join", "interleave", "cat"), _join),
    "arange": _arange,
    "split": _split,
    "gather": _gather,
}
