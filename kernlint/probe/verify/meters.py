"""Wall time, GPU time and peak memory over a span of steps."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_RESETS = ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")


def gpu_in_use() -> int | None:
    """The device on which the program holds most memory."""
    if not torch.cuda.is_initialized():
        return None
    reserved = {device: torch.cuda.memory_reserved(device) for device in range(torch.cuda.device_count())}
    return max(reserved, key=reserved.__getitem__) if any(reserved.values()) else None


class Stopwatch:
    """On a GPU it marks steps with events, so that the host may run ahead as it does unobserved."""

    def __init__(self, device: int | None) -> None:
        self._device = device
        self._marks: list[Any] = []

    def mark(self) -> None:
        if self._device is None:
            self._marks.append(time.perf_counter())
        else:
            self._marks.append(torch.cuda.Event(enable_timing=True))
            self._marks[-1].record(torch.cuda.current_stream(self._device))

    def median_us(self) -> float:
        steps = itertools.pairwise(self._marks)
        if self._device is None:
            return float(statistics.median(end - start for start, end in steps) * 1e6)
        torch.cuda.synchronize(self._device)
        return float(statistics.median(start.elapsed_time(end) for start, end in steps) * 1e3)


class PeakMemory:
    def __init__(self, device: int | None) -> None:
        self._device = device
        self.bytes = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._device is None:
            with contextlib.suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
            yield
            self.bytes = _resident_peak()
            return
        torch.cuda.reset_peak_memory_stats(self._device)
        resets = {name: getattr(torch._C, name) for name in _RESETS if hasattr(torch._C, name)}
        for name, reset in resets.items():  # training loops reset the counters to log their own peaks
            setattr(torch._C, name, functools.partial(self._read_then, reset))
        try:
            yield
        finally:
            for name, reset in resets.items():
                setattr(torch._C, name, reset)
        self._read()
        self.bytes += self._held_by_cuda_graphs()

    def _read_then(self, reset: Any, *args: Any) -> None:
        self._read()
        reset(*args)

    def _read(self) -> None:
        self.bytes = max(self.bytes, torch.cuda.max_memory_allocated(self._device))

    def _held_by_cuda_graphs(self) -> int:
        """A replay uses its private pool without allocating, so the counters miss that."""
        return sum(
            segment["total_size"] - segment["allocated_size"]
            for segment in torch.cuda.memory_snapshot()
            if segment["device"] == self._device and tuple(segment["segment_pool_id"]) != (0, 0)
        )


def _resident_peak() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text(errors="replace").splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class KernelTrace:
    """Kernel times from CUPTI's activity trace, which unlike its counters needs no privileges."""

    def __init__(self) -> None:
        if torch.autograd._profiler_enabled():
            raise RuntimeError("the program is running a profiler of its own")
        self._profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self._profile.prepare_trace()

    def start(self) -> None:
        torch.cuda.synchronize()
        self._profile.start_trace()

    def finish(self, steps: int) -> tuple[float, dict[str, float]]:
        torch.cuda.synchronize()
        self._profile.stop_trace()
        spans = sorted(
            (event.start_ns(), event.duration_ns(), event.name())
            for event in self._profile.profiler.kineto_results.events()
            if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
        )
        return time_per_step([span for span in spans if not span[2].startswith("nccl")], steps)


def time_per_step(spans: list[tuple[int, int, str]], steps: int) -> tuple[float, dict[str, float]]:
    """Microseconds that the GPU is busy in a step, and those of each kernel.

    Where every step launches the same kernels these are medians over steps; otherwise they are means.
    """
    if not spans:
        raise RuntimeError("the profiler saw no kernel")
    size = len(spans) // steps
    groups = [spans[at : at + size] for at in range(0, len(spans), size)] if size else []
    launched = [collections.Counter(name for _, _, name in group) for group in groups]
    if len(groups) != steps or any(names != launched[0] for names in launched):
        groups = [spans]
    scale = len(groups) / steps / 1000
    totals: dict[str, list[int]] = collections.defaultdict(lambda: [0] * len(groups))
    for index, group in enumerate(groups):
        for _, duration, name in group:
            totals[name][index] += duration
    kernels = {name: statistics.median(times) * scale for name, times in totals.items()}
    return statistics.median(map(_busy, groups)) * scale, kernels


def _busy(spans: list[tuple[int, int, str]]) -> int:
    """Kernels on several streams overlap, and count once."""
    busy = covered = 0
    for start, duration, _ in spans:
        busy += max(0, start + duration - max(start, covered))
        covered = max(covered, start + duration)
    return busy
