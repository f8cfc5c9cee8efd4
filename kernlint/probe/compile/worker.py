"""The compile worker.

It imports torch and Triton once and forks for each job, so that a crash or a hang costs that job alone.
As each job ends it appends a JSON line to `results`: the job's `index`, and its resources or an `error`.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from .kernel import compile_kernel, read_resources, warm_up

_REASON_CHARACTERS = 300  # escaped, it still fits one write to a pipe
_FAULTS_OF_THE_MACHINE = (OSError, MemoryError, subprocess.SubprocessError)


class _Fork(NamedTuple):
    job: int
    pid: int
    deadline: float
    folder: Path


def main(request: Mapping[str, Any]) -> None:
    warm_up(request["cc"])
    gc.freeze()  # or each fork copies the pages of every object that the collector visits
    for result in _results(request):
        with open(request["results"], "a", encoding="ascii") as file:
            file.write(json.dumps(result) + "\n")


def _results(request: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """If this process fails, `runtime.child` ends the forks that are left."""
    waiting = list(enumerate(request["jobs"]))[::-1]
    running: dict[int, _Fork] = {}  # by the pipe that its answer comes on
    while waiting or running:
        while waiting and len(running) < request["workers"]:
            index, job = waiting.pop()
            folder = Path(request["scratch"], str(index))
            pipe, answer = os.pipe()
            if not (pid := os.fork()):
                _work(job, request["cc"], folder, answer)
            os.close(answer)
            running[pipe] = _Fork(index, pid, time.monotonic() + request["time_limit"], folder)
        seconds_left = min(fork.deadline for fork in running.values()) - time.monotonic()
        ready = select.select(list(running), [], [], max(seconds_left, 0))[0]
        for pipe in [p for p in running if p in ready or running[p].deadline <= time.monotonic()]:
            text = os.read(pipe, select.PIPE_BUF) if pipe in ready else None
            fork = running.pop(pipe)
            yield {"index": fork.job, **_outcome(text, _reap(pipe, fork), request["time_limit"])}


def _work(job: Mapping[str, Any], cc: int, folder: Path, answer: int) -> NoReturn:
    try:
        os.setpgid(0, 0)  # so that ptxas can be stopped with it
        folder.mkdir()
        os.environ["TRITON_CACHE_DIR"] = os.environ["TMPDIR"] = str(folder)
        try:
            result: Mapping[str, Any] = read_resources(compile_kernel(job, cc, folder), folder)
        except Exception as error:
            result = {"error": _reason(error), "transient": isinstance(error, _FAULTS_OF_THE_MACHINE)}
        os.write(answer, json.dumps(result).encode())
    finally:
        os._exit(0)


def _reap(pipe: int, fork: _Fork) -> int:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(fork.pid, signal.SIGKILL)
    status = os.waitpid(fork.pid, 0)[1]
    os.close(pipe)
    shutil.rmtree(fork.folder, ignore_errors=True)
    return status


def _outcome(text: bytes | None, status: int, time_limit: float) -> Mapping[str, Any]:
    if text is None:
        error = f"compiling took more than {time_limit:g} s (--no-cache tries again)"
        return {"error": error, "timed_out": True}
    if text:
        return dict(json.loads(text))
    cause = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "no result"
    return {"error": f"the compiler crashed ({cause})", "transient": True}


def _reason(error: BaseException) -> str:
    """The innermost cause, without the source excerpt that Triton puts before it."""
    while error.__cause__ is not None:
        error = error.__cause__
    message = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {' '.join(message.split())}"[:_REASON_CHARACTERS]
