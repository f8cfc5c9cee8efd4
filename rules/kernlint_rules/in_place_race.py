"""A kernel loads elements that its other blocks overwrite.

## What it does

It finds a launch that loads and stores one buffer at different indices, and looks for an element that one
block changes and another needs.

## Why it is bad

Blocks run in no set order, so some read the new value in place of the old. Small tensors often come out
right, and the result can change from run to run.

## Example

```python
history[1:] = history[:-1].clone()
m.copy_(m.mT.contiguous())
```

Inductor drops the copy that makes these safe: the first in torch 2.11 to 2.14 (pytorch#197829), the second up
to 2.16 (pytorch#198280). The same happens after an indexed write to the tensor (pytorch#198270),
and in `_foreach` ops (pytorch#198033).

## Remedies

- For a shift, build the whole new tensor: `history.copy_(torch.cat([history[:1], history[:-1]]))`.
- For a transpose, `loop_ordering_after_fusion=False`.
- Return the new tensor, and copy it outside the compiled function.

## Not reported

Indices from the data that could keep clear of the other access, tensors that fit in one block, and `_foreach`
ops on several tensors that have dynamic sizes or, in torch 2.16, share their code.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from kernlint.analysis.addresses import Point, grid_of, offset_at
from kernlint.analysis.lanes import Number, lane, made_up, stored
from kernlint.analysis.launches import KernelRun, is_plain, kernel_cause
from kernlint.analysis.patterns.flow import Value
from kernlint.analysis.traffic import launch_key
from kernlint.inductor import faults
from kernlint.model.dtypes import is_float
from kernlint.model.expr import evaluate
from kernlint.model.graph import Launch
from kernlint.model.kernel import Access, Kernel
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import wrong_result

_TRANSPOSES = {"aten.transpose", "aten.permute", "aten.t"}
_OUTSIDE = Remedy(
    "source", "return the new values, and copy them into the tensor outside the compiled function"
)


@rule("in-place-race", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for kernel in analysis.graph.kernels:
        seen = set()
        is_known = is_plain(kernel) or (kernel.kind == "foreach" and not kernel.opaque)
        for launch in analysis.launches_of(kernel).values() if is_known else ():
            shared = list(_on_one_buffer(kernel, launch))
            if shared and (key := launch_key(kernel, launch)) not in seen:
                seen.add(key)
                found = (_race(KernelRun(analysis, kernel, launch), *pair) for pair in shared)
                yield from itertools.islice(filter(None, found), 1)


def _finding(run: KernelRun, load: Access, store: Access, element: int) -> Finding:
    target = run.analysis.flow[run.launch.tensors[store.pointer or ""]]
    fault, is_from_reordering = _fault(run, target, load.indirect or store.indirect)
    reorder = setting(run.analysis, "loop_ordering_after_fusion", False, "keeps the transposed copy")
    return wrong_result(
        run.analysis,
        f"a kernel reads elements of {target} while it overwrites them",
        fault=fault,
        cause=kernel_cause(run.kernel),
        at=run.at(load.line, op=("copy",)),
        details=[f"element {element:,} is loaded by one block and stored by another", run.origin],
        offers=[reorder if is_from_reordering else None, _OUTSIDE],
    )


def _fault(run: KernelRun, target: Value, is_indirect: bool) -> tuple[faults.Fault, bool]:
    """And whether it goes if Inductor leaves the order of loops alone."""
    ops = {*run.kernel.source_ops, *run.launch.source_ops}
    if run.kernel.kind == "foreach" or any("_foreach" in op for op in ops):
        return faults.FOREACH_IN_PLACE, False
    first = min(run.analysis.launches_of(run.kernel))
    earlier = (work.kernel for work in target.writers if work.kernel and work.index < first)
    is_after_put = any(store.indirect for writer in earlier for store in writer.stores)
    if ops & _TRANSPOSES and not is_indirect:
        return faults.TRANSPOSE_IN_PLACE, not (is_after_put or "aten._unsafe_view" in ops)
    return faults.COPY_AFTER_PUT if is_after_put else faults.SHIFT_IN_PLACE, False


def _on_one_buffer(kernel: Kernel, launch: Launch) -> Iterator[tuple[Access, Access]]:
    """Each load with each store of the same buffer, but for those of a lane's own element."""
    stores = defaultdict(list)
    for store in kernel.stores:
        if target := launch.tensor(store):
            stores[target.buffer].append((store, target))
    for load in kernel.loads:
        if source := launch.tensor(load):
            for store, target in stores[source.buffer]:
                if (source.offset, load.index) != (target.offset, store.index):
                    yield load, store


