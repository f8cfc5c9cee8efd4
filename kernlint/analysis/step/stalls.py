"""How long the GPU idles because the host waits for it, and then has to get ahead of it again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from kernlint.analysis.patterns.calls import is_aten, is_sized_by_data
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Call

_READS_A_VALUE = ("aten._local_scalar_dense", "aten.equal", "aten.allclose")


def is_transfer(work: StepWork) -> bool:
    """An eager copy between the host and the card."""
    time = work.times[0] if work.call else None
    return time is not None and time.limited_by == "transfer" and time.kind != "communication"


def is_non_blocking(copy: Call) -> bool:
    return copy.args[2:3] == (True,) or copy.kwargs.get("non_blocking") is True


def waits_for_gpu(work: StepWork) -> bool:
    """For all that is queued. On a stream of its own it waits for that stream alone."""
    call = work.call
    if call is None or work.on_side_stream or not is_aten(call):
        return False
    if is_transfer(work):
        return not is_non_blocking(call) or call.writes[0].host == "pageable"
    return call.target in _READS_A_VALUE or is_sized_by_data(call)


def stalled_us(work: Sequence[StepWork], waits: Collection[StepWork], graph_us: float) -> float:
    """What these waits add to a loop over this work. A graph's first launch takes `graph_us`."""
    if not waits:
        return 0
    last = max(at for at, one in enumerate(work) if one in waits)
    host = gpu = 0.0
    for one in (*work[last + 1 :], *work[: last + 1]):  # from one empty queue to the next
        issued = host + (min(graph_us, one.host_us) if one.analysis else one.host_us)
        host += one.host_us
        gpu = max(max(gpu, issued) + one.us, host if one.analysis else 0)
        host = gpu if one in waits else host
    return max(host - max(sum(one.us for one in work), sum(one.host_us for one in work)), 0)
