"""Sharing one GPU between runs that start side by side.

A run holds the GPU's lock shared while it runs its own code, alone while it times anything, and not at
all while it compiles or waits for a message. So start-up and compilation overlap, and measurements do not.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from ..hooks import before_import, when_imported


class Turns:
    """Does nothing until `begin`."""

    def __init__(self, lock: str, waiting_mark: Path) -> None:
        self._lock = lock
        self._waiting_mark = waiting_mark  # tells the parent that this is no hang
        self._files: tuple[int, int] | None = None
        self._held = fcntl.LOCK_UN
        self._alone = self._away = 0
        self._importing = False
        self.seconds_waited = 0.0

    def begin(self) -> None:
        """The process is about to use the GPU."""
        gate, lock = (os.open(self._lock + suffix, os.O_CREAT | os.O_RDWR, 0o600) for suffix in (".gate", ""))
        self._files = gate, lock
        # Most programs import the compiler after they have put tensors on the GPU. It takes seconds.
        before_import("torch._dynamo", lambda: self._set_importing(True))
        when_imported("torch._dynamo", lambda _: self._set_importing(False))
        self.update()

    def _set_importing(self, importing: bool) -> None:
        self._importing = importing
        self.update()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """The turn lasts until the next `update`, or a first step would queue for each kernel it tunes."""
        self._alone += 1
        try:
            self.update()
            yield
        finally:
            self._alone -= 1
            if self._away:
                self.update()

    @contextlib.contextmanager
    def away(self) -> Iterator[None]:
        self._away += 1
        try:
            self.update()
            yield
        finally:
            self._away -= 1
            self.update()

    def leave(self) -> None:
        """Let go of the lock until the next `update`, for work that needs no GPU."""
        self._hold(fcntl.LOCK_UN)

    def update(self) -> None:
        """Hold the lock in the way that is now needed."""
        idle = self._away or self._importing
        self._hold(fcntl.LOCK_EX if self._alone else fcntl.LOCK_UN if idle else fcntl.LOCK_SH)

    def _hold(self, wanted: int) -> None:
        if self._files is None or wanted == self._held:
            return
        gate, lock = self._files
        if self._held != fcntl.LOCK_UN:
            if not torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize()
            fcntl.flock(lock, fcntl.LOCK_UN)
        self._held = wanted
        if wanted != fcntl.LOCK_UN:
            began = time.monotonic()
            self._waiting_mark.touch()
            fcntl.flock(gate, fcntl.LOCK_EX)  # a queue: newcomers cannot starve a run that waits to be alone
            fcntl.flock(lock, wanted)
            fcntl.flock(gate, fcntl.LOCK_UN)
            self._waiting_mark.unlink(missing_ok=True)
            self.seconds_waited += time.monotonic() - began
