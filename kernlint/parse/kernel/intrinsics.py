"""What each function of Triton and of Inductor's helpers does to types, shapes and memory."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from kernlint.model.dtypes import is_float
from kernlint.model.expr import term
from kernlint.parse.kernel import memory, reductions, shapes
from kernlint.parse.kernel.values import (
    SsaValue,
    TritonCall,
    UnknownUseError,
    common_dtype,
    common_shape,
    expr_of,
    items_of,
    known,
    stated_dtype,
)

_ELEMENTWISE = (
    "abs ceil floor clamp cos sin exp exp2 log log2 erf sqrt sqrt_rn rsqrt sigmoid fma fdiv div_rn umulhi "
    "maximum minimum cdiv div_floor_integer remainder_integer prod_accumulate pow_integer softmax "
    "constexpr_next_power_of_2 next_power_of_2 add mul sub fmax fmin fmaximum nextafter trunc_to_float "
    "flip sort"
).split()
_FIXED_DTYPES = {
    **dict.fromkeys("isnan isinf isfinited finitef signbit is_floating".split(), "bool"),
    **dict.fromkeys("rand randn rand4x randn4x rand_eager_kernel".split(), "float32"),
    **{"randint": "int32", "randint64": "int64", "fp8e4m3fn_to_float32": "float32"},
}
# These return their first argument, with a promise about it or padded to suit an instruction.
_HINTS = (
    "multiple_of max_contiguous max_constancy promote_to_tensor constexpr inline_asm_pack inline_asm_unpack"
).split()
_EFFECTS = (
    "debug_barrier device_assert static_assert assume device_print static_print gdc_wait "
    "gdc_launch_dependents x_grid_barrier experimental_tensormap_fenceproxy_acquire "
    "experimental_device_tensormap_create1d experimental_device_tensormap_create2d"
).split()
_ON_NUMBERS = {
    **{"min": "min", "max": "max", "minimum": "min", "maximum": "max", "cdiv": "cdiv", "abs": "abs"},
    "div_floor_integer": "//",
    **dict.fromkeys(("constexpr_next_power_of_2", "next_power_of_2"), "next_power_of_2"),
}
LIBRARIES = frozenset(("tl", "triton", "triton_helpers", "libdevice", "tl_math"))


class _PointerType(NamedTuple):
    pointee: str | None


def lower(library: str, call: TritonCall) -> Any:
    """`library` is the path in front of the function's name. A method is a `tl` function of its receiver."""
    body, name, args, _ = call
    if not library and name == "float" and args and args[0] in ("inf", "-inf", "nan"):
        return float(args[0])
    if library.endswith(("libdevice", "math")) or (not library and name in _ON_NUMBERS):
        return _elementwise(call)
    if not library and name.startswith("_triton_helper_fn"):  # a scan's combining function
        result = _elementwise(call._replace(name="combine"))
        if len(args) <= 2:
            return result
        return body.results(result, [each.dtype for each in body.operands(args[: len(args) // 2])])
    if library and name in FUNCTIONS:
        with suppress(UnknownUseError):
            return FUNCTIONS[name](call)
    return body.unknown(f"it calls {library}{'.' if library else ''}{name}", body.operands(args))


def _elementwise(call: TritonCall) -> SsaValue:
    inputs = call.body.operands(call.args)
    dtype = _FIXED_DTYPES.get(call.name) or common_dtype(inputs)
    value = call.emit(inputs, dtype, common_shape(inputs))
    op = _ON_NUMBERS.get(call.name)
    return value._replace(expr=term(op, *map(expr_of, inputs))) if op and not is_float(dtype) else value


def _where(call: TritonCall) -> SsaValue:
    inputs = call.body.operands(call.args)
    return call.emit(inputs, common_dtype(inputs[1:]), common_shape(inputs))


def _program(call: TritonCall) -> SsaValue:
    axis = call.argument(0, "axis")
    return call.body.emit(call.name, (), "int32", (), axis if isinstance(axis, int) else None)


def _cast(call: TritonCall) -> SsaValue:
    (source,), wanted = call.operands(1), call.argument(1, "dtype")
    if isinstance(wanted, _PointerType):
        return source._replace(pointee=wanted.pointee)
    dtype = stated_dtype(wanted)
    value = call.body.emit(
        "bitcast" if call.kwargs.get("bitcast") else "cast", (source,), dtype, source.shape
    )
    return value if is_float(dtype) or is_float(source.dtype) else value._replace(expr=source.expr)


def _dot(call: TritonCall) -> SsaValue:
    left, right = call.operands(2)
    shape = known(left.shape or None)[:-1] + known(right.shape or None)[-1:]
    dtype = stated_dtype(call.kwargs.get("out_dtype")) or ("int32" if left.dtype == "int8" else "float32")
    return call.emit([left, right, *call.body.operands(call.args[2:3])], dtype, shape)


def _frexp(call: TritonCall) -> tuple[SsaValue, ...]:
    whole = _elementwise(call)
    return call.body.results(whole, (whole.dtype, "int32"))


def _with_stated_dtype(call: TritonCall) -> SsaValue:
    (source,) = call.operands(1)
    dtype = next(filter(None, map(stated_dtype, (*call.args, *call.kwargs.values()))), None)
    return call.emit((source,), known(dtype), source.shape)


def _assembly(call: TritonCall) -> Any:
    inputs = call.body.operands(items_of(call.argument(2, "args")) or ())
    stated = call.argument(3, "dtype")
    dtypes = [known(stated_dtype(each)) for each in items_of(stated) or (stated,)]
    whole = call.emit(inputs, dtypes[0], common_shape(inputs))
    return call.body.results(whole, dtypes) if items_of(stated) else whole


FUNCTIONS: dict[str, Callable[[TritonCall], Any]] = {
    **memory.FUNCTIONS,
    **reductions.FUNCTIONS,
    **shapes.FUNCTIONS,
    **dict.fromkeys((*_ELEMENTWISE, *_FIXED_DTYPES), _elementwise),
    **dict.fromkeys(_EFFECTS, lambda call: call.emit(call.body.operands(call.args), None, ())),
    **dict.fromkeys(_HINTS, lambda call: known(call.argument(0))),
    **dict.fromkeys(("if_mask", "device_assert_then"), lambda call: known(call.args or None)[-1]),
    **dict.fromkeys(("bucketize_binary_search", "rounding_to_int"), _with_stated_dtype),
    **dict.fromkeys(("to", "cast"), _cast),
    **dict.fromkeys(("program_id", "num_programs"), _program),
    "where": _where,
    "dot": _dot,
    # Each operand is followed by its scales and its format.
    "dot_scaled": lambda call: _dot(call._replace(name="dot", args=call.args[0:7:3])),
    "frexp": _frexp,
    "inline_asm_elementwise": _assembly,
    "pointer_type": lambda call: _PointerType(stated_dtype(call.argument(0))),
}
