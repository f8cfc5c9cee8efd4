"""The host stops in the middle of a graph to wait for the GPU.

## What it does

It finds the steps of a wrapper that wait for the device: an op whose size depends on data (boolean
indexing, `nonzero`, `unique`), `.item()` of a GPU tensor, and a blocking copy between host and device.

## Why it is bad

The host normally queues kernels well ahead of the GPU. A wait empties the queue, and the GPU then idles
while the next kernels are launched. CUDA graphs cannot record such a step.

## Example

```python
x[keep].float().sum(0)
```

A call took 254 us on an H200, of which the GPU worked for 24. `torch.where(keep[:, None], x, 0)` in place
of the indexing took 156 us. A stall is costed at the time that the host needs to get ahead of the GPU
again. Waits with no GPU work between them count as one.

## Remedies

- Keep sizes fixed: mask with `torch.where`, or use `torch.nonzero_static`.
- Keep a scalar as a tensor instead of calling `.item()`.
- Create tensors on the GPU, or copy them there once, outside the compiled function.

## Not reported

`.item()` of a CPU tensor, and copies with `non_blocking=True`. Waits at graph breaks are in no dump. The
test of a `torch.cond` or `while_loop` is the wait that the program asks for, and a note. Sizes for an
all-to-all and a copy to the host may be needed, so they warn from 5% of the step.
"""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.calls import is_aten, is_sized_by_data
from kernlint.analysis.patterns.flow import Flow, Work
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Call, Tensor
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, by_cause, finding, rule
from kernlint.text import plural

WaitKind = Literal["size", "scalar", "branch", "to host", "to device"]
_WORDING: dict[WaitKind, tuple[str, str]] = {
    "size": (
        "to learn a size that depends on data",
        "keep the size fixed: mask with torch.where instead of selecting, or use torch.nonzero_static",
    ),
    "scalar": ("to read a value", "keep the value as a tensor; if it is a size, pad to a fixed one"),
    "branch": ("to choose a branch", "if both branches are cheap, compute both and choose with torch.where"),
    "to host": (
        "to copy a tensor to the host",
        "keep the work on the GPU, or copy after the compiled function",
    ),
    "to device": (
        "to copy a tensor from the host",
        "create the tensor on the GPU, or copy it there once, outside the compiled function",
    ),
}
_READS_SCALARS = ("item", "tolist", "aten._local_scalar_dense")


class Wait(NamedTuple):
    kind: WaitKind
    work: Work
    stalls: bool  # the GPU had work queued, so this wait is not part of the one before

    def at(self) -> Occurrence:
        return self.work.at()


@rule("host-sync")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow = analysis.flow
    needs_sizes = any("all_to_all" in call.target for _, call in flow.calls)
    every = list(_waits(flow))
    stalling = {wait.work for wait in every if wait.stalls}
    for (kind, op), found in by_cause(every, lambda wait: (wait.kind, wait.work.name)).items():
        why, remedy = _WORDING[kind]
        if flow.has_gpu and (stalls := sum(wait.stalls for wait in found)):
            yield finding(
                "note" if kind == "branch" else "warning",
                "high" if kind == "size" else "medium",
                f"{op if '.' in op else f'.{op}()'} waits for the GPU {why}",
                cause=f"{kind} {op}",
                at=(wait.at() for wait in found),
                cost=Cost(sum(_idle_after(wait.work, stalling) for wait in found if wait.stalls)),
                details=[f"{plural(stalls, 'stall')} a call; the GPU idles until the host is ahead again"],
                offers=[Remedy("source", remedy)],
                data={"kind": kind, "op": op, "waits": len(found), "stalls": stalls},
                tentative=kind == "to host" or (kind == "scalar" and needs_sizes),
            )


def _idle_after(wait: Work, others: Collection[Work]) -> float:
    """How long the GPU idles once a wait has emptied its queue, up to the next wait or the next call."""
    flow, cost = wait.flow, wait.flow.cost
    lag = idle = cost.host_us(wait.action)
    for work in filter(None, map(flow.work.get, range(wait.index + 1, len(flow.graph.actions)))):
        lag += cost.host_us(work.action)
        idle, lag = max(idle, lag), lag - work.us
        if work in others:
            return idle
    return max(idle, lag + cost.constants.host.graph_us)


def _waits(flow: Flow) -> Iterator[Wait]:
    """The calls at which the host waits for the GPU."""
    order = list(flow.work.values())
    is_queue_empty = False
    for work, following in zip(order, [*order[1:], None], strict=False):
        if work.call and (kind := _wait(flow, work.call, following)):
            yield Wait(kind, work, not is_queue_empty)
            is_queue_empty = kind != "size"
        elif any(flow[t].on_gpu for t in (work.launch.tensors.values() if work.launch else work.writes)):
            is_queue_empty = False


def _wait(flow: Flow, call: Call, following: Work | None) -> WaitKind | None:
    if call.target in ("copy_", "aten.copy_"):
        return _copy_direction(flow, call)
    if call.target in _READS_SCALARS:
        tests = following and following.action.conditional and following.action.scope != call.scope
        kind: WaitKind = (
            "branch" if tests or (call.conditional and call.args[0].dtype == "bool") else "scalar"
        )
    elif is_sized_by_data(call) and is_aten(call):
        kind = "size"
    else:
        return None
    return kind if any(flow[tensor].on_gpu for tensor in call.reads) else None


def _copy_direction(flow: Flow, call: Call) -> WaitKind | None:
    tensors = [arg for arg in call.args[:2] if isinstance(arg, Tensor)]
    if len(tensors) < 2 or call.args[2:3] == (True,) or call.kwargs.get("non_blocking") is True:
        return None
    to_gpu, from_gpu = (flow[tensor].on_gpu for tensor in tensors)
    return None if to_gpu == from_gpu else "to device" if to_gpu else "to host"
