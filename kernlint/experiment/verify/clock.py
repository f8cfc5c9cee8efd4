"""The time that a verification has, and the signals that end it early."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable, Iterator

from kernlint.runtime.child import handling_signals


class Cancelled(Exception):
    """The budget ran out or the user interrupted. Nothing of the work in progress is kept."""


class Clock:
    def __init__(self, budget: float | None) -> None:
        self._began, self._budget = time.monotonic(), budget or math.inf
        self._deadline = math.inf  # in working seconds, where the user set no budget
        self.waited = 0.0  # for a GPU that other verifications were using
        self.kept_back = 0.0  # of the budget, for work that is to follow
        self.interrupted = False
        self._runs: list[object] = []  # whose replies are awaited

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def working_seconds(self) -> float:
        """Only a budget that the user set counts the waits for the GPU."""
        return self.seconds - (self.waited if self._budget == math.inf else 0)

    def end_within(self, seconds: float) -> None:
        self._deadline = self.working_seconds + seconds

    @property
    def seconds_to_the_deadline(self) -> float:
        return self._deadline - self.kept_back - self.working_seconds

    @contextlib.contextmanager
    def awaiting(self, run: object) -> Iterator[None]:
        self._runs.append(run)
        try:
            yield
        finally:
            self._runs.remove(run)

    def add_wait(self, seconds: float) -> None:
        """Of runs that work side by side, one that waits holds up only its share of the search."""
        self.waited += seconds / len(self._runs)

    def check(self) -> None:
        if (
            self.interrupted
            or self.seconds + self.kept_back > self._budget
            or self.seconds_to_the_deadline < 0
        ):
            raise Cancelled

    def heeding_signals(self) -> contextlib.AbstractContextManager[None]:
        """They set a flag and raise nothing, so that every thread ends its own processes in order."""
        return _handling(lambda *_: setattr(self, "interrupted", True))

    def raising_on_signals(self) -> contextlib.AbstractContextManager[None]:
        """For long work that looks at no flag."""

        def cancel(*_: object) -> None:
            self.interrupted = True
            raise Cancelled

        return _handling(cancel)


def _handling(handler: Callable[..., None]) -> contextlib.AbstractContextManager[None]:
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    return handling_signals(heeded, handler)
