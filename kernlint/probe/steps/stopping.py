"""Tells when a program has run long enough: for the steps asked for, or else until nothing more compiles."""

from __future__ import annotations

from .overtime import Overtime
from .watcher import StepEnd

# Passes with no backward are cheap and prove little: they may be an evaluation before training begins.
_QUIET_STEPS = {"manual": 1, "call": 32, "replay": 32}
_QUIET_TRAINING_STEPS = 3
_MOST_COMPILING_STEPS = 32  # torch's own limit of recompiles is 8 for each function


class StopCondition:
    def __init__(self, steps: int | None, overtime: Overtime | None = None) -> None:
        self._steps, self._overtime = steps, overtime
        self._last: int | None = None  # of overtime
        self._changes = -1
        self._unit = ""
        self._quiet = self._compiling = 0

    def reason(self, step: StepEnd, changes: int) -> str | None:
        """Why to stop at the end of this step, if so. `changes` rises whenever something compiles."""
        if self._steps:
            return "last_step" if step.index >= self._steps else None
        if self._overtime:
            self._overtime.on_step()
        if step.unit != self._unit:
            self._unit, self._changes, self._compiling = step.unit, -1, 0
        if self._changes == changes:
            self._quiet += 1
        else:
            self._changes, self._quiet = changes, 0
            self._compiling += 1
        if self._compiling >= _MOST_COMPILING_STEPS:
            return "still_compiling" if self._last is None else "settled"
        if self._quiet < _QUIET_STEPS.get(step.unit, _QUIET_TRAINING_STEPS):
            return None
        if self._overtime and self._last is None:
            self._last = self._overtime.begin(step.index)
        return "settled" if step.index >= (self._last or 0) else None
