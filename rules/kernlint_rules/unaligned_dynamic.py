"""A dynamic inner dimension keeps a kernel from loading 16 bytes at a time.

## What it does

It finds large accesses whose row length or stride is a symbolic size that Triton is not told is a multiple
of 16, although its example value would allow wide loads.

## Why it is bad

Triton vectorizes only where it can prove alignment. Otherwise each element is loaded alone, and its index
often needs a 64-bit division by the symbolic size.

## Example

```python
torch.compile(lambda a, b, c: torch.cat([a.relu(), b * c], -1), dynamic=True)
```

With 16,384 rows of 6,144 on an H200 this takes 0.359 ms, and 0.108 ms with static sizes.

## Remedies

Leave `dynamic` unset and mark only the dimensions that vary with `torch._dynamo.mark_dynamic`, or pin the
inner one with `torch._dynamo.mark_static`. If the inner dimension really varies, pad it to a few fixed sizes.

## Not reported

Sizes such as `16 * s0`, which Triton knows to be aligned; a dynamic batch over static rows; and sizes that
are really odd, which a static kernel could not vectorize either.
"""

from collections.abc import Iterator

from kernlint.analysis.cost.alignment import blocking_sizes
from kernlint.analysis.cost.faults import is_narrowed, is_odd, stream_bytes, with_static_sizes
from kernlint.analysis.launches import kernel_cause, launch_groups
from kernlint.model.expr import render
from kernlint.model.kernel import PLAIN_KINDS
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import format_bytes

_SMALLEST_BYTES = 4 << 20
_REMEDIES = (
    Remedy("source", "mark only the dimensions that vary with mark_dynamic, and keep the inner one static"),
    Remedy("source", "if the inner dimension does vary, pad it to a few fixed sizes"),
)


@rule("unaligned-dynamic", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, *PLAIN_KINDS):
        kernel, launch = group.kernel, group.launch
        if not launch.symbolic or (work := group.work) is None:
            continue
        large = [stream for stream in work.streams if stream_bytes(stream, work) >= _SMALLEST_BYTES]
        if not (blocked := list(filter(is_narrowed, large))) or any(map(is_odd, large)):
            continue
        names = sorted({name for stream in blocked for name in blocking_sizes(kernel, launch, stream.access)})
        shown = ", ".join(dict.fromkeys(f"{render(launch.symbolic[n])} = {group.values[n]}" for n in names))
        size = sum({(s.access.pointer, s.access.kind): stream_bytes(s, work) for s in blocked}.values())
        yield finding(
            "warning",
            "medium",
            f"a dynamic inner size keeps {format_bytes(size)} of accesses from being vectorized",
            cause=kernel_cause(kernel),
            at=group.at(),
            cost=group.saving(edit=with_static_sizes),
            details=[f"not known to be a multiple of 16: {shown} in the example", group.origin],
            offers=_REMEDIES,
            data={"sizes": {name: group.values[name] for name in names}},
        )
