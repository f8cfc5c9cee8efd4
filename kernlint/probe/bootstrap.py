"""Starts the probe's plug-ins in a Python that `runtime.child` has injected."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from . import lookups
from .hooks import CONTROL_VARIABLE, before_import, guarded, leave_note, report_fault, when_imported

before_stop: list[Callable[[], object]] = []  # what plug-ins do at the end, since atexit does not run


def start() -> None:
    """Runs at the start of every Python, most of which never import torch, so it does little."""
    if CONTROL_VARIABLE in os.environ:
        if lookups.SWITCH in os.environ:
            lookups.install()
        before_import("torch", _before_torch)
        when_imported("torch", _install_plugins)


def _plugins() -> dict[str, Any] | None:
    import json

    try:
        with open(os.path.join(os.environ[CONTROL_VARIABLE], "plugins.json"), encoding="utf-8") as file:
            return dict(json.load(file))
    except (KeyError, FileNotFoundError):
        return None  # this process has outlived the command that kernlint ran


def _before_torch() -> None:
    if settings := (_plugins() or {}).get("fake"):
        importlib.import_module(".fake", __package__).before_torch(settings)


def _install_plugins(_torch: object) -> None:
    if (plugins := _plugins()) is None:
        return
    mark("probed")
    for name, settings in plugins.items():
        try:
            importlib.import_module(f".{name}", __package__).install(settings)
        except Exception as error:
            report_fault(f"plug-in {name}", error)


def in_compile_worker() -> bool:
    """Whether this is one of the processes in which Inductor compiles Triton kernels."""
    return any("compile_worker" in word for word in sys.orig_argv[1:2])


def _distributed() -> Any:
    """`torch.distributed`, if this process has joined a group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank() -> int | None:
    """This process's rank, or None outside a distributed run."""
    if distributed := _distributed():
        return int(distributed.get_rank())
    stated = os.environ.get("RANK", "")
    return int(stated) if stated.isdecimal() else None


def ranks_on_this_machine() -> int:
    if "fake" in (_plugins() or ()):
        return 1
    if (stated := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():
        return int(stated)
    distributed = _distributed()
    return int(distributed.get_world_size()) if distributed and distributed.get_backend() != "fake" else 1


@guarded
def mark(state: str) -> None:
    """Tell `runtime.child` that this process is `probed`, `stepping` or `stopped`."""
    leave_note(state, str(ranks_on_this_machine()) if state == "stopped" else "")


def give_up(reason: str) -> NoReturn:
    """End the whole command as a failure."""
    guarded(leave_note)("refusal", reason)
    stop_program()


def stop_program() -> NoReturn:
    """End the whole command here: no `finally`, atexit or signal handler runs, nor the rest of a script.

    The process stays alive until the other ranks have come this far, since they may still be reading
    what it sent. `runtime.child` then kills them all at once.
    """
    for callback in before_stop:
        guarded(callback)()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    try:
        mark("stopped")
        folder = os.environ.get(CONTROL_VARIABLE, "")
        with open(os.path.join(folder, "owner"), encoding="ascii") as file:
            owner = int(file.read())
        while os.path.isdir(folder):
            os.kill(owner, 0)  # raises once kernlint is gone
            time.sleep(0.2)
    finally:
        os._exit(0)
