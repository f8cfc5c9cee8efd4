"""A kernel does nothing but copy a tensor for a library call.

## What it does

It finds a kernel that only loads, perhaps casts, and stores, where the call that reads the copy may be able
to read the original: a custom op, or a matmul given a slice of columns.

## Why it is bad

Inductor fuses a copy into any kernel of its own, but a library call reads memory. The copy then costs a
read, a write, a launch and a second buffer.

## Example

```python
row_max(x[:, :4096].contiguous())  # a custom op
```

For 32,768 rows this took 214 us and 640 MiB on an H200. Without `.contiguous()` it took 86 us and 384 MiB.

## Remedies

- Drop the `.contiguous()` or `.clone()`. A matmul accepts any distance between rows. A custom op must honour
  its argument's strides; if it does, tag it `torch.Tag.flexible_layout`, so that Inductor adds no copy.
- A cast of an activation is a note: have its producer write the type that the call needs, or let the op
  accept the type that is there.

## Not reported

Casts of weights and of their gradients, as autocast makes; layouts and padding that matmul, convolution
and attention need; copies that the graph returns or that an op then changes; and copies that a more
specific rule explains.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.arithmetic import matmul_operands
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Call, Tensor
from kernlint.model.kernel import Access
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape
from kernlint_rules._calls import is_aten
from kernlint_rules._points import offset_at, point_of
from kernlint_rules._stores import (
    Store,
    drop_if_read_in_place,
    is_generated,
    is_given,
    only_store,
    share_of_time,
)

NAME = "copy-kernel"
_ALIGNMENT = 16  # bytes; a matmul slows down on rows that do not start at a multiple
_Kind = Literal["custom op", "matmul", "cast"]


class _Copy(NamedTuple):
    kind: _Kind
    store: Store
    source: Tensor
    reader: Call
    size: int


@rule(
    NAME,
    options={"min-mib": Option(4, "Leave out copies smaller than this many MiB.")},
    yields_to=("materialized-fp32", "input-copy", "repeated-kv"),
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if not analysis.graph.complete:
        return  # without the return statement, an output looks like a temporary
    repeats: dict[str, list[_Copy]] = defaultdict(list)
    for buffer in analysis.graph.buffers:
        if (buffer.bytes or 0) >= max(options["min-mib"] * 2**20, 1) and (copy := _copy(analysis, buffer.id)):
            target = copy.store.target
            what = (
                f"{copy.source.dtype} to {target.dtype}"
                if copy.kind == "cast"
                else format_shape(target.shape)
            )
            repeats[f"{what} for {copy.reader.target}"].append(copy)
    for cause, copies in repeats.items():
        yield _finding(analysis, cause, sorted(copies, key=lambda copy: -copy.size))


def _copy(analysis: GraphAnalysis, buffer: int) -> _Copy | None:
    graph, flow = analysis.graph, analysis.dataflow
    readers = [step for index in flow.readers(buffer) if isinstance(step := graph.steps[index], Call)]
    if not readers or len(readers) != len(flow.readers(buffer)) or not all(call.writes for call in readers):
        return None
    store = only_store(analysis, buffer)
    if store is None or store.kernel.kind != "pointwise" or not (load := store.copied()):
        return None
    source, size = store.tensor(load), store.target.bytes
    is_saved = graph.phase == "forward"
    if source is None or not size or (buffer in flow.outputs and not is_saved):
        return None
    if source.dtype != store.target.dtype:
        is_reported = _is_avoidable_cast(analysis, store, source, readers[0])
        return _Copy("cast", store, source, readers[0], size) if is_reported else None
    if load.index == store.access.index and source.elements == store.target.elements:
        return None  # a plain clone keeps a value from a mutation
    if all(map(_is_custom, readers)):
        return _Copy("custom op", store, source, readers[0], size)
    if all(_could_take_slice(call, store, load) for call in readers):
        return _Copy("matmul", store, source, readers[0], size)
    return None


def _is_custom(call: Call) -> bool:
    namespace = call.target.partition(".")[0]
    return call.kind == "op" and not is_aten(call) and "c10d" not in namespace and namespace != "symm_mem"


def _is_avoidable_cast(analysis: GraphAnalysis, store: Store, source: Tensor, reader: Call) -> bool:
    if len(store.kernel.stores) > 1 or is_given(analysis, source.buffer):
        return False
    if _is_custom(reader):
        return True
    # A generated kernel that is read only through the cast could have written the other type itself.
    flow = analysis.dataflow
    return (
        flow.readers(source.buffer) == (store.step,)
        and source.buffer not in flow.outputs
        and len(writers := flow.writers(source.buffer)) == 1
        and is_generated(analysis, writers[0])
    )


def _could_take_slice(call: Call, store: Store, load: Access) -> bool:
    """Whether the copy only closes the gaps between the aligned rows of a matmul's operand."""
    operand = next((t for t in matmul_operands(call) or () if t.buffer == store.target.buffer), None)
    if operand is None or len(operand.shape or ()) != 2 or operand.elements != store.target.elements:
        return False
    width = max(stride or 0 for stride in operand.strides or (0,))
    if width < 2 or not operand.elements:
        return False
    rows = operand.elements // width
    places = [(0, 0), (1, 0), (0, 1), (0, width - 1), (rows // 2, width // 2), (rows - 1, width - 1)]
    points = [point_of(store, row * width + column) for row, column in places]
    read = [None if point is None else offset_at(store, load, point) for point in points]
    if read[0] is None or read[1] is None:
        return False
    start, pitch = read[0], read[1] - read[0]
    is_aligned = all(n * (item_bytes(operand.dtype) or 1) % _ALIGNMENT == 0 for n in (start, pitch))
    return is_aligned and pitch > width and read == [start + row * pitch + column for row, column in places]


def _remedy(copy: _Copy) -> str:
    reader = copy.reader.target
    if copy.kind == "matmul":
        return f"drop the .contiguous() or .clone(): {reader} can read the slice where it lies"
    if copy.kind == "custom op":
        return (
            f"if {reader} honours its argument's strides, drop the .contiguous() or .clone() before it, "
            "and tag it torch.Tag.flexible_layout"
        )
    if _is_custom(copy.reader):
        return f"let {reader} accept {copy.source.dtype}, and cast inside it"
    return f"keep the value in {copy.store.target.dtype} from where it is computed"


def _finding(analysis: GraphAnalysis, cause: str, copies: list[_Copy]) -> Finding:
    first, buffers = copies[0], analysis.graph.buffers
    target, is_cast = first.store.target, first.kind == "cast"
    verb, source = "casts" if is_cast else "copies", first.source
    moved = [(copy.store.step, copy.size + _bytes_read(copy)) for copy in copies]
    return Finding(
        rule=NAME,
        severity="note" if is_cast else "warning",
        confidence="high" if first.kind == "matmul" else "medium",
        evidence="estimated",
        message=f"a kernel only {verb} {format_bytes(first.size)} for {first.reader.target}",
        cause=cause,
        occurrences=tuple(
            analysis.at(c.store.kernel, buffers[c.store.target.buffer], c.store.launch.location)
            for c in copies
        ),
        cost=Cost(
            sum(share_of_time(analysis, *each) for each in moved),
            drop_if_read_in_place(analysis, [copy.store for copy in copies]),
        ),
        details=(
            f"from {buffers[source.buffer].name} ({format_shape(source.shape)}, {source.dtype}) "
            f"to {buffers[target.buffer].name} ({format_shape(target.shape)}, {target.dtype})",
            f"read by {first.reader.target} (line {first.reader.location.line})",
        ),
        remedies=(Remedy("source", _remedy(first)),),
        data={"kind": first.kind, "bytes": first.size, "reader": first.reader.target},
    )


def _bytes_read(copy: _Copy) -> int:
    elements = min(copy.source.elements or 0, copy.store.target.elements or 0)
    return elements * (item_bytes(copy.source.dtype) or 0)
