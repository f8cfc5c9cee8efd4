"""A buffer is read or returned though a part of it is never written.

## What it does

It follows each buffer that the wrapper allocates, and holds what its readers need against the most that its
writers can have covered. It goes by the dataflow alone, whatever the cause.

## Why it is bad

That part holds whatever was in the memory before, and nothing raises.

## Example

```python
a.sum(1), torch.cat([a.sum(0), b.sum(0)])  # 32,768 x 1,024
```

In torch 2.10 to 2.14 a mix-order kernel's column sum never reaches the `cat` (pytorch#193061). The gradient
of a parameter that is chunked or sliced is such a `cat`.

## Remedies

- For that fault, `triton.mix_order_reduction=False`, or torch 2.15 or later.
- For any other, keep the line out of the graph with `torch.compiler.disable`, and report it to torch.

## Not reported

A `torch.empty` that nothing writes. What a custom op, a user's kernel or a scatter gets counts as written.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.addresses import grid_of, last_offset
from kernlint.analysis.launches import is_plain
from kernlint.analysis.patterns.flow import Work
from kernlint.analysis.traffic import Values, distinct_points, launch_values
from kernlint.inductor import faults
from kernlint.inductor.faults import LOST_COLUMN_SUM
from kernlint.model.dtypes import item_bytes
from kernlint.model.graph import Allocate, Buffer, Call, Launch, Reuse, Tensor
from kernlint.model.kernel import Access
from kernlint.rule import Finding, GraphAnalysis, Options, rule
from kernlint.text import format_bytes, short_name
from kernlint_rules._remedies import unfuse
from kernlint_rules._wrong_code import DISABLE, wrong_result


class Span(NamedTuple):
    """So many bytes, somewhere between two places of a buffer."""

    start: int
    stop: int
    bytes: int
    is_sure: bool = True  # if not, a read may need less


_Use = tuple[Tensor, Span | None, Launch | Call | None, bool]


@rule("unwritten-buffer", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    """A write counts for as much as it could cover and a read for as little, so what is missing is sure."""
    graph = analysis.graph
    if not graph.complete:
        return
    written: dict[int, list[Span]] = {b.id: [] for b in graph.buffers if b.origin in ("allocation", "reuse")}
    for tensor, span, action, is_write in _uses(analysis, written):
        if is_write and span:
            written[tensor.buffer].append(span)
        elif is_write:
            del written[tensor.buffer]
        elif span and (found := _shortfall(analysis, tensor, span, written[tensor.buffer], action)):
            del written[tensor.buffer]
            yield found


def _shortfall(
    analysis: GraphAnalysis, tensor: Tensor, needed: Span, written: list[Span], reader: Launch | Call | None
) -> Finding | None:
    """A buffer with no write at all may be a `torch.empty`, so it counts only beside a stray result."""
    if (missing := needed.bytes - sum(_overlap(needed, span) for span in written)) <= 0:
        return None
    buffer, dropped, sums = analysis.graph.buffers[tensor.buffer], _dropped(analysis), _column_sums(analysis)
    fits = _is_made_of(missing // (item_bytes(tensor.dtype) or 1), sums)
    is_begun = written or dropped or (fits and _made_for_mix_order(analysis, buffer))
    if not (is_begun and (needed.is_sure or fits)):
        return None
    is_lost_sum = fits or (dropped and sums)  # of a mix-order kernel
    name = reader and (reader.target if isinstance(reader, Call) else short_name(reader.kernel))
    use = f"{name} reads" if name else "the graph returns"
    return wrong_result(
        analysis,
        f"{format_bytes(missing)} of the {format_bytes(needed.bytes)} that {use} is never written",
        fault=faults.LOST_COLUMN_SUM if is_lost_sum else None,
        cause=f"{buffer.shape} {buffer.dtype}",
        at=analysis.at(buffer=buffer),
        details=[
            f"the buffer is {analysis.flow[tensor]}",
            f"nothing reads the {dropped.name} of line {dropped.location.line}" if dropped else None,
        ],
        offers=[unfuse(analysis) if is_lost_sum else DISABLE],
    )


def _column_sums(analysis: GraphAnalysis) -> list[int]:
    """The lengths of the mix-order kernels' sums, in a release that can lose them."""
    graph = analysis.graph
    finishing = (
        call
        for call in graph.calls
        if call.kind == "method" and LOST_COLUMN_SUM.maybe_in(analysis.release)
        if any(graph.buffers[tensor.buffer].origin == "workspace" for tensor in call.reads)
    )
    return [tensor.elements for call in finishing for tensor in call.writes if tensor.elements]


