"""Tells where each step of an unmodified program ends.

Every sign of a step is counted, and the best that the program has shown so far is taken for the unit.
Nothing counts before a compiled graph has run.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from .. import bootstrap, events
from ..hooks import guarded
from .signs import LoopDetector, PlainLayers, StepFunction, WatchedWeights, first_parameter, first_visit

# From the weakest sign to the best: its unit, and how it reads after "a step is".
_SIGNS = {
    "call": ("call", "one pass over the compiled graphs, with no backward"),
    "replay": ("replay", "one replay of the program's CUDA graphs"),
    "backward": ("backward", "one backward pass"),
    "update": ("update", "one update of the weights or reset of their gradients"),
    "optimizer": ("optimizer", "one optimizer step"),
    "training replay": ("replay", "one replay of the CUDA graph that holds the backward pass"),
    "function": ("function", "one call of {}"),
    "manual": ("manual", "one call of the target's step"),
}
_STRENGTH = {sign: position for position, sign in enumerate(_SIGNS)}
UNITS = ("optimizer", "update", "backward", "replay", "call")
# How often a weaker sign is passed over while a better one is expected.
_PASSES_ACCUMULATED = 8
_PATIENCE_FOR_OPTIMIZER = 1024


class StepEnd(NamedTuple):
    index: int  # type: ignore[assignment]  # from 1. It may jump, and starts again when the unit changes
    unit: str  # as `--step` would name it
    description: str


class StepUnit(NamedTuple):
    name: str  # one of UNITS, "function" or "manual"
    every: int = 1
    function: str = ""


def parse_unit(text: str) -> StepUnit:
    """Read the value of `--step`."""
    name, every = text, 1
    if counted := re.fullmatch(r"(.+):([0-9]{1,9})", text):
        name, every = counted[1], int(counted[2])
    if every and name in (*UNITS, "manual"):
        return StepUnit(name, every)
    file, _, function = name.rpartition(":")
    if every and not name.endswith(".py") and all(part.isidentifier() for part in function.split(".")):
        return StepUnit("function", every, name if file else function)
    raise ValueError(
        f"{text!r} names no step: give {', '.join(UNITS)} or [FILE.py:]FUNCTION, with :N for every Nth"
    )


@dataclass
class _Tally:
    """How often a sign was seen, and the graph calls made by its first and last time."""

    count: int = 0
    first_count: int = 0
    first: Counter[str] = field(default_factory=Counter)
    last: Counter[str] = field(default_factory=Counter)


@dataclass
class _Recording:
    """What the program did while it recorded a CUDA graph, and so does at each replay."""

    calls: Counter[str] = field(default_factory=Counter)
    backward: bool = False
    optimizer: bool = False


class Watcher:
    def __init__(self, unit: str | None = None) -> None:
        self.calls: Counter[str] = Counter()  # by the graph's `cache_key`
        self.listeners: list[Callable[[StepEnd], object]] = []
        # These hear of the passes that are held back too, since a short loop may have no other steps.
        self.early_listeners: list[Callable[[StepEnd], object]] = []
        self._asked = parse_unit(unit) if unit else None
        self._asked_text = unit
        self._sign: str | None = None
        self._tallies: dict[str, _Tally] = {}
        self._loops = {"call": LoopDetector(), "replay": LoopDetector()}
        self._weights, self._layers = WatchedWeights(), PlainLayers()
        self._has_plain_weights = False  # the graph that is being called
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stepped: set[int] = set()
        self._expected: set[int] | None = None  # the optimizers of one step; at first, all
        self._recordings: weakref.WeakKeyDictionary[Any, _Recording] = weakref.WeakKeyDictionary()
        self._recording: _Recording | None = None
        self._function = StepFunction(self._asked.function) if self._asked and self._asked.function else None
        self._function_seen = False
        self._subscriptions = [
            events.subscribe("graph_call", self._graph_call),
            events.subscribe("graph_return", self._graph_return),
            events.subscribe("backward_start", self._backward_start),
            events.subscribe("backward_end", self._backward_end),
            events.subscribe("optimizer_made", self._optimizers.add),
            events.subscribe("optimizer_end", self._optimizer_end),
            events.subscribe("capture_start", self._capture_start),
            events.subscribe("capture_end", self._capture_end),
            events.subscribe("replay", self._replay),
        ]

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def end_step(self) -> StepEnd:
        """Of the unit "manual", which must be the watcher's."""
        self._see("manual")
        return self._step("manual")

    def last_step(self) -> StepEnd | None:
        """The latest step, by the best sign seen even if a better one was still expected."""
        sign = self._best_sign()
        return self._step(sign) if sign else None

    def calls_per_step(self) -> dict[str, float] | None:
        """For each graph that has run. The first step is left out where there is another."""
        if (sign := self._best_sign()) is None:
            return None
        tally = self._tallies[sign]
        calls, steps = tally.last - tally.first, tally.count - tally.first_count
        if not steps:
            calls, steps = tally.last, tally.count
        every = self._asked.every if self._asked else 1
        return {key: calls[key] * every / steps for key in self.calls}

    def _best_sign(self) -> str | None:
        return max(self._tallies, key=_STRENGTH.__getitem__, default=None)

    def _step(self, sign: str) -> StepEnd:
        unit, description = _SIGNS[sign]
        count, asked = self._tallies[sign].count, self._asked
        if asked is None:
            return StepEnd(count, unit, description)
        description = description.format(asked.function) + (f", {asked.every} times" * (asked.every > 1))
        return StepEnd(count // asked.every, self._asked_text or unit, description)

    def _see(self, sign: str, patience: int = 0, times: int = 1) -> None:
        if self._asked and self._asked.name != _SIGNS[sign][0]:
            return
        if self._sign and _STRENGTH[sign] < _STRENGTH[self._sign]:
            return
        tally = self._tallies.setdefault(sign, _Tally())
        tally.count += times
        tally.last = self.calls.copy()
        if not tally.first_count:
            tally.first_count, tally.first = tally.count, tally.last
        if self._asked and tally.count % self._asked.every >= times:
            return
        if self._asked or sign == self._sign or tally.count > patience:
            if self._sign is None:
                bootstrap.mark("stepping")
            self._sign = sign
            for listener in self.listeners:
                listener(self._step(sign))
        elif sign == "backward" and not self._optimizers:
            for listener in self.early_listeners:
                listener(self._step(sign))

    def _patience(self, without_optimizer: int) -> int:
        return _PATIENCE_FOR_OPTIMIZER if self._optimizers else without_optimizer

    def _wants(self, unit: str) -> bool:
        """Whether to look for this sign: looking costs time in every step."""
        if self._asked:
            return self._asked.name == unit
        return all(_STRENGTH[sign] <= _STRENGTH[unit] for sign in self._tallies)

    def _graph_call(self, graph: Any, inputs: Sequence[Any]) -> None:
        if self._recording is not None:
            self._recording.calls[graph.cache_key] += 1
            return
        if not events.in_backward():
            self._look_for_function(graph.cache_key)
            if self._wants("update"):
                self._look_for_update()
                self._weights.notice(inputs)
            if self._wants("call") and self._comes_round(graph, inputs):
                self._see("call", self._patience(0))
        self.calls[graph.cache_key] += 1

    def _comes_round(self, graph: Any, inputs: Sequence[Any]) -> bool:
        parameter = first_parameter(inputs)
        self._has_plain_weights = parameter is None
        if parameter is None and self._layers.is_next_layer(graph.cache_key, inputs):
            return False
        return self._loops["call"].repeats(parameter)

    def _graph_return(self, _graph: Any, outputs: Sequence[Any] | None) -> None:
        if self._has_plain_weights:
            self._has_plain_weights = False
            self._layers.returned(outputs or ())

    def _look_for_update(self) -> None:
        if (change := self._weights.change()) and not self._stepped:
            # Gradients are also reset after the warm-up passes that come before a first optimizer step.
            self._see("update", _PASSES_ACCUMULATED if change == "gradients" and self._optimizers else 0)

    def _look_for_function(self, what: str) -> None:
        if self._function is None:
            return
        if frame := self._function.frame():
            if first_visit(frame, "step") and self._function_seen:
                self._see("function")
            self._function_seen = True
        elif not self._function_seen and self._loops["call"].repeats(what) and sys.getprofile() is None:
            sys.setprofile(guarded(self._profile))  # slower, but it sees a function that runs no graph

    def _profile(self, frame: FrameType, event: str, _arg: Any) -> None:
        if self._function_seen:
            sys.setprofile(None)
        elif event == "return" and self._function and self._function.matches(frame.f_code):
            self._see("function")

    def _backward_start(self) -> None:
        if self._recording is not None:
            self._recording.backward = True
        elif self.calls and self._wants("update"):
            self._look_for_update()

    def _backward_end(self) -> None:
        if self._recording is None and self.calls:
            if self._wants("update"):
                self._weights.remember()
            self._see("backward", self._patience(_PASSES_ACCUMULATED * self._weights.accumulating()))

    def _optimizer_end(self, optimizer: Any) -> None:
        if self._recording is not None:
            self._recording.optimizer = True
            return
        if not self.calls:
            return
        missed = 0
        if id(optimizer) in self._stepped:
            # Some optimizer is idle, or is the inside of another: the step ended without it.
            self._expected, self._stepped, missed = self._stepped, set(), 1
        self._stepped.add(id(optimizer))
        complete = self._stepped >= (self._expected or {id(known) for known in self._optimizers})
        if complete:
            self._stepped = set()
        if complete or missed:
            self._see("optimizer", times=missed + complete)

    def _capture_start(self, cuda_graph: Any) -> None:
        self._recording = self._recordings[cuda_graph] = _Recording()

    def _capture_end(self, _cuda_graph: Any) -> None:
        self._recording = None

    def _replay(self, cuda_graph: Any) -> None:
        recording = self._recordings.get(cuda_graph) or _Recording()
        if not events.in_backward() and (self.calls or recording.calls):
            self._look_for_function("replay")
            if recording.optimizer or (recording.backward and (self._asked or not self._optimizers)):
                self._see_training_replay()
            elif self._wants("replay") and self._loops["replay"].repeats(id(cuda_graph)):
                self._see("replay", self._patience(0))
        self.calls.update(recording.calls)

    def _see_training_replay(self) -> None:
        # This is the start of a replay, so it ends the step of the one before.
        if self._loops["replay"].repeats("training"):
            self._see("training replay")


_watcher: Watcher | None = None


def watch(on_step: Callable[[StepEnd], object], unit: str | None = None) -> Watcher:
    """Call `on_step` at the end of each step. A process has one plug-in that does so."""
    global _watcher
    _watcher = Watcher(unit)
    _watcher.listeners.append(guarded(on_step))
    return _watcher


def end_step() -> None:
    """End a step of the unit "manual"."""
    if _watcher:
        _watcher.end_step()
