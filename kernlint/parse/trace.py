"""A torch profiler trace, in Chrome's format, to the model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from kernlint.errors import KernlintError
from kernlint.model.trace import GpuEvent, Trace

_GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_HOW_TO_GET_ONE = (
    "Record one with torch.profiler.profile(activities=[ProfilerActivity.CUDA]) and export_chrome_trace()."
)
# The profiler writes control characters into names as they are, which JSON forbids.
_WITHOUT_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class _DeviceProperties(msgspec.Struct):
    id: Any = None
    name: str | None = None


class _TraceFile(msgspec.Struct, rename="camel"):
    trace_events: list[msgspec.Raw]  # views of the text, which are decoded one at a time
    device_properties: list[_DeviceProperties] = []


class _LaunchArgs(msgspec.Struct):
    device: int | None = None
    stream: int | None = None
    grid: tuple[_Count, ...] | None = None
    block: tuple[_Count, ...] | None = None
    registers: _Count | None = msgspec.field(default=None, name="registers per thread")
    shared_bytes: _Count | None = msgspec.field(default=None, name="shared memory")


class _TraceEvent(msgspec.Struct):
    ts: _Time
    dur: _Time = 0
    cat: str = ""
    name: str = ""
    args: _LaunchArgs = msgspec.field(default_factory=_LaunchArgs)


def parse_trace(chunks: Iterable[bytes], path: str) -> Trace:
    """`chunks` are the file's text, in UTF-8."""
    document = _document(chunks, path)
    by_device: dict[int | None, list[GpuEvent]] = defaultdict(list)
    steps: set[str] = set()
    once: dict[Any, Any] = {}  # names and grids repeat, and are kept once
    decode = msgspec.json.Decoder(_TraceEvent).decode
    document.trace_events.reverse()
    while document.trace_events:  # each view is freed once it is read
        try:
            event = decode(document.trace_events.pop())
        except (ValueError, msgspec.MsgspecError):
            continue  # metadata, or an event of the host's with arguments of other types
        if event.name.startswith("ProfilerStep#"):
            steps.add(event.name)
        elif event.cat.lower() in _GPU_CATEGORIES:
            launch = event.args
            name, grid = (once.setdefault(value, value) for value in (event.name, launch.grid or None))
            shape = grid, math.prod(launch.block) if launch.block else None
            uses = launch.registers, launch.shared_bytes, launch.stream
            by_device[launch.device].append(GpuEvent(name, event.ts, event.dur, *shape, *uses))
    if not by_device:
        raise KernlintError(f"{path} holds no GPU kernels. {_HOW_TO_GET_ONE}")
    # Ranks run the same graphs, so one device tells the whole story.
    device = max(by_device, key=lambda device: len(by_device[device]))
    events = sorted(by_device[device], key=lambda event: event.start_us)
    if 2 * (untimed := sum(not event.time_us for event in events)) > len(events):
        raise KernlintError(
            f"{path} has no durations for {untimed} of its {len(events)} GPU events. torch writes such a "
            "trace when another profiler has started since: export each before the next profiler starts."
        )
    gpu_name = next((card.name for card in document.device_properties if card.id == device), None)
    return Trace(path, tuple(event for event in events if event.time_us), gpu_name, len(steps) or None)


def _document(chunks: Iterable[bytes], path: str) -> _TraceFile:
    text = bytearray()
    for chunk in chunks:
        text += chunk.translate(_WITHOUT_CONTROLS)
    try:
        document: _TraceFile | list[msgspec.Raw] = msgspec.json.decode(
            text, type=_TraceFile | list[msgspec.Raw]
        )
    except msgspec.ValidationError as error:
        problem = "it has no traceEvents" if "traceEvents" in str(error) else error
        raise KernlintError(f"{path} is not a profiler trace: {problem}. {_HOW_TO_GET_ONE}") from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise KernlintError(f"{path} is not a whole profiler trace ({error}). {_HOW_TO_GET_ONE}") from error
    return _TraceFile(document) if isinstance(document, list) else document
