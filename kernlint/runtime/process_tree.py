"""Finding and killing every process that a command started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from kernlint.files import remove_tree
from kernlint.probe.hooks import CONTROL_VARIABLE

_SECONDS_TO_DIE = 30.0  # a process that holds much GPU memory takes a while
# It reads the command's id, then a line for "all is over". Without that line, kernlint has died.
_WATCHDOG = 'read root; read over || exec "$@" "$root"'


class ProcessTree:
    """A command's descendants, those in other sessions and those that lost their parent included.

    An orphan is known from an earlier `refresh`, or by the `control` folder that its environment names.
    """

    def __init__(self, control: str) -> None:
        self.may_run_on = False  # when the command is over
        self._control = control
        self._members: set[psutil.Process] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None

    @contextlib.contextmanager
    def watched(self, folders: Iterable[Path]) -> Iterator[None]:
        """If this process dies in the block, even by SIGKILL, a waiting shell has the tree killed.

        It then removes `folders` and the control folder.
        """
        with subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-m", __name__, self._control, *folders],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        ) as self._watchdog:
            try:
                yield
            finally:
                self._tell_watchdog("\n\n")

    def add(self, pid: int) -> None:
        self._tell_watchdog(f"{pid}\n")
        with contextlib.suppress(psutil.Error):
            self._members.add(psutil.Process(pid))

    def _tell_watchdog(self, text: str) -> None:
        if self._watchdog and self._watchdog.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._watchdog.stdin.write(text.encode())

    def refresh(self, find_orphans: bool = False) -> set[int]:
        """The ids of the members that are alive."""
        parents = {}
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    parents[process] = process.ppid()
                    if find_orphans and process.environ().get(CONTROL_VARIABLE) == self._control:
                        self._members.add(process)
        self._members &= parents.keys()
        alive: set[int] = set()
        while found := {process.pid for process in self._members} - alive:
            alive |= found
            self._members |= {process for process, parent in parents.items() if parent in found}
        return alive

    def kill(self) -> None:
        """Freeze all, then kill all, so that none reacts to another's death by saving or restarting."""
        frozen: set[int] = set()
        while running := self.refresh(find_orphans=True) - frozen:
            _send(self._members, signal.SIGSTOP)
            frozen |= running
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while self._members and time.monotonic() < deadline:
            _send(self._members, signal.SIGKILL)
            time.sleep(0.02)
            self.refresh()


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in sorted(processes, key=lambda process: process.pid):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    tree = ProcessTree(sys.argv[1])
    if root := sys.argv[-1]:
        tree.add(int(root))
    tree.kill()
    for folder in sys.argv[1:-1]:
        remove_tree(folder)
