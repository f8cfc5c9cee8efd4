"""The plug-in that records a command, and stops it after its steps.

On fake tensors it also stops one that has compiled all that it will.
"""

from __future__ import annotations

import atexit
import itertools
import sys
from typing import Any

from .. import bootstrap, events
from ..hooks import guarded, leave_note, when_imported, wrap
from ..steps import watcher as steps
from ..steps.overtime import Overtime
from ..steps.signs import LoopDetector
from ..steps.stopping import StopCondition
from . import assumptions, failures, origins
from .recorder import Recorder

# A loop in which no compiled graph runs has no steps, and would go on for ever.
_MOST_WITHOUT_A_GRAPH = {"optimizer_end": 32, "backward_end": 1024}
_MOST_EAGER_ROUNDS = 32


def install(settings: dict[str, Any]) -> None:
    if bootstrap.in_compile_worker():
        return
    failures.install()
    recorder = Recorder(settings["folder"])
    condition = StopCondition(
        settings["steps"], Overtime(lambda: recorder.changes) if events.faking() else None
    )

    def on_step(step: steps.StepEnd) -> None:
        guarded(recorder.on_step)(step)
        if (settings["steps"] or events.faking()) and (reason := condition.reason(step, recorder.changes)):
            guarded(leave_note)(reason)
            bootstrap.stop_program()

    # After the recorder, which must hear of a graph's call before that call ends a step.
    recorder.watcher = watcher = steps.watch(on_step, settings["step"])
    watcher.early_listeners.append(guarded(recorder.on_step))
    if events.faking():
        for event, most in _MOST_WITHOUT_A_GRAPH.items():
            _stop_if_idle(watcher, event, most)
        when_imported("torch._dynamo.eval_frame", _EagerLoop)
        bootstrap.before_stop.append(_assume_about_the_uncalled)
    bootstrap.before_stop.append(recorder.flush)
    # Python keeps the exception that ends a program.
    atexit.register(guarded(lambda: recorder.flush(ended=not hasattr(sys, "last_value"))))


def _assume_about_the_uncalled() -> None:
    for site in origins.never_called():
        assumptions.assume(
            f"what {assumptions.place(site)} compiles had not run when the program was stopped, so it is not "
            "checked; more `steps` may reach it"
        )


def _stop_if_idle(watcher: steps.Watcher, event: str, most: int) -> None:
    count = itertools.count(1)

    def seen(*_: Any) -> None:
        if not watcher.calls and next(count) >= most:
            bootstrap.stop_program()

    events.subscribe(event, seen)


class _EagerLoop:
    """Stops a loop that calls what `torch.compile` returned and runs no graph, as at the recompile limit."""

    def __init__(self, eval_frame: Any) -> None:
        self._loop = LoopDetector()
        self._rounds = 0
        self._trains = False  # then its steps show, and it may call a function many times in one
        wrap(eval_frame, "_callback_from_stance", before=self._entered)
        events.subscribe("graph_call", lambda *_: setattr(self, "_rounds", 0))
        events.subscribe("backward_end", lambda: setattr(self, "_trains", True))

    def _entered(self, compiler: Any) -> None:
        if compiler and not self._trains and not events.tracing() and self._loop.repeats(None):
            self._rounds += 1
            if self._rounds >= _MOST_EAGER_ROUNDS:
                leave_note("settled")
                bootstrap.stop_program()
