"""The process that runs a command under the filter, answers its held calls, and ends all that it started."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import psutil

from kernlint.runtime.sandbox import seccomp
from kernlint.runtime.sandbox.calls import SystemCall, calls_on
from kernlint.runtime.sandbox.files import Answer, FileCall
from kernlint.runtime.sandbox.overlay import Overlay, failure
from kernlint.runtime.sandbox.sockets import Sockets
from kernlint.text import printable

_ADOPT_ORPHANS = 36
_CANNOT_RUN = 126


class Supervisor:
    def __init__(self, scratch: str, writable: list[str], network: bool) -> None:
        self._scratch = scratch
        calls = calls_on(os.uname().machine).items()
        self._calls = {number: call for number, call in calls if not (network and call.action == "send")}
        streams = [f"/proc/self/fd/{number}" for number in (1, 2)]  # which `tee /dev/stderr` opens by name
        writable += [os.path.realpath(stream) for stream in streams if os.path.isfile(stream)]
        self._overlay = Overlay(scratch, writable)
        self._sockets = Sockets(self._overlay, scratch, self._refuse_address)
        self._noted: set[tuple[str, str]] = set()

    def run(self, command: list[str], environment: dict[str, str]) -> int:
        seccomp.libc.prctl(_ADOPT_ORPHANS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)  # those for the whole group are the program's business
        try:
            with ThreadPoolExecutor(1) as thread:  # only the thread that starts the command is confined
                listener = thread.submit(seccomp.confine_this_thread, self._calls.values()).result()
                child = thread.submit(_start, command, environment).result()
            os.umask(0)  # each call gets its own caller's
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if psutil.Process(child).status() != psutil.STATUS_ZOMBIE:
                    os.close(os.open(f"/proc/{child}/mem", os.O_RDWR))
            threading.Thread(target=self._serve, args=(listener,), daemon=True).start()
            while (ended := os.wait())[0] != child:
                continue
            status = os.waitstatus_to_exitcode(ended[1])
            return status if status >= 0 else 128 - status
        except OSError as error:
            self._note("unrunnable" if error.filename == command[0] else "unenforced", error.strerror or "")
            return _CANNOT_RUN
        finally:
            _end_descendants()

    def _serve(self, listener: int) -> NoReturn:
        while True:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # its caller has died
                held = seccomp.HeldCall(listener)
                _answer(held, functools.partial(self._decide, self._calls[held.number], held))

    def _decide(self, call: SystemCall, held: seccomp.HeldCall) -> Answer:
        answer: Answer = None
        if call.action == "signal":
            self._check_signal(call, held)
        elif call.action in ("bind", "send"):
            getattr(self._sockets, call.action)(call, held)
        else:
            answer = getattr(FileCall(self._overlay, call, held), call.action)()
        return answer

    def _check_signal(self, call: SystemCall, held: seccomp.HeldCall) -> None:
        """A launch script may start with `pkill python`, and the user's real run may be one of them."""
        target = held.integer(0)
        if call.name != "kill":
            facts = Path(f"/proc/{held.thread}/fdinfo/{target}").read_text().partition("Pid:")[2].split()
            target = int(facts[0]) if facts else -1
        if not held.integer(1) or target in (0, -os.getpgid(0)):
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(abs(target))
            if os.getpid() not in (parent.pid for parent in process.parents()):
                self._note("signalled", f"{process.name()} ({process.pid})")
                raise failure(errno.EPERM)

    def _refuse_address(self, address: str) -> None:
        if self._note("unreached", address):  # at once, since a client may go on trying for minutes
            advice = "--allow-network lets it through"
            with contextlib.suppress(OSError):
                print(f"kernlint: kept the program from {printable(address)}; {advice}", file=sys.stderr)

    def _note(self, kind: str, text: str) -> bool:
        """For `Sandbox` to read. False if it has been noted before."""
        if (kind, text) in self._noted:
            return False
        self._noted.add((kind, text))
        with open(f"{self._scratch}/notes", "a") as notes:
            print(json.dumps([kind, text]), file=notes)
        return True


def _start(command: list[str], environment: dict[str, str]) -> int:
    return os.posix_spawnp(command[0], command, environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))


def _answer(held: seccomp.HeldCall, decide: Callable[[], Answer]) -> None:
    try:
        answer = decide()
    except OSError as error:
        held.answer(None, error.errno or errno.EIO)
    except Exception:  # a call that is not understood is never let through
        traceback.print_exc()
        held.answer(None, errno.EIO)
    else:
        if callable(answer):
            threading.Thread(target=_answer, args=(held, answer), daemon=True).start()
        else:
            held.answer(answer)


def _end_descendants() -> None:
    """An orphan becomes our child, so none is left once there is no child to wait for."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            os.wait()


def main(settings: dict[str, Any], command: list[str]) -> NoReturn:
    # Python changes the locale's variables in its own environment, so this is the one that it was given.
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    environment = dict(os.fsdecode(entry).split("=", 1) for entry in given if b"=" in entry)
    environment["LD_PRELOAD"] = settings.pop("preload")
    os._exit(Supervisor(**settings).run(command, environment))
