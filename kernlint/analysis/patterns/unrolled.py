"""Gradients that were traced as a Python loop over the slices of one tensor."""

from collections.abc import Iterator

from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.analysis.patterns.regions import Region

_LEAST_PASSES = 3  # over the tensor, by all the launches together
_LONGEST_GAP = 4  # other launches and calls between two of one loop


def unrolled_loops(flow: Flow, fewest: float) -> Iterator[Region]:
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
    return Region(
        loop,
        sorted(inner, key=lambda each: each.id),
        sum(work.us for work in loop) - closed,
        ("cumprod", "slice"),
    )