def _is_made_of(total: int, parts: list[int]) -> bool:
    reached = {0}
    for part in parts:
        reached |= {each + part for each in reached if each + part <= total}
    return total > 0 and total in reached


def _made_for_mix_order(analysis: GraphAnalysis, buffer: Buffer) -> bool:
    """Inductor allocates a buffer just before the launch that is meant to write it first."""
    actions = analysis.graph.actions
    made = (at for at, a in enumerate(actions) if isinstance(a, (Allocate, Reuse)) and a.buffer == buffer.id)
    later = map(analysis.kernel_at, range(next(made, len(actions)), len(actions)))
    kernel = next(filter(None, later), None)
    return kernel is not None and kernel.kind == "mix_order"


def _overlap(read: Span, write: Span) -> int:
    return max(min(write.bytes, min(read.stop, write.stop) - max(read.start, write.start)), 0)


def _uses(analysis: GraphAnalysis, followed: dict[int, list[Span]]) -> Iterator[_Use]:
    """In order, for the buffers still followed. A span of None is unknown, and no action is the return."""
    for index, action in enumerate(analysis.graph.actions):
        if isinstance(action, Reuse) and analysis.dataflow.updated_from(action.buffer) is not None:
            before = followed.get(action.previous)
            followed.pop(action.buffer, None) if before is None else followed.update({action.buffer: before})
        elif isinstance(action, Launch):
            yield from _of_launch(analysis, index, action, followed)
        elif isinstance(action, Call):
            is_known = action.kind != "op" or (action.target.startswith("aten.") and not action.is_view)
            for tensor in action.writes if is_known else (*action.writes, *action.reads):
                if tensor.buffer in followed:
                    yield tensor, _of_view(tensor) if is_known else None, action, True
            for tensor in () if action.conditional else action.reads:
                if tensor.buffer in followed:
                    yield tensor, _of_view(tensor), action, False
    for output in filter(None, analysis.graph.outputs):
        if output.buffer in followed:
            yield output, _of_view(output), None, False


def _of_launch(
    analysis: GraphAnalysis, index: int, launch: Launch, followed: dict[int, list[Span]]
) -> Iterator[_Use]:
    kernel = analysis.kernel_at(index)
    if kernel is None or not is_plain(kernel):
        yield from ((t, None, launch, True) for t in launch.tensors.values() if t.buffer in followed)
        return
    for access in kernel.accesses:
        tensor = launch.tensor(access)
        if tensor is None or tensor.buffer not in followed:
            continue
        if access.kind != "load":
            yield tensor, _of_store(access, tensor, launch_values(kernel, launch), analysis), launch, True
        elif not launch.conditional:
            exact = None if access.guarded else _of_access(access, tensor, launch_values(kernel, launch))
            whole = _of_view(tensor)
            yield tensor, exact or (whole and whole._replace(is_sure=False)), launch, False


def _of_store(access: Access, tensor: Tensor, values: Values, analysis: GraphAnalysis) -> Span | None:
    """None too where it fills the buffer, which most stores do."""
    points, width = distinct_points(access.variables, values), item_bytes(access.dtype)
    size = analysis.graph.buffers[tensor.buffer].bytes
    if access.indirect or not (points and width and size) or points * width >= size:
        return None
    return _of_access(access, tensor, values)


def _of_access(access: Access, tensor: Tensor, values: Values) -> Span | None:
    grid, width = grid_of(access, values), item_bytes(tensor.dtype)
    if grid is None or tensor.offset is None or not width or width != item_bytes(access.dtype):
        return None
    start, stop = tensor.offset + grid.lowest, tensor.offset + grid.highest + 1
    return Span(start * width, stop * width, grid.size * width)


def _of_view(tensor: Tensor) -> Span | None:
    size, width, last = tensor.bytes, item_bytes(tensor.dtype), last_offset(tensor)
    if not (size and width) or tensor.offset is None or last is None:
        return None
    start, stop = tensor.offset * width, (last + 1) * width
    return Span(start, stop, min(size, stop - start))  # the windows of an unfolded view share their elements


def _dropped(analysis: GraphAnalysis) -> Work | None:
    """Inductor removes what nothing reads, so such a result was meant to go somewhere."""
    results = ((work, v) for work, call in analysis.flow.calls if call.kind == "method" for v in work.outputs)
    unread = (work for work, v in results if v.buffer.origin == "result" and not (v.readers or v.is_output))
    return next(unread, None)
