"""Works out a kernel at single points of its grid: where it reads and writes, and what it stores."""

from kernlint.analysis.addresses import Point, offset_at
from kernlint.analysis.lanes import Number, result
from kernlint.analysis.patterns.flow import Store, Value
from kernlint.model.kernel import Access

_MOST_BUFFERS_BEHIND = 2
_MOST_OPS = 200


def read_for(store: Store, load: Access, offset: int) -> int | None:
    """The element that a load reads where the store writes this one, if every index that it loads is 0."""
    point = store.point_of(offset)
    return None if point is None else offset_at(load, point, store.sizes, loaded=0)


def value_at(value: Value, offset: int, depth: int = 0) -> float | None:
    """An element of a buffer that a pointwise kernel fills, where positions alone decide it."""
    store = value.store
    if store is None or store.kernel.kind != "pointwise" or depth > _MOST_BUFFERS_BEHIND:
        return None
    point, ops = store.point_of(offset - (store.target.offset or 0)), store.expression.ops
    if point is None or not ops or len(ops) > _MOST_OPS:
        return None
    values = {load.op: _loaded(store, load, point, depth) for load in store.expression.loads}
    for op in ops:
        if op.id not in values:
            values[op.id] = result(op, [values.get(operand) for operand in op.inputs], point, store.sizes)
    stored = values[store.kernel.ops[store.access.op].inputs[1]]
    return stored if isinstance(stored, (int, float)) else None


def _loaded(store: Store, load: Access, point: Point, depth: int) -> Number:
    source, offset = store.launch.tensor(load), offset_at(load, point, store.sizes)
    if source is None or source.offset is None or offset is None:
        return None
    return value_at(store.work.flow[source], source.offset + offset, depth + 1)
