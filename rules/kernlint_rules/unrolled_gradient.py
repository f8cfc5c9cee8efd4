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

from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.analysis.patterns.regions import Region, cost_of, places
from kernlint.inductor import features
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes

_LEAST_PASSES = 3  # over the tensor, by all the launches together
_LONGEST_GAP = 4  # other launches and calls between two of one loop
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
    loops = _unrolled_loops(analysis.flow, options["min-launches"])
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


def _unrolled_loops(flow: Flow, fewest: float) -> Iterator[Region]:
    """Many launches, close together, that read overlapping slices of one tensor."""
    order = {work: position for position, work in enumerate(flow.work.values())}
    slicing = {work for work in order if work.is_generated and _slices(work)}
    for value in sorted(flow.values, key=lambda value: -value.size) if len(slicing) >= fewest else ():
        loop = [work for work in dict.fromkeys(value.readers) if work in slicing]
        is_long = len(loop) >= max(fewest, 2) and order[loop[-1]] - order[loop[0]] <= _LONGEST_GAP * len(loop)
        # A small table of scalars, such as one for each layer, is not what its readers loop over.
        is_main = is_long and all(each.size <= 4 * value.size for work in loop for each in work.inputs)
        if is_main and sum(work.bytes_read(value) for work in loop) >= _LEAST_PASSES * value.size > 0:
            slicing.difference_update(loop)
            yield _region(loop, value)


def _slices(work: Work) -> bool:
    return any(map(work.comes_from, ("slice", "select", "cumprod")))


def _region(loop: list[Work], value: Value) -> Region:
    written = {each for work in loop for each in work.outputs}
    inner = [each for each in written if each.is_temporary and all(work in loop for work in each.readers)]
    # A closed form is a scan and a pointwise kernel, which go over three such tensors each.
    closed = 2 * value.flow.cost.pass_over(3 * value.size)
    saved = sum(work.us for work in loop) - closed
    return Region(loop, sorted(inner, key=lambda each: each.id), saved, ("cumprod", "slice"))
