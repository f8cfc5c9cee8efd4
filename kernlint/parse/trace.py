"""A torch profiler trace, in Chrome's format, to the model."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

from kernlint.errors import KernlintError
from kernlint.model.trace import GpuEvent, Trace

_GPU_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_HOW_TO_GET_ONE = (
    "Record one with torch.profiler.profile(activities=[ProfilerActivity.CUDA]) and export_chrome_trace()."
)


def parse_trace(text: str, path: str) -> Trace:
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise KernlintError(f"{path} is not a whole profiler trace ({error}). {_HOW_TO_GET_ONE}") from error
    entries = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise KernlintError(f"{path} is not a profiler trace: it has no traceEvents. {_HOW_TO_GET_ONE}")
    entries = [entry for entry in entries if isinstance(entry, dict)]
    on_gpu = [entry for entry in entries if _is_gpu_work(entry)]
    if not on_gpu:
        raise KernlintError(f"{path} holds no GPU kernels. {_HOW_TO_GET_ONE}")
    # Ranks run the same graphs, so one device tells the whole story.
    ((device, _),) = Counter(map(_device, on_gpu)).most_common(1)
    events = sorted((_event(entry) for entry in on_gpu if _device(entry) == device), key=lambda e: e.start_us)
    steps = {name for entry in entries if (name := str(entry.get("name"))).startswith("ProfilerStep#")}
    return Trace(path, tuple(events), _gpu_name(document, device), len(steps) or None)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e30


def _is_gpu_work(entry: dict[str, Any]) -> bool:
    category = str(entry.get("cat")).lower()
    return category in _GPU_CATEGORIES and _is_number(entry.get("ts")) and _is_number(entry.get("dur"))


def _details(entry: dict[str, Any]) -> dict[str, Any]:
    details = entry.get("args")
    return details if isinstance(details, dict) else {}


def _count(value: Any) -> int | None:
    return int(value) if _is_number(value) else None


def _device(entry: dict[str, Any]) -> int | None:
    return _count(_details(entry).get("device"))


def _dimensions(value: Any) -> tuple[int, ...] | None:
    return (
        tuple(map(int, value)) if value and isinstance(value, list) and all(map(_is_number, value)) else None
    )


def _event(entry: dict[str, Any]) -> GpuEvent:
    details = _details(entry)
    block = _dimensions(details.get("block"))
    return GpuEvent(
        name=str(entry.get("name")),
        start_us=entry["ts"],
        time_us=entry["dur"],
        grid=_dimensions(details.get("grid")),
        threads=math.prod(block) if block else None,
        registers=_count(details.get("registers per thread")),
        shared_bytes=_count(details.get("shared memory")),
    )


def _gpu_name(document: Any, device: int | None) -> str | None:
    listed = document.get("deviceProperties") if isinstance(document, dict) else None
    for properties in listed if isinstance(listed, list) else ():
        if isinstance(properties, dict) and properties.get("id") == device and properties.get("name"):
            return str(properties["name"])
    return None
