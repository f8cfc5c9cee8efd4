"""What each function of Triton and of Inductor's helpers does to types, shapes and memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from kernlint.model.dtypes import ITEM_BYTES, is_float
from kernlint.model.expr import UNKNOWN, term
from kernlint.model.kernel import Access, BlockShape, Reduction
from kernlint.parse.values import Emitter, PointerType, Value, common_dtype, common_shape, expr_of, items_of

Args = tuple[Any, ...]
Keywords = Mapping[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ELEMENTWISE = _names(
    "abs ceil floor clamp cos sin exp exp2 log log2 erf sqrt sqrt_rn rsqrt sigmoid fma fdiv div_rn umulhi "
    "maximum minimum cdiv div_floor_integer remainder_integer prod_accumulate pow_integer softmax "
    "constexpr_next_power_of_2 add mul sub fmax fmin fmaximum nextafter trunc_to_float flip"
)
_PREDICATES = _names("isnan isinf isfinited finitef signbit is_floating")
_FIXED_DTYPES = {
    **dict.fromkeys(_names("rand randn rand4x randn4x rand_eager_kernel"), "float32"),
    **{"randint": "int32", "randint64": "int64", "fp8e4m3fn_to_float32": "float32"},
}
_HINTS = _names("multiple_of max_contiguous max_constancy promote_to_tensor constexpr")
_EFFECTS = _names(
    "debug_barrier device_assert static_assert assume device_print static_print gdc_wait "
    "gdc_launch_dependents x_grid_barrier"
)
# For each reduction: how many blocks come before the axis, and how many results it has.
_REDUCTIONS = {
    **dict.fromkeys(_names("sum max min max2 min2 any prod xor_sum argmax argmin reduce"), (1, 1)),
    **dict.fromkeys(_names("max_with_index min_with_index online_softmax_reduce"), (2, 2)),
    **dict.fromkeys(_names("min2_strict max2_strict fmax2 prod_inner_tree"), (1, 1)),
    **dict.fromkeys(_names("max_with_first_index min_with_first_index"), (2, 2)),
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
_ON_NUMBERS = {
    **{"min": "min", "max": "max", "minimum": "min", "maximum": "max", "cdiv": "cdiv", "abs": "abs"},
    **{"div_floor_integer": "//", "constexpr_next_power_of_2": "next_power_of_2"},
}
_MATH_LIBRARIES = ("libdevice", "tl_math", "tl.math", "tl.libdevice", "tl.extra.cuda.libdevice")


def call(body: Emitter, library: str, name: str, args: Args, kwargs: Keywords) -> Any:
    """Lower `library.name(*args, **kwargs)`. A method is a `tl` function of its receiver."""
    if not library and name == "float" and args and args[0] in ("inf", "-inf", "nan"):
        return float(args[0])
    if library in _MATH_LIBRARIES or (not library and name in _ON_NUMBERS):
        return _elementwise(body, name, args, kwargs)
    if not library and name.startswith("_triton_helper_fn"):  # a scan's combining function
        result = _elementwise(body, "combine", args, kwargs)
        return result if len(args) <= 2 else _results(body, result, body.operands(args[: len(args) // 2]))
    if library.split(".")[0] in ("tl", "triton_helpers", "triton"):
        if name in _EFFECTS:
            return body.emit(name, body.operands(args), None, ())
        if name in _HINTS and args:
            return args[0]
        if lower := _lowering_of(name):
            result = lower(body, name, args, kwargs)
            if result is not None:
                return result
    return body.unknown(f"it calls {library}{'.' if library else ''}{name}", body.operands(args))


def _lowering_of(name: str) -> Callable[[Emitter, str, Args, Keywords], Any] | None:
    if name in _SPECIAL:
        return _SPECIAL[name]
    if name in _ELEMENTWISE or name in _PREDICATES or name in _FIXED_DTYPES:
        return _elementwise
    if name in _REDUCTIONS:
        return _reduce
    if name in _COMBINERS:
        return _combine
    return _store if name.startswith("atomic_") else None


def _argument(args: Args, kwargs: Keywords, position: int, *names: str) -> Any:
    if position < len(args):
        return args[position]
    return next((kwargs[name] for name in names if name in kwargs), None)


def _block_shape(operand: Any) -> BlockShape | None:
    items = items_of(operand)
    shape = None if items is None else tuple(map(expr_of, items))
    return None if shape is None or UNKNOWN in shape else shape


def _dtype(operand: Any) -> str | None:
    return operand if isinstance(operand, str) and operand in ITEM_BYTES else None


def _elementwise(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value:
    inputs = body.operands(args)
    dtype = "bool" if name in _PREDICATES else _FIXED_DTYPES.get(name) or common_dtype(inputs)
    value = body.emit(name, inputs, dtype, common_shape(inputs))
    op = _ON_NUMBERS.get(name)
    return value._replace(expr=term(op, *map(expr_of, inputs))) if op and not is_float(dtype) else value


def _where(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value:
    inputs = body.operands(args)
    return body.emit(name, inputs, common_dtype(inputs[1:]), common_shape(inputs))


def _full(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    fill = _argument(args, kwargs, 1, "value") if name == "full" else 0
    first = _argument(args, kwargs, 0, "shape", "input")
    if name == "zeros_like":
        shape, dtype = (first.shape, first.dtype) if isinstance(first, Value) else (None, None)
    else:
        shape, dtype = _block_shape(first), _dtype(_argument(args, kwargs, 1 + (name == "full"), "dtype"))
    if shape is None:
        return None
    if isinstance(fill, Value):
        return body.emit("broadcast_to", (fill,), dtype, shape)._replace(expr=fill.expr)
    return body.emit("const", (), dtype, shape, fill)._replace(
        expr=expr_of(fill), is_bounds_mask=fill is True
    )


def _arange(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    if len(args) != 2:
        return None
    start, stop = map(expr_of, args)
    return body.emit(name, (), "int32", (stop if start == 0 else term("-", stop, start),))


def _program(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value:
    axis = _argument(args, kwargs, 0, "axis")
    return body.emit(name, (), "int32", (), axis if isinstance(axis, int) else None)


def _cast(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    inputs = body.operands(args[:1])
    if not inputs:
        return None
    wanted = _argument(args, kwargs, 1, "dtype")
    if isinstance(wanted, PointerType):
        return inputs[0]._replace(pointee=wanted.pointee)
    dtype = _dtype(wanted)
    value = body.emit("bitcast" if kwargs.get("bitcast") else "cast", inputs, dtype, inputs[0].shape)
    return value if is_float(dtype) or is_float(inputs[0].dtype) else value._replace(expr=inputs[0].expr)


def _reshape(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    inputs = body.operands(args[:1])
    if not inputs:
        return None
    source = inputs[0]
    if name in ("trans", "permute"):
        shape = _permuted(source.shape, (items_of(args[1]) or args[1:]) if args[1:] else ())
    else:
        shape = _block_shape(_argument(args, kwargs, 1, "shape")) or _block_shape(args[1:] or None)
    if shape is None:
        return None
    return source._replace(op=body.emit(name, inputs, source.dtype, shape).op, shape=shape, is_literal=False)


def _permuted(shape: BlockShape | None, order: Args) -> BlockShape | None:
    if shape is None or not order:
        return shape and (*shape[:-2], *shape[:-3:-1])
    is_order = all(type(axis) is int for axis in order) and sorted(order) == list(range(len(shape)))
    return tuple(shape[axis] for axis in order) if is_order else None


def _dot(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    inputs = body.operands(args[:3])
    if len(inputs) < 2 or not inputs[0].shape or not inputs[1].shape:
        return None
    dtype = _dtype(kwargs.get("out_dtype")) or ("int32" if inputs[0].dtype == "int8" else "float32")
    return body.emit(name, inputs, dtype, inputs[0].shape[:-1] + inputs[1].shape[-1:])


def _results(body: Emitter, whole: Value, like: list[Value]) -> tuple[Value, ...]:
    return tuple(body.emit("result", (whole,), value.dtype, whole.shape, at) for at, value in enumerate(like))


def _reduce(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Any:
    blocks, results = _REDUCTIONS[name]
    inputs = body.operands(args[:blocks])
    axis = _argument(args, kwargs, blocks, "axis", "dim")
    shape = common_shape(inputs)
    if len(inputs) < blocks or not shape or not (axis is None or type(axis) is int):
        return None
    axis = None if axis is None else axis % len(shape)
    kept = (1,) if kwargs.get("keep_dims") else ()
    reduced = kept * len(shape) if axis is None else shape[:axis] + kept + shape[axis + 1 :]
    dtype = "bool" if name == "any" else "int32" if name.startswith("arg") else inputs[0].dtype
    value = body.emit(name, inputs, dtype, reduced)
    # Reduction axes come last in a block. A mix-order kernel also sums over its first, the rows.
    over_rows = axis == 0 and len(shape) > 1
    left = frozenset(variable for variable in value.variables if variable.startswith("r") == over_rows)
    body.ops[value.op] = body.ops[value.op]._replace(variables=left)
    body.reductions.append(Reduction(value.op, name, axis))
    value = value._replace(variables=left)
    return value if results == 1 else _results(body, value, inputs)


def _combine(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Any:
    inputs = [arg for arg in args if isinstance(arg, Value)]
    if len(inputs) <= max(_COMBINERS[name]):
        return None
    like = [inputs[position] for position in _COMBINERS[name]]
    return _results(body, body.emit(name, inputs, like[0].dtype, common_shape(inputs)), like)


def _reduce_into(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Any:
    """Reduces a block, and folds the result into a pair of accumulators that have one value a row."""
    running = body.operands(args[:2])
    reduced = _reduce(body, "online_softmax_reduce", args[2:5], {})
    if reduced is None or len(running) != 2:
        return None
    return _results(body, body.emit(name, [*running, *reduced], running[0].dtype, running[0].shape), running)


def _scan(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Any:
    several = items_of(args[0]) if args else None
    inputs = body.operands(several or args[:1])
    if not inputs:
        return None
    axis = _argument(args, kwargs, 1, "axis")
    value = body.emit(name, inputs, inputs[0].dtype, common_shape(inputs))
    body.reductions.append(Reduction(value.op, name, axis if isinstance(axis, int) else None))
    return _results(body, value, inputs) if several else value


def _lookback(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    inputs = body.operands(args[:3])
    return body.emit(name, inputs, inputs[1].dtype, inputs[1].shape) if len(inputs) == 3 else None


def _block_pointer(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    """One address that stands for a whole block. Which elements it covers is left unknown."""
    base = _argument(args, kwargs, 0, "base")
    shape = _block_shape(_argument(args, kwargs, 3 if "descriptor" in name else 4, "block_shape"))
    if not isinstance(base, Value) or (shape is None and name != "advance"):
        return None
    return body.emit(name, (base,), "pointer", ())._replace(shape=shape or base.shape, pointer=base.pointer)


def _frexp(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Any:
    whole = _elementwise(body, name, args, kwargs)
    return _results(body, whole, [whole, whole._replace(dtype="int32")])


def _with_stated_dtype(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    operands = items_of(_argument(args, kwargs, 2, "args")) if name == "inline_asm_elementwise" else args[:1]
    inputs = body.operands(operands or ())
    dtype = next(filter(None, map(_dtype, (*args, *kwargs.values()))), None)
    return body.emit(name, inputs, dtype, common_shape(inputs)) if dtype and inputs else None


def _pointee(body: Emitter, address: Value) -> str | None:
    return address.pointee or body.pointee.get(address.pointer or "")


def _load(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    address, mask = _argument(args, kwargs, 0, "pointer"), _argument(args, kwargs, 1, "mask")
    if not isinstance(address, Value):
        return None
    inputs = body.operands((address, mask, _argument(args, kwargs, 2, "other") if mask is not None else None))
    value = body.emit(name, inputs, _pointee(body, address), common_shape(inputs[:2]))
    _record(body, "load", value, address, mask)
    return value._replace(from_data=True)


def _store(body: Emitter, name: str, args: Args, kwargs: Keywords) -> Value | None:
    args = tuple(arg for arg in args if items_of(arg) is None)  # a descriptor takes offsets first
    address, mask = _argument(args, kwargs, 0, "pointer"), _argument(args, kwargs, 2, "mask")
    if not isinstance(address, Value):
        return None
    inputs = body.operands((address, _argument(args, kwargs, 1, "value", "val"), mask))
    value = body.emit(name, inputs, _pointee(body, address), common_shape(inputs))
    _record(body, "store" if name == "store" else "atomic", value, address, mask)
    return value._replace(from_data=True)


def _record(
    body: Emitter, kind: Literal["load", "store", "atomic"], value: Value, address: Value, mask: Any
) -> None:
    if address.pointer is None:
        body.opaque = body.opaque or f"the address of a {kind} is not a parameter plus an offset"
    body.accesses.append(
        Access(
            kind=kind,
            op=value.op,
            pointer=address.pointer,
            index=address.expr,
            variables=tuple(body.variables[name] for name in sorted(address.variables)),
            indirect=address.from_data,
            guarded=isinstance(mask, Value) and not mask.is_bounds_mask,
            dtype=value.dtype,
            shape=value.shape,
            loop=body.loop,
            line=body.line,
        )
    )


_SPECIAL: dict[str, Callable[[Emitter, str, Args, Keywords], Any]] = {
    "load": _load,
    "store": _store,
    "where": _where,
    "arange": _arange,
    "dot": _dot,
    "online_softmax_reduce_scalar_combine": _reduce_into,
    "frexp": _frexp,
    "pointer_type": lambda body, name, args, kwargs: PointerType(_dtype(_argument(args, kwargs, 0))),
    **dict.fromkeys(
        ("if_mask", "device_assert_then"), lambda body, name, args, kwargs: args[-1] if args else None
    ),
    **dict.fromkeys(("make_block_ptr", "make_tensor_descriptor", "advance"), _block_pointer),
    **dict.fromkeys(
        ("bucketize_binary_search", "inline_asm_elementwise", "rounding_to_int"), _with_stated_dtype
    ),
    **dict.fromkeys(("to", "cast"), _cast),
    **dict.fromkeys(("full", "zeros", "zeros_like"), _full),
    **dict.fromkeys(("program_id", "num_programs"), _program),
    **dict.fromkeys(("broadcast_to", "reshape", "view", "trans", "permute"), _reshape),
    **dict.fromkeys(("associative_scan", "cumsum", "cumprod"), _scan),
    **dict.fromkeys(("exclusive_scan_decoupled_lookback", "exclusive_scan_decoupled_lookback_64"), _lookback),
}
