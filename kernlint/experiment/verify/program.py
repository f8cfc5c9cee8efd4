"""One start of the user's program, which `probe.verify` holds between steps until it is given a message."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from concurrent import futures
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from kernlint.errors import KernlintError
from kernlint.experiment.runs import RankRecord, Run
from kernlint.experiment.verify.clock import Cancelled, Clock
from kernlint.files import write_atomically
from kernlint.model.verification import Failure
from kernlint.probe.redaction import in_command, redact_all
from kernlint.runtime import child
from kernlint.runtime.sandbox.session import NoSandbox, Sandbox
from kernlint.runtime.sandbox.withheld import Withheld

Message = dict[str, Any]

_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|ALLOC_FAILED|bad_alloc")
_NO_GPU = re.compile(
    r"Found no NVIDIA driver|not compiled with CUDA|No CUDA GPUs are available|no CUDA-capable device"
    r"|no GPUs found|driver version is insufficient|doesn't have NCCL built in|_cuda_setDevice"
)
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)$", re.MULTILINE)
_KILLED = 137
_TAIL_BYTES = 1 << 16
_POLL_SECONDS = 0.01
_SECONDS_TO_END = 10.0  # once one rank has ended; the others may wait for it for ever


class Program:
    def __init__(
        self,
        command: Sequence[str],
        settings: dict[str, Any],
        environment: child.Environment,
        clock: Clock,
        enclosure: AbstractContextManager[Sandbox],
    ) -> None:
        self.folder, self._clock = Path(settings["folder"]), clock
        self._log = self.folder / "output.log"
        self._messages, self._closed = 1, False  # the first message is among the settings
        self.steps_taken = 0
        self.keys = {settings["message"]["key"]}  # of the variants that were compiled into it
        self.withheld = Withheld()  # known once it has ended
        self._held = ExitStack()
        self.sandbox = self._held.enter_context(enclosure)
        thread = futures.ThreadPoolExecutor(1)
        self._ending = thread.submit(self._run, command, settings, environment)
        thread.shutdown(wait=False)

    def _run(self, command: Sequence[str], settings: Any, environment: child.Environment) -> child.Outcome:
        def heed() -> None:
            if self._closed:
                raise Cancelled

        run, sandbox = partial(child.run_command, command, {"verify": settings}), self.sandbox
        try:
            with self._log.open("wb") as output:
                return run(sandbox=sandbox, env=environment, stdout=output, stderr=output, on_poll=heed)
        finally:
            self.withheld = sandbox.withheld()
            lines = self._log.read_text("utf-8", "replace").splitlines(keepends=True)
            write_atomically(self._log, "".join(redact_all(lines, sandbox.secrets() | in_command(command))))

    def close(self) -> None:
        """Returns when all of its processes are gone."""
        self._closed = True
        futures.wait([self._ending])
        self._held.close()

    @property
    def is_running(self) -> bool:
        return not self._ending.done()

    def ask(self, message: Message, timeout: float) -> Run:
        self._messages += 1
        write_atomically(self.folder / f"message.{self._messages}.json", msgspec.json.encode(message))
        return self.reply(timeout)

    def reply(self, timeout: float) -> Run:
        """To the latest message. `timeout` leaves out waits for the GPU."""
        with self._clock.awaiting(self):
            return self._poll(timeout)

    def _poll(self, timeout: float) -> Run:
        ranks: list[RankRecord] = []
        seconds, polled, patience = 0.0, time.monotonic(), timeout
        while True:
            self._clock.check()
            has_ended = bool(futures.wait([self._ending], _POLL_SECONDS).done)
            passed, polled = time.monotonic() - polled, time.monotonic()
            if (self.folder / "waiting").exists():
                self._clock.add_wait(passed)
            else:
                seconds += passed
            ranks += self._take_replies()
            run = Run(seconds, str(self._log), tuple(sorted(ranks, key=lambda rank: rank.rank)))
            if any(rank.outcome == "ended" for rank in ranks):
                patience = min(patience, seconds + _SECONDS_TO_END)
            elif ranks and len(ranks) >= ranks[0].ranks_here:
                self.steps_taken = ranks[0].steps_taken
                return _with_complaints(run)
            if has_ended:
                return self._after_its_end(run)
            if seconds > patience:
                self._closed = True
                futures.wait([self._ending])
                if patience < timeout:
                    return replace(run, failure="ended early", detail=_after_which_step(run))
                hung = replace(run, failure="hung", detail=f"it was stopped after {timeout:.0f} s")
                return self._advised(hung, "")

    def _take_replies(self) -> list[RankRecord]:
        replies = []
        for path in self.folder.glob(f"reply.{self._messages}.*.json"):
            replies.append(msgspec.json.decode(path.read_bytes(), type=RankRecord))
            path.unlink()
        return replies

    def _after_its_end(self, run: Run) -> Run:
        try:
            outcome = self._ending.result()
        except NoSandbox:
            raise
        except (KernlintError, OSError) as error:
            return replace(run, failure="crashed", detail=str(error))
        if (complained := _with_complaints(run)).failure:
            return complained
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            tail = file.read().decode(errors="replace")
        return self._advised(_explained(run, outcome, tail), tail)

    def _advised(self, run: Run, output: str) -> Run:
        advice = self.sandbox.advice(output)
        return replace(run, detail=f"{run.detail}. {advice.rstrip('.')}") if advice else run


def _with_complaints(run: Run) -> Run:
    for record in run.ranks:
        if record.outcome == "refused":
            return replace(run, failure="not applied", detail=record.detail)
        if record.outcome == "never settled":
            return replace(run, failure="never settled", detail=record.detail)
        if record.outcome == "fault":
            return replace(run, failure="crashed", detail=f"while it was timed: {record.detail}")
    return run


def _explained(run: Run, outcome: child.Outcome, tail: str) -> Run:
    errors = _ERROR_LINE.findall(tail)
    # A script may hide its Python's status, as `python train.py | tee log` does.
    if outcome.status == 0 and not (errors and "Traceback (most recent call last)" in tail):
        return replace(run, failure="ended early", detail=_why_it_ended(run, outcome))
    # torchrun ends with an error of its own about its child.
    causes = [error for error in errors if "ChildFailedError" not in error] or tail.strip().splitlines()
    detail = f"exit status {outcome.status}" + (f": {causes[-1][:300]}" if causes else "")
    failure: Failure = "out of memory" if _OUT_OF_MEMORY.search(detail) else "crashed"
    if outcome.status == _KILLED:
        detail = "it was killed, as happens when the host runs out of memory"
    return replace(run, failure=failure, detail=detail, lacks_gpu=bool(_NO_GPU.search(tail)))


def _why_it_ended(run: Run, outcome: child.Outcome) -> str:
    if run.ranks:
        return _after_which_step(run)
    if not outcome.probed:
        return "no Python that it started imported torch where kernlint could see it (-I, -E and -S hide it)"
    return "it ended and no step was seen: either torch.compile compiled nothing, or --step must name one"


def _after_which_step(run: Run) -> str:
    return f"the program ended after step {min(record.steps_taken for record in run.ranks)}"
