"""A gradient is unrolled into many launches over the same tensor.

## What it does

It finds a backward graph in which many kernels, close together, read overlapping slices of one tensor. The
usual source is `cumprod`: a traced gradient cannot test for zeros, so torch loops over the dimension.

## Why it is bad

The work grows with the square of the dimension's length, and the launches and the compile time with the
length.

## Example

```python
x.cumprod(-1)  # 1,048,576 x 12
```

Forward and backward took 717 us on an H100, with 18 launches for the gradient. With the gradient below they
took 135 us.

## Remedies

- Where no factor is zero, give `cumprod` its own gradient in a `torch.autograd.Function`:
  `(grad * y).flip(-1).cumsum(-1).flip(-1) / x`. For positive factors, `x.log().cumsum(-1).exp()` also does.
- From 2.12 torch traces a gradient of `cumprod` with no loop.
- For a loop of your own over growing slices, use a scan such as `cumsum` or `logcumsumexp`.

## Not reported

A loop whose passes each read a slice of their own, as a recurrent cell's do.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.regions import cost_of, places
from kernlint.analysis.patterns.unrolled import unrolled_loops
from kernlint.inductor import features
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_CLOSED_FORM = Remedy(
    "source",
    "give cumprod the gradient (grad * y).flip(d).cumsum(d).flip(d) / x in a torch.autograd.Function, "
    "or write it as x.log().cumsum(d).exp()",
    caveat="The first needs factors that are not zero, and the second positive ones.",
)
_SCAN = Remedy("source", "replace the loop over slices with one scan, such as cumsum, or write its gradient")


@rule(
    "unrolled-gradient",
    replaces="subgraph",
    options={"min-launches": Option(6, "Leave out loops of fewer launches than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if analysis.graph.phase != "backward":
        return
    loops = unrolled_loops(analysis.flow, options["min-launches"])
    for is_cumprod, group in by_cause(loops, lambda r: any(w.comes_from("cumprod") for w in r.work)).items():
        group.sort(key=lambda region: -region.saved_us)
        launches = group[0].work
        moved = sum(analysis.times[work.index].bytes_moved or 0 for work in launches)
        upgrade = features.upgrade(features.SCAN_CUMPROD_BACKWARD, analysis.release)
        yield finding(
            "warning",
            "high" if is_cumprod else "medium",
            f"{'the gradient of cumprod' if is_cumprod else 'a gradient'} is unrolled into "
            f"{len(launches)} launches",
            cause="cumprod" if is_cumprod else "a loop over slices",
            at=places(group),
            cost=cost_of(group),
            details=[f"each reads a slice of the same tensor, and together they move {format_bytes(moved)}"],
            offers=(_CLOSED_FORM, upgrade) if is_cumprod else [_SCAN],
            data={"launches": len(launches), "loops": len(group), "bytes_moved": moved},
        )
