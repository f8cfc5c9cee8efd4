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
of the indexing took 156 us. A dump cannot show how long a stall lasts, so each is costed at that
difference. Waits with no GPU work between them count as one.

## Remedies

- Keep sizes fixed: mask with `torch.where`, or use `torch.nonzero_static`.
- Keep a scalar as a tensor instead of calling `.item()`.
- Create tensors on the GPU, or copy them there once, outside the compiled function.

## Not reported

`.item()` of a CPU tensor, and copies with `non_blocking=True`. Waits at graph breaks are in no dump. The
test of a `torch.cond` or `while_loop`, sizes for an all-to-all, and copies between host and device are notes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from kernlint.model.graph import Call, Graph, Launch, Tensor
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, rule
from kernlint.text import plural
from kernlint_rules._calls import calls, has_gpu, is_aten, is_sized_by_data, on_gpu

NAME = "host-sync"
_STALL_US = 100  # from the pair on this page
_READS_SCALARS = ("item", "tolist", "aten._local_scalar_dense")
_Kind = Literal["size", "scalar", "branch", "to host", "to device"]
_WORDING: dict[_Kind, tuple[str, str]] = {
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


@rule(NAME)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    graph = analysis.graph
    if not has_gpu(graph):
        return
    waits: dict[tuple[_Kind, str], list[tuple[Call, bool]]] = defaultdict(list)
    work = [
        step
        for step in graph.steps
        if isinstance(step, Launch) or (isinstance(step, Call) and not step.is_view)
    ]
    is_queue_empty = False
    for step, following in zip(work, [*work[1:], None], strict=False):
        kind = _wait(graph, step, following) if isinstance(step, Call) else None
        if kind and isinstance(step, Call):
            waits[kind, step.target].append((step, not is_queue_empty))
            is_queue_empty = kind != "size"
        elif any(
            on_gpu(graph, t) for t in (step.tensors.values() if isinstance(step, Launch) else step.writes)
        ):
            is_queue_empty = False
    for (kind, _), found in waits.items():
        if any(stalls for _, stalls in found):
            yield _finding(analysis, kind, found)


def _wait(graph: Graph, call: Call, following: Launch | Call | None) -> _Kind | None:
    if call.target in ("copy_", "aten.copy_"):
        return _copy_direction(graph, call)
    if call.target in _READS_SCALARS:
        tests = following is not None and following.conditional and following.scope != call.scope
        kind: _Kind = "branch" if tests or (call.conditional and call.args[0].dtype == "bool") else "scalar"
    elif is_sized_by_data(call) and is_aten(call):
        kind = "size"
    else:
        return None
    return kind if any(on_gpu(graph, tensor) for tensor in call.reads) else None


def _copy_direction(graph: Graph, call: Call) -> _Kind | None:
    tensors = [arg for arg in call.args[:2] if isinstance(arg, Tensor)]
    if len(tensors) < 2 or call.args[2:3] == (True,) or call.kwargs.get("non_blocking") is True:
        return None
    to_gpu, from_gpu = (on_gpu(graph, tensor) for tensor in tensors)
    return None if to_gpu == from_gpu else "to device" if to_gpu else "to host"


def _finding(analysis: GraphAnalysis, kind: _Kind, found: list[tuple[Call, bool]]) -> Finding:
    first, stalls = found[0][0], sum(stalls for _, stalls in found)
    why, remedy = _WORDING[kind]
    name = f".{first.target}()" if first.kind == "method" else first.target
    is_curable = kind == "size" or (
        kind == "scalar" and not any("all_to_all" in call.target for _, call in calls(analysis.graph))
    )
    return Finding(
        rule=NAME,
        severity="warning" if is_curable else "note",
        confidence="high" if kind == "size" else "medium",
        evidence="estimated",
        message=f"{name} waits for the GPU {why}",
        cause=f"{kind} {first.target}",
        occurrences=tuple(analysis.at(location=call.location) for call, _ in found),
        cost=Cost(stalls * _STALL_US),
        details=(
            f"{plural(stalls, 'stall')} a call, taken to cost {_STALL_US} us each; "
            "a dump does not show their length",
        ),
        remedies=(Remedy("source", remedy),),
        data={"kind": kind, "op": first.target, "waits": len(found), "stalls": stalls},
    )
