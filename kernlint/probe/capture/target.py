"""Captures `FILE.py:FUNCTION`, for real or on fake tensors."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any

from .. import bootstrap, events
from ..hooks import leave_note
from ..steps.overtime import Overtime
from ..steps.stopping import StopCondition
from ..steps.watcher import Watcher
from ..target import TargetError, load_step
from . import failures
from .recorder import Recorder


def main(request: dict[str, Any]) -> None:
    failures.note_crashes()
    try:
        _capture(request)
    except (Exception, SystemExit) as error:
        if os.environ.get("KERNLINT_DEBUG"):
            traceback.print_exc()
        failures.note(error)
        sys.exit(1)


def _capture(request: dict[str, Any]) -> None:
    try:
        import torch
    except ModuleNotFoundError:
        raise TargetError(
            f"{sys.executable} has no torch: give --python the interpreter that has it"
        ) from None
    watcher = Watcher("manual")
    recorder = Recorder(request["folder"], watcher)
    condition = StopCondition(
        request["steps"], Overtime(lambda: recorder.changes) if events.faking() else None
    )
    if events.faking():
        bootstrap.before_stop.append(recorder.flush)
        failures.note_dying_threads()
        if request["world_size"]:  # a function need not join the group itself
            torch.distributed.init_process_group(world_size=request["world_size"])
    try:
        run_step = load_step(request["target"])
        watcher.calls.clear()  # what the function ran while it built the step is no part of one
        recorder.begin_steps()
        reason = None
        while not reason:
            run_step()
            recorder.on_step(step := watcher.end_step())
            reason = condition.reason(step, recorder.changes)
        leave_note(reason)
    finally:
        recorder.close()
