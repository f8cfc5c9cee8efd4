"""Follows kernlint's messages between the program's steps, and replies to each.

A message may name a variant to compile, and variants to time. Messages and replies are numbered files in
the run's folder, so every rank does the same at the same step.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from .. import bootstrap, hooks
from ..capture.recorder import Recorder
from ..changes.rewrite import SITES
from ..redaction import redact_all
from ..steps import watcher as steps
from . import dropout, meters, precision
from .compiler import Compiler
from .ranks import Ballot
from .results import Results
from .timing import Steps, Timer
from .turns import Turns
from .variants import Variants

_QUIET_STEPS = 2  # with no compilation, before timing starts
_MOST_UNSETTLED_STEPS = 100
_MOST_UNSETTLED_STEPS_LATER = 12  # of a variant that was compiled into a running program
_POLL_SECONDS = 0.01


class Controller:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._message = settings, settings["message"]
        self._folder = Path(settings["folder"])
        self._turns = Turns(settings["gpu_lock"], self._folder / "waiting")
        self._variants = Variants(self._message["key"], self._message["change"], self._refuse)
        self._results = Results(self._after_a_call)
        self._compiler = Compiler(self._turns, self._compile)
        self._timer = Timer(self._variants, self._compiler, self._results, self._turns)
        self._recorder: Recorder | None = None
        self._reply: dict[str, Any] = {}
        self._step: steps.StepEnd | None = None
        self._schedule: Steps[None] | None = None
        self._steps_taken = self._replies = 0
        self._has_dropout = False

    def install(self) -> None:
        # Scripts choose cache folders in the shell, or in Python on either side of `import torch`.
        os.environ.update(self._settings["caches"])
        hooks.when_imported("torch._dynamo", lambda _: os.environ.update(self._settings["caches"]))
        self._variants.install()
        if self._settings["hosts_variants"]:
            self._variants.allow_others()
        self._compiler.install()
        torch.cuda._lazy_call(self._join_the_queue)
        watcher = steps.watch(self._on_step, self._settings["step"])
        if self._message["capture"]:
            self._recorder = Recorder(self._message["capture"], watcher, observe=False)
        atexit.register(self._on_exit)

    def _join_the_queue(self) -> None:
        """Two processes of one run could wait for each other for ever, so only one takes turns."""
        if bootstrap.ranks_on_this_machine() == 1:
            try:
                (self._folder / "on-gpu").touch(exist_ok=False)
            except FileExistsError:
                return
            self._turns.begin()

    def _compile(self, as_usual: Callable[[], Any], graph: Any, inputs: list[Any]) -> Any:
        if isinstance(graph, torch.fx.GraphModule) and dropout.has_dropout(graph):
            self._has_dropout = True
            if self._message.get("without_dropout"):
                dropout.turn_off(graph)
        # A widened graph's nodes keep examples of their old types, by which no rewrite may go.
        if self._message.get("unrewritten") or self._message.get("widen"):
            graph.meta[SITES] = []  # as if that had been done
        if self._message.get("widen"):
            compiled = precision.compile_widened(as_usual, graph, inputs)
        elif self._message.get("eager"):
            compiled = precision.compile_plainly(as_usual, graph, inputs)
        else:
            compiled = as_usual()
        return self._results.watch(compiled, inputs)

    def _after_a_call(self) -> None:
        """A run that is only a reference for the results needs no more than so many calls."""
        wanted = self._message.get("calls")
        if wanted is not None and (self._results.is_closed or len(self._results.calls) >= wanted):
            self._finish("done")

    def _on_step(self, step: steps.StepEnd) -> None:
        try:
            self._results.note_step()
            self._turns.update()
            is_new_unit = self._step is None or step.unit != self._step.unit
            self._step = step
            if self._schedule is None or (is_new_unit and not self._replies):  # training after an evaluation
                if self._schedule:
                    self._schedule.close()
                votes = self._folder / "votes" / step.unit.replace(os.sep, "-")[-100:]
                self._schedule = self._obey(Ballot(votes, bootstrap.ranks_on_this_machine()))
                self._steps_taken = 0
            self._steps_taken += 1
            next(self._schedule)
        except Exception as error:  # going on would run the program to its end, saving and all
            self._finish("fault", f"{type(error).__name__}: {error}")

    def _obey(self, ballot: Ballot) -> Steps[None]:
        yield from self._settle(ballot, _MOST_UNSETTLED_STEPS, self._settings["skip"])
        self._results.close()
        self._reply["skipped_steps"] = self._steps_taken
        self._tidy_up()
        while True:
            if self._message.get("keys"):
                assert self._step
                ends_late = not self._step.unit.startswith(("manual", "optimizer", "backward"))
                self._reply["readings"] = yield from self._timer.read(self._message, ends_late)
            self._send(self._reply.pop("outcome", "done"))
            self._message = self._next_message()
            if "change" in self._message:
                yield from self._take_in(ballot)

    def _take_in(self, ballot: Ballot) -> Steps[None]:
        """Compile one more variant."""
        if not self._timer.held:
            threading._register_atexit(self._end_here)  # type: ignore[attr-defined]  # before any of atexit's
        key, device = self._message["key"], meters.gpu_in_use()
        before = meters.allocated(device)
        self._variants.add(key, self._message["change"])
        self._variants.switch(key)
        if self._variants.key != key:
            return
        self._turns.update()
        watcher = steps.Watcher("manual")
        if self._message["capture"]:
            self._recorder = Recorder(self._message["capture"], watcher, observe=False)
        for _ in self._settle(ballot, _MOST_UNSETTLED_STEPS_LATER):
            yield
            watcher.end_step()
        self._tidy_up()
        watcher.close()
        self._timer.held[key] = max(0, meters.allocated(device) - before)

    def _settle(self, ballot: Ballot, patience: int, skip: int | None = None) -> Steps[None]:
        quiet, first = 0, self._steps_taken
        while quiet < _QUIET_STEPS if skip is None else self._steps_taken < skip:
            activity = self._compiler.activity
            yield
            if skip is not None:
                continue
            quiet = quiet + 1 if ballot.unanimous(self._compiler.activity == activity) else 0
            if not quiet and not ballot.missed and self._steps_taken - first > patience:
                detail = f"it still compiled after {patience} steps"
                self._reply.update(outcome="never settled", detail=detail)
                break
        self._reply |= self._variants.matches()

    def _tidy_up(self) -> None:
        self._turns.leave()
        self._stop_recording()
        gc.collect()  # after a cache hit, the first step's outputs linger in a reference cycle

    def _stop_recording(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._recorder = None

    def _next_message(self) -> dict[str, Any]:
        path = self._folder / f"message.{self._replies + 1}.json"
        self._turns.leave()
        while not path.exists():
            time.sleep(_POLL_SECONDS)
        message: dict[str, Any] = json.loads(path.read_bytes())
        return message

    def _refuse(self, error: Exception) -> None:
        if not self._replies:
            self._finish("refused", str(error))
        self._reply.update(outcome="refused", detail=str(error))

    def _end_here(self) -> None:
        """Nothing runs after the end of a program whose weights several variants have trained."""
        if not self._compiler.at_work and not hasattr(sys, "last_value"):  # that is, it has not crashed
            self._finish("ended")

    def _on_exit(self) -> None:
        if self._steps_taken:
            self._send("ended")

    def _finish(self, outcome: str, detail: str | None = None) -> NoReturn:
        try:
            self._reply["detail"] = detail
            self._send(outcome)
        finally:
            bootstrap.stop_program()

    def _send(self, outcome: str) -> None:
        self._stop_recording()
        device, is_first = meters.gpu_in_use(), not self._replies
        record = {
            "detail": self._timer.trouble,
            **self._reply,
            "outcome": outcome,
            "rank": bootstrap.rank() or 0,
            "ranks_here": bootstrap.ranks_on_this_machine(),
            "step": self._step and self._step.description,
            "steps_taken": self._steps_taken,
            "python": sys.executable,
            "torch_version": str(torch.__version__),
            "gpu_name": None if device is None else torch.cuda.get_device_name(device),
            "compile_seconds": self._compiler.seconds,
            "graphs_lowered": self._compiler.graphs,
            "has_dropout": self._has_dropout,
            "overridden": self._variants.overridden,
            "faults": hooks.faults,
            "calls": self._results.calls if is_first else [],
        }
        record |= redact_all({name: record[name] for name in ("detail", "faults")})
        self._reply, self._compiler.seconds, self._compiler.graphs = {}, 0.0, 0
        self._replies += 1
        draft = self._folder / f"draft.{os.getpid()}"
        draft.write_text(json.dumps(record), encoding="utf-8")
        draft.replace(self._folder / f"reply.{self._replies}.{os.getpid()}.json")
