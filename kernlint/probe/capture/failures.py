"""Tells kernlint that a program failed, or went on in a way that it would not on a GPU."""

from __future__ import annotations

import faulthandler
import json
import os
import re
import sys
import threading
from typing import Any

from .. import events
from ..hooks import guarded, leave_note, note_path, wrap
from ..redaction import redact
from .diagnosis import Diagnosis, causes_of, decides_shape, diagnose, needs_a_gpu, text_of
from .stacks import running_stack

_WANTS_RANKS = re.compile(
    r"NeedsLauncher|KeyError: '(LOCAL_)?(RANK|WORLD_SIZE)'|Default process group has not been initialized"
)


def install() -> None:
    """A script's status may hide the failure, as in `python train.py | tee log`."""
    compiled: list[None] = []  # a process that has not may be a helper, whose failure is expected
    events.subscribe("compiled", lambda _graph: compiled.append(None))

    def note_uncaught(_kind: Any, error: BaseException, _trace: Any) -> None:
        if isinstance(error, Exception) and (compiled or events.faking()):
            note(error)

    def note_handled(status: Any = None) -> None:
        """Hydra and many scripts print an error themselves, and exit while they handle it."""
        if status and isinstance(error := sys.exc_info()[1], Exception):
            note(error, "exit")

    wrap(sys, "excepthook", before=note_uncaught)
    if events.faking():
        wrap(sys, "exit", before=note_handled)
        note_crashes()
        note_dying_threads()


def note_dying_threads() -> None:
    def note_death(death: Any) -> None:
        if isinstance(death.exc_value, Exception):
            _note_gap("a thread of the program died", diagnose(death.exc_value))

    wrap(threading, "excepthook", before=note_death)


def note_if_caught(error: Exception) -> None:
    """For an operator's error. If only the lack of a GPU caused it, what follows is not the real run."""
    if decides_shape(error):
        guarded(leave_note)("wants_sizes")
    if needs_a_gpu(error):
        what = "the program went on after an error that a GPU would not give"
        _note_gap(what, diagnose(error, running_stack()))


def _note_gap(what: str, found: Diagnosis) -> None:
    note_gap("\n".join(filter(None, (f"{what}: {found.text}", found.way_round))))


@guarded
def note_gap(text: str) -> None:
    """The program goes on, but the capture is incomplete. The first reason is kept."""
    if not os.path.exists(note_path("gap")):
        leave_note("gap", redact(text))


def note_crashes() -> None:
    faulthandler.enable(os.open(note_path("crash"), os.O_WRONLY | os.O_CREAT), all_threads=False)


def note(error: BaseException, kind: str = "failure") -> None:
    if events.faking() and _WANTS_RANKS.search(text_of(causes_of(error))):
        leave_note("wants_ranks")
    found = diagnose(error)
    leave_note(kind, json.dumps(found._replace(text=redact(found.text))._asdict(), ensure_ascii=False))
