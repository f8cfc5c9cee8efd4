"""Why a captured program failed, whose fault that is, and the way round."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from kernlint.runtime.child import Outcome
from kernlint.runtime.sandbox.session import Sandbox

Cause = Literal["program", "torch", "kernlint"]
_REFUSED = re.compile(r"(?i)connect|offline|unreachable|name resolution|gaierror|URLError|No space left")
_VERDICTS = {
    "program": "The cause is in the program.",
    "torch": "The cause is in torch, which should fail on a GPU too.",
    "kernlint": "The cause is in how kernlint runs the program.",
    None: "Whether the program, torch or kernlint caused it is not known.",
}


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause | None  # None if nothing shows it
    text: str  # its first line names the place and the error
    way_round: str | None = None

    def __str__(self) -> str:
        return f"{self.text}\n{_VERDICTS[self.cause]}" + (f" {self.way_round}" if self.way_round else "")


def failure_of(outcome: Outcome, sandbox: Sandbox | None) -> Failure | None:
    failure = _told(outcome)
    if failure and failure.cause == "program" and (gaps := outcome.notes.get("gap")):
        failure = replace(failure, cause=None, way_round=f"Before that, {gaps[0]}")
    if failure and failure.cause != "torch" and sandbox and (advice := sandbox.advice(failure.text)):
        # Otherwise it may have gone on without what the sandbox refused, and failed for another reason.
        is_ours = failure.cause == "kernlint" or _REFUSED.search(failure.text)
        way_round = " ".join(filter(None, (failure.way_round, advice)))
        return Failure("kernlint" if is_ours else None, failure.text, way_round)
    return failure


def _told(outcome: Outcome) -> Failure | None:
    if refusals := outcome.notes.get("refusal"):
        return Failure("kernlint", refusals[0])
    if outcome.stopped or outcome.interrupted:
        return None
    if outcome.timed_out:
        return Failure(None, f"it did not finish in {outcome.seconds:.0f} s")
    told = (*map(_decode, outcome.notes.get("failure", ())), *map(_crash, outcome.notes.get("crash", ())))
    if failure := next(filter(None, told), None):
        return failure
    if not outcome.status:
        return None
    if failure := next(filter(None, map(_decode, outcome.notes.get("exit", ()))), None):
        return failure
    # A status above 128 stands for a signal, as from the kernel when memory runs out.
    return Failure("program" if outcome.status < 128 else None, f"it ended with status {outcome.status}")


def _decode(note: str) -> Failure | None:
    try:
        return msgspec.json.decode(note, type=Failure)
    except msgspec.DecodeError:  # the process was killed as it wrote
        return None


def _crash(report: str) -> Failure | None:
    """From what `faulthandler` wrote, which lists the innermost frame first."""
    for path, line in re.findall(r'File "(.+)", line (\d+)', report):
        if not re.search(r"/(site|dist)-packages/|/lib/python3|/kernlint/probe/|^<", path):
            signal = report.splitlines()[0].rpartition(": ")[2]
            return Failure(
                None,
                f"{os.path.relpath(path)}:{line} crashed Python ({signal})",
                "Native code, such as a CUDA extension, needs real tensors: capture the program on a GPU.",
            )
    return None
