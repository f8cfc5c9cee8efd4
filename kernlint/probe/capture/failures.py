"""Tells kernlint why a program failed, starting with the user's own line."""

from __future__ import annotations

import faulthandler
import os
import re
import sys
import threading
import traceback
from typing import Any

from .. import events
from ..hooks import guarded, leave_note, note_path, wrap
from ..redaction import redact
from ..target import TargetError
from .stacks import Line, Stack, file_and_line, most_telling, parse_stack, running_stack, stack_of

_DECIDES_SHAPE = re.compile(
    r"DecidesShape|DataDependentOutput|DynamicOutputShape"
    r"|NoneType' object has no attribute '(ignore_fresh|create_unbacked)"
)
_IS_EXTENSION = re.compile(
    r"UnsupportedOperator|fake impl|data pointer|"
    r"CUDA_HOME|CUDA error|CUDA driver|libcuda|undefined symbol|nvcc"
)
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

    wrap(sys, "excepthook", before=note_uncaught)
    if events.faking():
        note_crashes()
        note_dying_threads()


def note_dying_threads() -> None:
    def note_death(death: Any) -> None:
        if isinstance(death.exc_value, Exception):
            _note_gap("a thread of the program died", death.exc_value, _stack(death.exc_value))

    wrap(threading, "excepthook", before=note_death)


def note_if_caught(error: Exception) -> None:
    """For an operator's error. If only the lack of a GPU caused it, what follows is not the real run."""
    text = _text([error])
    if _DECIDES_SHAPE.search(text) or _IS_EXTENSION.search(text) or isinstance(error, NotImplementedError):
        _note_gap("the program went on after an error that a GPU would not give", error, running_stack())


@guarded
def _note_gap(what: str, error: BaseException, stack: Stack) -> None:
    if not os.path.exists(note_path("gap")):
        leave_note("gap", redact(f"{what}: {_explain([error], stack)}"))


def note_crashes() -> None:
    faulthandler.enable(os.open(note_path("crash"), os.O_WRONLY | os.O_CREAT), all_threads=False)


def note(error: BaseException) -> None:
    chain = [error]
    while (cause := error.__cause__ or getattr(error, "inner_exception", None)) and cause not in chain:
        chain.append(error := cause)
    if events.faking() and _WANTS_RANKS.search(_text(chain)):
        leave_note("wants_ranks")
    explained = str(chain[0]) if isinstance(chain[0], TargetError) else _explain(chain, _stack(chain[0]))
    leave_note("failure", redact(explained))


def _text(chain: list[BaseException]) -> str:
    return "\n".join(f"{type(link).__name__}: {link}" for link in chain)


def _explain(chain: list[BaseException], stack: Stack) -> str:
    """`chain` is an error, then each of its causes."""
    text, first_line = _text(chain), _text(chain[-1:]).splitlines()[0].rstrip(": ")
    line = most_telling(stack)
    where = file_and_line(line) if line else "the program"
    code = f"\n    {line.code}" if line and line.code else ""
    if events.faking() and _DECIDES_SHAPE.search(text):
        read = getattr(chain[-1], "read_at", None)
        origin = f"\nThe value was read at {file_and_line(read)}." if read and read != line else ""
        advice = "Only a GPU can compute them. Use a fixed size there, or capture the program on a GPU."
        return f"{where} needs the values of a tensor to decide a shape:{code}{origin}\n{advice}"
    if events.faking() and _IS_EXTENSION.search(text):
        advice = "Make it a `torch.library` operator with `register_fake`, or capture the program on a GPU."
        return f"{where} needs a real GPU or a CUDA extension:{code}\n{first_line}\n{advice}"
    return f"{where} raised {first_line}{code}"


def _stack(error: BaseException) -> Stack:
    traced = getattr(error, "real_stack", None) or ()
    stack = stack_of([*traceback.extract_tb(error.__traceback__), *traced])
    if isinstance(error, SyntaxError) and error.filename:
        return (*stack, Line(error.filename, error.lineno or 0, (error.text or "").strip()))
    # For a fault inside a graph, FX's interpreter adds the stack that the node was traced from.
    return stack + parse_stack(str(error).partition("Original traceback:")[2])
