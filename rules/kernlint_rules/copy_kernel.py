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
- For a cast of an activation, have its producer write the type that the call needs, or let the op
  accept the type that is there.

## Not reported

Casts of weights and of their gradients, as autocast makes; layouts and padding that matmul, convolution
and attention need; copies that the graph returns or that an op then changes; and copies that a more
specific rule explains.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.calls import is_custom
from kernlint.analysis.patterns.flow import Store, Value, Work
from kernlint.analysis.patterns.points import read_for
from kernlint.analysis.patterns.regions import drop_if_read_in_place
from kernlint.model.dtypes import item_bytes
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape

_ALIGNMENT = 16  # bytes; a matmul slows down on rows that do not start at a multiple


class Copy(NamedTuple):
    kind: Literal["custom op", "matmul", "cast"]
    store: Store
    source: Tensor
    reader: Work

    def at(self) -> Occurrence:
        return self.store.at(("clone", "_to_copy"))

    @property
    def size(self) -> int:
        return self.store.target.bytes or 0

    @property
    def us(self) -> float:
        elements = min(self.source.elements or 0, self.store.target.elements or 0)
        return self.store.work.time_for(self.size + elements * (item_bytes(self.source.dtype) or 0))


@rule(
    "copy-kernel",
    replaces="kernel",
    options={"min-mib": Option(4, "Leave out copies smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow = analysis.flow
    for cause, copies in by_cause(flow.find(_avoidable_copy, options["min-mib"]), _cause).items():
        copies.sort(key=lambda copy: -copy.size)
        first = copies[0]
        source, target = (
            f"{flow[tensor]} ({format_shape(tensor.shape)}, {tensor.dtype})"
            for tensor in (first.source, first.store.target)
        )
        verb = "casts" if first.kind == "cast" else "copies"
        yield finding(
            "warning",
            "high" if first.kind == "matmul" else "medium",
            f"a kernel only {verb} {format_bytes(first.size)} for {first.reader.name}",
            cause=cause,
            at=(copy.at() for copy in copies),
            cost=Cost(sum(copy.us for copy in copies), drop_if_read_in_place([c.store for c in copies])),
            details=(f"from {source} to {target}", f"read by {first.reader}"),
            offers=[Remedy("source", _remedy(first))],
            data={"kind": first.kind, "bytes": first.size, "reader": first.reader.name},
        )


def _cause(copy: Copy) -> str:
    target = copy.store.target
    what = f"{copy.source.dtype} to {target.dtype}" if copy.kind == "cast" else format_shape(target.shape)
    return f"{what} for {copy.reader.name}"


def _remedy(copy: Copy) -> str:
    reader = copy.reader.name
    if copy.kind == "matmul":
        return f"drop the .contiguous() or .clone(): {reader} can read the slice where it lies"
    if copy.kind == "custom op":
        return (
            f"if {reader} honours its argument's strides, drop the .contiguous() or .clone() before it, "
            "and tag it torch.Tag.flexible_layout"
        )
    if is_custom(copy.reader):
        return f"let {reader} accept {copy.source.dtype}, and cast inside it"
    return f"keep the value in {copy.store.target.dtype} from where it is computed"


def _avoidable_copy(value: Value) -> Copy | None:
    """A copy that a kernel makes for a library call, which may be able to read the original."""
    readers, store = value.readers, value.store
    if not readers or not all(work.call and work.writes for work in readers):
        return None
    if store is None or store.kernel.kind != "pointwise" or not (load := store.copied):
        return None
    source, is_saved = store.launch.tensor(load), value.flow.graph.phase == "forward"
    if source is None or not store.target.bytes or (value.is_output and not is_saved):
        return None
    if source.dtype != store.target.dtype:
        is_avoidable = _is_avoidable_cast(store, value.flow[source], readers[0])
        return Copy("cast", store, source, readers[0]) if is_avoidable else None
    if load.index == store.access.index and source.elements == store.target.elements:
        return None  # a plain clone keeps a value from a mutation
    if all(map(is_custom, readers)):
        return Copy("custom op", store, source, readers[0])
    if all(_could_take_slice(reader, store, load) for reader in readers):
        return Copy("matmul", store, source, readers[0])
    return None


def _is_avoidable_cast(store: Store, source: Value, reader: Work) -> bool:
    if len(store.kernel.stores) > 1 or source.is_given:
        return False
    # A generated kernel that is read only through the cast could have written the other type itself.
    is_private = source.readers == [store.work] and not source.is_output
    return is_custom(reader) or (is_private and len(source.writers) == 1 and source.writers[0].is_generated)


def _could_take_slice(reader: Work, store: Store, load: Access) -> bool:
    """Whether the copy only closes the gaps between the aligned rows of a matmul's operand."""
    operand = next((t for t in reader.matmul or () if t.buffer == store.target.buffer), None)
    if operand is None or len(operand.shape or ()) != 2 or operand.elements != store.target.elements:
        return False
    width = max(stride or 0 for stride in operand.strides or (0,))
    if width < 2 or not operand.elements:
        return False
    rows = operand.elements // width
    places = [(0, 0), (1, 0), (0, 1), (0, width - 1), (rows // 2, width // 2), (rows - 1, width - 1)]
    read = [read_for(store, load, row * width + column) for row, column in places]
    if read[0] is None or read[1] is None:
        return False
    start, pitch = read[0], read[1] - read[0]
    is_aligned = all(n * (item_bytes(operand.dtype) or 1) % _ALIGNMENT == 0 for n in (start, pitch))
    return is_aligned and pitch > width and read == [start + row * pitch + column for row, column in places]
