"""A kernel's index leaves the buffer that was allocated for it.

## What it does

It works out the address that each load and store goes up to, and each view that a library gets, and holds it
against the size of the allocation.

## Why it is bad

The kernel reads other elements than it should, and some beyond the buffer. torch's allocator has that memory
mapped, so nothing raises.

## Example

```python
F.adaptive_avg_pool2d(x, 7).flatten(1).mean(1)  # 4 x 100 x 10 x 10
```

The reader takes the rows to be padded to 4,928 elements, and the writer left them at 4,900
(pytorch#179931). That is easy to meet in torch 2.11, and rarer in 2.13 and 2.14.

## Remedies

- `comprehensive_padding=False`, or torch 2.16 or later.

## Not reported

The same fault where every address stays inside the buffer, and indices from the data.
"""

from collections.abc import Iterator

from kernlint.analysis.addresses import grid_of, last_offset, offset_at
from kernlint.analysis.lanes import lane
from kernlint.analysis.launches import KernelRun, is_plain, kernel_cause, runs
from kernlint.inductor import faults, settings
from kernlint.model.dtypes import item_bytes
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.model.kernel import Access
from kernlint.rule import Finding, GraphAnalysis, Options, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import DISABLE, wrong_result

_PADDING = "comprehensive_padding"


@rule("out-of-bounds", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, is_plain):
        if not run.launch.conditional and all(map(run.length, run.kernel.size_hints)):
            yield from _overruns(run)
    for call in analysis.graph.calls:
        for tensor in () if call.conditional else call.reads:
            buffer, held = analysis.graph.buffers[tensor.buffer], _held(analysis, tensor)
            if held and (last := last_offset(tensor) or 0) >= held and not buffer.symbolic_shape:
                subject, cause = f"an operand of {call.target}", f"{call.target} {buffer.shape}"
                yield _finding(analysis, subject, tensor, last, cause, analysis.at(location=call.location))


def _overruns(run: KernelRun) -> Iterator[Finding]:
    for access in run.kernel.accesses:
        tensor = run.launch.tensor(access)
        if not tensor or tensor.offset is None or item_bytes(access.dtype) != item_bytes(tensor.dtype):
            continue
        held = _held(run.analysis, tensor)
        if held and (offset := _beyond(run, access, held - tensor.offset)) is not None:
            last, cause, at = tensor.offset + offset, kernel_cause(run.kernel), run.at(access.line)
            yield _finding(run.analysis, f"a {access.kind}", tensor, last, cause, at, run.origin)


def _finding(
    analysis: GraphAnalysis, subject: str, tensor: Tensor, last: int, cause: str, at: Occurrence, *more: str
) -> Finding:
    pads = settings.in_force(_PADDING, analysis.graph)
    return wrong_result(
        analysis,
        f"{subject} reaches element {last + 1:,} of a buffer that has {_held(analysis, tensor):,}",
        fault=faults.PADDED_STRIDES if pads else None,
        cause=cause,
        at=at,
        details=[f"the buffer is {analysis.flow[tensor]}", *more],
        offers=[setting(analysis, _PADDING, False, "leaves strides unpadded") if pads else DISABLE],
    )


def _held(analysis: GraphAnalysis, tensor: Tensor) -> int | None:
    """The elements of its storage. An input's are unknown, since it may be a view of more."""
    storage, width = analysis.graph.storage_of(tensor), item_bytes(tensor.dtype)
    return storage.bytes // width if storage.origin == "allocation" and storage.bytes and width else None


def _beyond(run: KernelRun, access: Access, end: int) -> int | None:
    """The witness is the launch's last lane, or the one that comes to the first element too many."""
    last = None if access.guarded else offset_at(access, run.last_point, run.values)
    if last is not None and last >= end:
        return last
    grid = grid_of(access, run.values)
    point = grid.point_of(end) if grid else None
    if point is None:
        return None
    values, inputs = lane(run, point, lambda *_: None), run.kernel.ops[access.op].inputs
    mask = inputs[1:2] if access.kind == "load" else inputs[2:3]
    return end if values[inputs[0]] == end and all(values[at] for at in mask) else None
