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

from kernlint.analysis.patterns.calls import is_custom
from kernlint.analysis.patterns.copies import Copy, avoidable_copy
from kernlint.analysis.patterns.regions import drop_if_read_in_place
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, format_shape


@rule(
    "copy-kernel",
    replaces="kernel",
    options={"min-mib": Option(4, "Leave out copies smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow = analysis.flow
    for cause, copies in by_cause(flow.find(avoidable_copy, options["min-mib"]), _cause).items():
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