def _race(run: KernelRun, load: Access, store: Access) -> Finding | None:
    """It tries some lanes of one access, and looks up the lane of the other that has the same element."""
    tried, sought = (store, load) if store.indirect else (load, store)
    start, other = (run.launch.tensors[access.pointer or ""] for access in (tried, sought))
    grid, blocks = grid_of(sought, run.values), run.largest_blocks
    if grid is None or start.offset is None or other.offset is None or start.dtype != other.dtype:
        return None
    if tried.indirect and (run.kernel.kind == "foreach" or grid.size != start.elements):
        return None  # the indices may well keep clear of the part that the other goes through
    branches = {run.kernel.ops[access.op].branch for access in (load, store)}
    in_two_parts = run.kernel.kind == "foreach" and len(branches) > 1
    for point in _points_near_edges(_last_point(run, tried), blocks):
        offset = _offset(run, tried, point)
        match = None if offset is None else grid.point_of(offset + start.offset - other.offset)
        if offset is None or match is None:
            continue
        is_apart = any(point[axis] // size != match.get(axis, 0) // size for axis, size in blocks.items())
        reader, writer = (point, match) if tried is load else (match, point)
        if (is_apart or in_two_parts) and _has_effect(run, load, reader, store, writer):
            return _finding(run, load, store, start.offset + offset)
    return None


def _offset(run: KernelRun, access: Access, point: Point) -> int | None:
    """Every index from the data is taken to be 0."""
    if not access.indirect:
        return offset_at(access, point, run.values)
    values = lane(run, point, lambda load, at: made_up(load, at) if is_float(load.dtype) else 0)
    offset = values[run.kernel.ops[access.op].inputs[0]]
    return offset if isinstance(offset, int) else None


def _has_effect(run: KernelRun, load: Access, reader: Point, store: Access, writer: Point) -> bool:
    if run.kernel.kind == "foreach":  # `lane` does not follow its parts
        return not (load.guarded or store.guarded)
    return _changes(run, store, writer) and _matters(run, load, reader)


def _last_point(run: KernelRun, access: Access) -> Point:
    if run.kernel.kind != "foreach":
        return run.last_point
    along = (variable for variable in access.variables if variable.axis == "x")
    lengths = ((evaluate(v.divisor, run.values) or 1) * (evaluate(v.extent, run.values) or 1) for v in along)
    return {"x": max(lengths, default=1) - 1}


def _points_near_edges(last: Point, blocks: Mapping[str, int]) -> Iterator[Point]:
    choices = (
        sorted({at for at in (0, end, end // 2, end // 3, *_around(blocks.get(axis))) if at <= end})
        for axis, end in last.items()
    )
    return (dict(zip(last, point, strict=True)) for point in itertools.product(*choices))


def _around(block: int | None) -> tuple[int, ...]:
    return (block - 1, block, 2 * block - 1, 2 * block) if block else ()


def _changes(run: KernelRun, store: Access, point: Point) -> bool:
    """A kernel that updates a slice stores the other elements as they were."""
    target = run.launch.tensors[store.pointer or ""]

    def data(access: Access, offset: int) -> Number:
        tensor = run.launch.tensor(access)
        start = (tensor.offset or 0) if tensor and tensor.buffer == target.buffer else 5003
        return made_up(access, offset + start)

    values = lane(run, point, data)
    offset, value, *mask = (values[at] for at in run.kernel.ops[store.op].inputs)
    return all(mask) and isinstance(offset, int) and value != data(store, offset)


def _matters(run: KernelRun, load: Access, point: Point) -> bool:
    """Whether what the lane stores depends on this load."""
    results = stored(run, lane(run, point))
    without = stored(
        run, lane(run, point, lambda access, at: None if access is load else made_up(access, at))
    )
    return results != without or (not load.guarded and any(None in each for each in results))
