"""What one lane of a generated kernel computes, for made-up data. A fault needs such a witness."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from kernlint.analysis.addresses import Point
from kernlint.analysis.launches import KernelRun
from kernlint.analysis.traffic import Values
from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Access, Op

Number = int | float | None  # None is unknown
Data = Callable[[Access, int], Number]  # what a load finds at an offset

_UNCHANGED = frozenset("expand broadcast_to reshape phi sum max min max2 min2 any".split())
_NARROW = {"int8": (-128, 256), "uint8": (0, 256), "int16": (-(1 << 15), 1 << 16)}  # least value, and count
_WRAPPING = {**_NARROW, "int32": (-(1 << 31), 1 << 32)}
_AS_IN_MATH = """exp expm1 log2 log10 log1p sqrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
    atanh erf erfc lgamma hypot fmod copysign floor ceil trunc pow isnan isinf"""


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.inf


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg lt le gt ge eq ne xor abs".split()},
    **{name: getattr(math, name) for name in _AS_IN_MATH.split()},
    **dict.fromkeys(("div", "div_rn", "fdiv"), _divide),
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_, "maximum": max, "minimum": min},
    "floordiv": lambda a, b: int(a / b),  # Triton rounds towards zero
    "mod": lambda a, b: a - b * int(a / b),
    "div_floor_integer": operator.floordiv,
    "remainder_integer": operator.mod,
    "fma": lambda a, b, c: a * b + c,
    "nearbyint": round,
    "exp2": lambda a: 2.0**a,
    "log": lambda a: math.log(a) if a else -math.inf,
    "sqrt_rn": math.sqrt,
    "rsqrt": lambda a: _divide(1, math.sqrt(a)),
    "sigmoid": lambda a: (1 + math.tanh(a / 2)) / 2,
    "rand": lambda *_: 0.99,  # dropout keeps the element
}


def made_up(access: Access, offset: int) -> Number:
    """Differs from one element to the next, and is never zero."""
    spread = offset * 7919 % 10007 + 1
    return spread / 10009 if is_float(access.dtype) else spread


def lane(run: KernelRun, point: Point, data: Data = made_up, wraps: bool = True) -> list[Number]:
    """The value of each operation. A reduction gives the value that this lane puts into it.

    Without `wraps`, int32 has as many bits as a value needs.
    """
    accesses = {access.op: access for access in run.kernel.accesses}
    pointers = (parameter.name for parameter in run.kernel.parameters if parameter.kind == "pointer")
    arguments = {**run.values, **dict.fromkeys(pointers, 0)}
    found: list[Number] = []
    for op in run.kernel.ops:
        inputs = [found[at] for at in op.inputs if at < op.id]
        is_load = op.opcode == "load"
        value = _loaded(accesses[op.id], inputs, data) if is_load else result(op, inputs, point, arguments)
        found.append(_wrapped(value, (_WRAPPING if wraps else _NARROW).get(op.dtype or "")))
    return found


def result(op: Op, inputs: list[Number], point: Point, arguments: Values) -> Number:
    """Of any operation but a load, as if each block held one row."""
    if op.inputs:
        return _computed(op, inputs)
    if op.opcode == "arg":
        return 1 if op.value.isupper() else arguments.get(op.value)
    if op.opcode == "program_id":
        return point.get("xyz"[op.value], 0) if op.value in (0, 1, 2) else None
    if op.opcode == "arange":
        block = str(op.shape[0]) if op.shape else ""
        return point.get(block.removesuffix("BLOCK").lower(), 0) if block.startswith("R") else 0
    return {"const": op.value, "phi": 0, "num_programs": 1}.get(op.opcode)


def _wrapped(value: Number, limits: tuple[int, int] | None) -> Number:
    return (value - limits[0]) % limits[1] + limits[0] if limits and isinstance(value, int) else value


def stored(run: KernelRun, values: list[Number]) -> list[tuple[Number, ...]]:
    """The offset, value and mask of each store in a lane."""
    found = []
    for store in run.kernel.stores:
        offset, value, *mask = (values[at] for at in run.kernel.ops[store.op].inputs)
        found.append((offset, _wrapped(value, _NARROW.get(store.dtype or "")), *mask))
    return found


def _loaded(access: Access, inputs: list[Number], data: Data) -> Number:
    offset, mask = inputs[0], inputs[1] if inputs[1:] else True
    if mask is not None and not mask:
        return inputs[2] if inputs[2:] else 0
    return data(access, offset) if mask and isinstance(offset, int) else None


def _computed(op: Op, inputs: list[Any]) -> Number:
    if op.opcode == "where" and len(inputs) == 3:
        return inputs[1 if inputs[0] else 2] if inputs[0] is not None or inputs[1] == inputs[2] else None
    if op.opcode in _UNCHANGED:
        return inputs[0] if len(inputs) == 1 or (inputs and op.opcode == "phi") else None
    if None in inputs:  # the known ones may decide it
        if op.opcode == "or" and op.dtype == "bool":
            return any(inputs) or None
        return 0 if op.opcode in ("mul", "and") and 0 in inputs else None
    convert = float if is_float(op.dtype) else bool if op.dtype == "bool" else int
    function = convert if op.opcode == "cast" else _FUNCTIONS.get(op.opcode)
    try:
        value = function(*inputs) if function else None
    except (ArithmeticError, ValueError):
        return math.nan if is_float(op.dtype) else None
    except TypeError:
        return None
    return None if isinstance(value, int) and value.bit_length() > 128 else value
