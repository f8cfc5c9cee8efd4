"""Timing the steps of one variant, or of several in turn."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Generator
from typing import Any, TypeVar

import torch

from ..hooks import wrap
from . import meters
from .compiler import Compiler
from .results import Results
from .turns import Turns
from .variants import Variants

Value = TypeVar("Value")
Steps = Generator[None, None, Value]  # each `yield` lets the program take one step
Reading = dict[str, Any]


class Timer:
    def __init__(self, variants: Variants, compiler: Compiler, results: Results, turns: Turns) -> None:
        self._variants, self._compiler, self._results, self._turns = variants, compiler, results, turns
        self._shuffle = random.Random(0).shuffle  # the same on every rank
        self._replays = 0
        self._replayers: set[str] = set()
        self._has_traced = False
        self.held: dict[str, int] = {}  # the bytes that each variant keeps between steps, as frozen weights
        self.trouble: str | None = None
        wrap(torch.cuda.CUDAGraph, "replay", self._count_replay)

    def _count_replay(self, *_: Any) -> None:
        self._replays += 1

    def read(self, message: dict[str, Any], ends_late: bool) -> Steps[list[Reading]]:
        """`ends_late`: a step's end shows only inside the next one, whose variant is chosen by then."""
        device = meters.gpu_in_use()
        with self._turns.alone():
            keys = self._sequence(message["keys"], message["steps"])
            readings = yield from self._by_the_clock(keys, device)
        if device is not None and message["traced_steps"]:
            if not self._has_traced:  # the profiler's first start takes seconds
                self._turns.leave()
            trace, self._has_traced = self._try(meters.KernelTrace), True
            with self._turns.alone():
                keys = self._sequence(message["keys"], message["traced_steps"])
                readings += yield from self._traced(keys, device, trace, ends_late, message["export"])
        return readings

    def _sequence(self, keys: list[str], rounds: int) -> list[str]:
        """Each round has each variant once, in an order that no cycle of the batches can follow."""
        sequence: list[str] = []
        for _ in range(rounds):
            self._shuffle(keys)
            sequence += keys
        return sequence

    def _by_the_clock(self, keys: list[str], device: int | None) -> Steps[list[Reading]]:
        readings, marks = [], []
        for at, key in enumerate(keys):
            if key != self._variants.key or (device is not None and not at):
                self._variants.switch(key)
                if device is not None:
                    torch.cuda.synchronize(device)
                yield  # untimed, so that the host is as far ahead of the GPU as this variant lets it be
            peak = meters.PeakMemory(None)
            with peak.watching() if device is None else contextlib.nullcontext():
                start = meters.mark(device)
                readings.append((yield from self._step()))
                marks.append((start, meters.mark(device)))
            readings[-1]["peak_bytes"] = peak.bytes or None
        for reading, (start, end) in zip(readings, marks, strict=True):
            reading["wall_time_us"] = meters.microseconds_between(start, end)
        return readings

    def _traced(
        self, keys: list[str], device: int, trace: Any, ends_late: bool, export: str | None
    ) -> Steps[list[Reading]]:
        """Apart from the wall clock, which tracing slows. A rank that cannot trace takes the steps too."""
        readings: list[Reading] = []
        yield  # to wake the GPU
        if trace:
            self._try(trace.start)
            trace.mark()
        # The program may still hold the last step's logits, which another variant computed or left lazy.
        needs_a_step_between = ends_late or self._variants.any_rewrites(keys)
        for key in keys:
            if switches := key != self._variants.key:
                self._variants.switch(key)
            for is_timed in (False, True) if switches and needs_a_step_between else (True,):
                with (peak := meters.PeakMemory(device)).watching():
                    reading = yield from self._step(is_timed)
                if trace:
                    trace.mark()
                readings.append({**reading, "peak_bytes": self._own_peak(key, peak)} if is_timed else {})
        torch.cuda.empty_cache()  # for other runs, while this one waits
        self._turns.leave()
        times = trace and self._try(trace.finish, len(readings) + 1, export)
        times = times or [{}] * len(readings)
        return [{**reading, **time} for reading, time in zip(readings, times, strict=True) if reading]

    def _own_peak(self, key: str, peak: meters.PeakMemory) -> int | None:
        """None where its CUDA graphs share their pool with another variant's."""
        own = peak.bytes - sum(size for other, size in self.held.items() if other != key)
        if key not in self._replayers:
            return own
        return own + peak.held_by_cuda_graphs() if len(self._replayers) == 1 else None

    def _step(self, is_timed: bool = True) -> Steps[Reading]:
        activity, elements, replays = self._compiler.activity, self._results.elements, self._replays
        yield
        if is_timed and self._replays > replays:  # an untimed one may still be the last variant's
            self._replayers.add(self._variants.key)
        return {
            "key": self._variants.key,
            "size": self._results.elements - elements,
            "disturbed": self._compiler.activity != activity,
        }

    def _try(self, action: Any, *args: Any) -> Any:
        try:
            return action(*args)
        except (RuntimeError, AssertionError) as error:
            self.trouble = f"GPU time is unknown: {error}"
            return None
