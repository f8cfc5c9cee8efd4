"""The functions that reduce or scan a block, and those that carry a running reduction."""

from __future__ import annotations

from typing import Any

from kernlint.model.kernel import Reduction
from kernlint.parse.kernel.values import SsaValue, TritonCall, UnknownUseError, common_shape, items_of

# For each reduction: how many blocks come before the axis, and how many results it has.
_REDUCTIONS = {
    **dict.fromkeys("sum max min max2 min2 any prod xor_sum argmax argmin reduce".split(), (1, 1)),
    **dict.fromkeys("max_with_index min_with_index online_softmax_reduce".split(), (2, 2)),
    **dict.fromkeys("min2_strict max2_strict fmax2 prod_inner_tree".split(), (1, 1)),
    **dict.fromkeys("max_with_first_index min_with_first_index".split(), (2, 2)),
    "welford": (3, 3),
    "select_one": (2, 1),
}
# For each step of a running reduction: the positions of the arguments whose types its results have.
_COMBINERS = {
    "welford_reduce": (1, 2, 3),
    "welford_combine": (0, 1, 2),
    "online_softmax_combine": (0, 1),
    "online_softmax_combine_with_sum": (0, 1),
    "maximum_with_index": (0, 1),
    "minimum_with_index": (0, 1),
    "sort_with_index": (0, 1),
}


def _reduce(call: TritonCall) -> Any:
    body, name = call.body, call.name
    blocks, count = _REDUCTIONS[name]
    inputs, axis = call.operands(blocks), call.argument(blocks, "axis", "dim")
    shape = common_shape(inputs)
    if not shape or not (axis is None or type(axis) is int):
        raise UnknownUseError
    axis = None if axis is None else axis % len(shape)
    kept = (1,) if call.kwargs.get("keep_dims") else ()
    reduced = kept * len(shape) if axis is None else shape[:axis] + kept + shape[axis + 1 :]
    dtype = "bool" if name == "any" else "int32" if name.startswith("arg") else inputs[0].dtype
    value = call.emit(inputs, dtype, reduced)
    # Reduction axes come last in a block. A mix-order kernel also sums over its first, the rows.
    over_rows = axis == 0 and len(shape) > 1
    left = frozenset(v for v in value.variables if body.variables[v].axis.startswith("r") == over_rows)
    body.ops[value.op] = body.ops[value.op]._replace(variables=left)
    body.reductions.append(Reduction(value.op, name, axis))
    value = value._replace(variables=left)
    return value if count == 1 else body.results(value, [each.dtype for each in inputs])


def _combine(call: TritonCall) -> tuple[SsaValue, ...]:
    inputs = [arg for arg in call.args if isinstance(arg, SsaValue)]
    if len(inputs) <= max(_COMBINERS[call.name]):
        raise UnknownUseError
    dtypes = [inputs[position].dtype for position in _COMBINERS[call.name]]
    return call.body.results(call.emit(inputs, dtypes[0], common_shape(inputs)), dtypes)


def _reduce_into(call: TritonCall) -> tuple[SsaValue, ...]:
    """Reduces a block, and folds the result into a pair of accumulators that have one value a row."""
    largest, total = call.operands(2)
    reduced = _reduce(TritonCall(call.body, "online_softmax_reduce", call.args[2:5], {}))
    whole = call.emit([largest, total, *reduced], largest.dtype, largest.shape)
    return call.body.results(whole, (largest.dtype, total.dtype))


def _scan(call: TritonCall) -> Any:
    several, axis = items_of(call.argument(0)), call.argument(1, "axis")
    inputs = call._replace(args=several).operands(len(several)) if several else call.operands(1)
    value = call.emit(inputs, inputs[0].dtype, common_shape(inputs))
    call.body.reductions.append(Reduction(value.op, call.name, axis if isinstance(axis, int) else None))
    return call.body.results(value, [each.dtype for each in inputs]) if several else value


def _lookback(call: TritonCall) -> SsaValue:
    inputs = call.operands(3)
    return call.emit(inputs, inputs[1].dtype, inputs[1].shape)


FUNCTIONS = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(_COMBINERS, _combine),
    **dict.fromkeys(("associative_scan", "cumsum", "cumprod"), _scan),
    **dict.fromkeys(("exclusive_scan_decoupled_lookback", "exclusive_scan_decoupled_lookback_64"), _lookback),
    "online_softmax_reduce_scalar_combine": _reduce_into,
}
