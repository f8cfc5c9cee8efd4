"""Works out a kernel at single points of its grid: where it reads and writes, and what it stores."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from kernlint.analysis.patterns.flow import Store, Value
from kernlint.analysis.patterns.ops import COMPARISONS, RESHAPES
from kernlint.model.expr import evaluate, symbols
from kernlint.model.kernel import Access, Op

Point = Mapping[str, int]  # the index along each axis; 0 where it is left out
_GRID_AXES = ("x", "y", "z")
_MOST_BUFFERS_BEHIND = 2
_MOST_OPS = 200
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "neg", "xor", "abs")},
    **{name: lambda value: value for name in RESHAPES},
    **dict.fromkeys(("floordiv", "div_floor_integer"), operator.floordiv),
    **dict.fromkeys(("mod", "remainder_integer"), operator.mod),
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_, "div": operator.truediv},
    **{"minimum": min, "maximum": max, "arange": lambda: 0},
    "where": lambda condition, one, other: one if condition else other,
}


def offset_at(store: Store, access: Access, point: Point, loaded: int = 0) -> int | None:
    """The element that an access of the store's kernel touches, if every index that it loads is `loaded`."""
    values = dict(store.sizes)
    for variable in access.variables:
        divisor, extent = evaluate(variable.divisor, values), evaluate(variable.extent, values)
        if not divisor or not extent:
            return None
        values[variable.name] = point.get(variable.axis, 0) // divisor % extent
    if access.indirect:
        values.update(dict.fromkeys(symbols(access.index) - set(values), loaded))
    return evaluate(access.index, values)


def point_of(store: Store, offset: int) -> Point | None:
    """The point at which a store writes this element."""
    values, origin = store.sizes, offset_at(store, store.access, {})
    digits = []
    for variable in store.access.variables:
        divisor = evaluate(variable.divisor, values) or 1
        moved = offset_at(store, store.access, {variable.axis: divisor})
        if moved is None or origin is None:
            return None
        if moved > origin:
            digits.append((moved - origin, variable.axis, divisor))
    point: dict[str, int] = {}
    left = offset - (origin or 0)
    for stride, axis, divisor in sorted(digits, reverse=True):
        count, left = divmod(left, stride)
        point[axis] = point.get(axis, 0) + count * divisor
    return point if offset_at(store, store.access, point) == offset else None


def read_for(store: Store, load: Access, offset: int) -> int | None:
    """The element that a load reads where the store writes this one."""
    point = point_of(store, offset)
    return None if point is None else offset_at(store, load, point)


def value_at(value: Value, offset: int, depth: int = 0) -> float | None:
    """An element of a buffer that a pointwise kernel fills, where positions alone decide it."""
    store = value.store
    if store is None or store.kernel.kind != "pointwise" or depth > _MOST_BUFFERS_BEHIND:
        return None
    point, ops = point_of(store, offset - (store.target.offset or 0)), store.expression.ops
    if point is None or not ops or len(ops) > _MOST_OPS:
        return None
    arguments = store.sizes
    loads = {load.op: load for load in store.kernel.loads}
    values: dict[int, Any] = {}
    for op in ops:
        if op.id in loads:
            values[op.id] = _loaded(store, loads[op.id], point, depth)
        elif op.opcode == "arg":
            # With blocks of one element, a program's number is its index.
            values[op.id] = 1 if str(op.value).endswith("BLOCK") else arguments.get(op.value)
        elif op.opcode in ("program_id", "num_programs") and op.value in range(len(_GRID_AXES)):
            values[op.id] = point.get(_GRID_AXES[op.value], 0) if op.opcode == "program_id" else 1
        else:
            values[op.id] = _computed(op, [values.get(operand) for operand in op.inputs])
    result = values[store.kernel.ops[store.access.op].inputs[1]]
    return result if isinstance(result, (int, float)) else None


def _loaded(store: Store, load: Access, point: Point, depth: int) -> float | None:
    source, offset = store.tensor(load), offset_at(store, load, point)
    if source is None or source.offset is None or offset is None or load.indirect:
        return None
    return value_at(store.work.flow[source], source.offset + offset, depth + 1)


def _whatever_the_rest(op: Op, operands: list[Any]) -> Any:
    """What a condition or a choice comes to though some operands are unknown."""
    if op.opcode == "where" and operands[0] is not None:
        return operands[1 if operands[0] else 2]
    deciding = {"and": False, "or": True}.get(op.opcode) if op.dtype == "bool" else None
    return deciding if deciding in operands else None


def _computed(op: Op, operands: list[Any]) -> Any:
    if op.opcode == "const":
        return op.value if isinstance(op.value, (int, float)) else None
    try:
        if None in operands:
            return _whatever_the_rest(op, operands)
        if op.opcode == "cast":
            convert = bool if op.dtype == "bool" else int if "int" in (op.dtype or "") else float
            return convert(operands[0])
        result = _FUNCTIONS[op.opcode](*operands)
        return None if isinstance(result, int) and result.bit_length() > 64 else result
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
