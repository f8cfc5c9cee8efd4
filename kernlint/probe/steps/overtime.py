"""Lets a program on fake tensors run on once nothing more compiles, to see what only some steps do."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from statistics import median_low
from typing import Any

from .. import bootstrap, events
from ..hooks import guarded, leave_note
from ..observe.calls import call_size

# Without the first, these are whole numbers of the usual periods.
_LAST_STEPS = (11, 21, 51, 101)
# The budget is counted in operators and not in seconds, so that two captures of a program agree.
_OPERATORS = 8000
_LAST_FEW = 3  # steps, which tell how many a step takes
_CHARACTERS_AN_OPERATOR = 50  # of generated code: a program that compiles for longer may also run for longer
_NEW_SIZES = 3  # operators for each node of a graph, when it is called with sizes that are new
_OVERDRAFT = 3  # times the budget, for steps that do more than the usual one
_LEAST_SECONDS = 10  # for a program that waits, or works on the host


class Overtime:
    def __init__(self, changes: Callable[[], int]) -> None:
        """`changes` rises whenever something compiles."""
        self._changes = changes
        self._began = time.monotonic()
        self._budget = _OPERATORS
        self._done = 0
        self._ends = deque([0], maxlen=_LAST_FEW + 1)  # what was done by the end of each step
        self._most: int | None = None
        self._sizes: set[tuple[str, int | None]] = set()
        events.subscribe("compiled", self._compiled)
        events.subscribe("graph_call", self._called)
        events.subscribe("op", lambda op, *_: self._count(getattr(op, "namespace", "") != "prim"))
        events.subscribe("graph_return", lambda _graph, outputs: self._count(1 + len(outputs or ())))

    def on_step(self) -> None:
        self._ends.append(self._done)

    def begin(self, step: int) -> int:
        """The step to stop after."""
        in_a_step = median_low(b - a for a, b in pairwise(self._ends))
        budget = max(self._budget, (_LAST_STEPS[0] - step) * in_a_step)
        last = max(last for last in _LAST_STEPS if (last - step) * in_a_step <= budget)
        if last > step:
            guarded(leave_note)("overtime", str(step))
            self._most = self._done + _OVERDRAFT * budget
            with contextlib.suppress(ValueError):  # only the main thread may handle a signal
                signal.signal(signal.SIGRTMAX - 1, lambda *_: _stop())
                threading.Thread(target=self._time, daemon=True).start()
        return last

    def _compiled(self, graph: Any) -> None:
        self._budget += len(graph.source_code) // _CHARACTERS_AN_OPERATOR

    def _called(self, graph: Any, inputs: Any) -> None:
        if (sizes := (graph.cache_key, call_size(inputs))) not in self._sizes:
            self._sizes.add(sizes)
            self._done += _NEW_SIZES * len(getattr(graph, "traced_nodes", ()))

    def _count(self, operators: int) -> None:
        self._done += operators
        if self._most and self._done > self._most:
            self._most = None
            _stop()

    def _time(self) -> None:
        seconds, changes = max((time.monotonic() - self._began) / 2, _LEAST_SECONDS), None
        while changes != (changes := self._changes()):
            time.sleep(seconds)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGRTMAX - 1)


def _stop() -> None:
    guarded(leave_note)("settled")
    bootstrap.stop_program()
