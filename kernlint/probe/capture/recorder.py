"""Keeps every compiled graph, and what is known about it, in a capture folder.

Each process appends to a journal of its own, a JSON object a line, as soon as it knows something.
`inputs.capture_folder` reads them.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

from .. import bootstrap, events, hooks
from ..observe import dynamo
from ..observe.calls import Calls
from ..observe.observer import Observer
from ..observe.settings import group_sizes, matmul_precision
from ..observe.usage import Usage
from ..redaction import redact_all, redact_comments
from ..steps import watcher as steps
from . import assumptions, lines, origins, rewrites

_EVERY_STEP_UNTIL = 4  # then at each power of two, so that a long run writes little
_WITHOUT_TEXT = ("events", "ops")  # and long


class Recorder:
    def __init__(self, folder: str, watcher: steps.Watcher | None = None, observe: bool = True) -> None:
        """Without `observe` it keeps no step's operators and memory, and so slows no step down."""
        self.changes = 0  # compiles, and CUDA graphs for new sizes: a program has settled when it stays
        self.watcher = watcher
        self._folder = folder
        self._unit: str | None = None
        self._start_journal()
        origins.install()
        rewrites.install()
        dynamo.install()
        dynamo.listeners.append(self)
        self._subscriptions = [
            events.subscribe("compiled", self._compiled),
            events.subscribe("graph_return", self._returned),
            events.subscribe("assumed", lambda texts: self.note("assumptions", assumptions=texts)),
        ]
        self._calls = Calls(self.note, self._changed)
        self._usage = Usage(self._note_here)
        self._observer = Observer(self._note_here) if observe else None

    def _start_journal(self) -> None:
        self._pid = os.getpid()
        self._journal = os.path.join(self._folder, "processes", f"{time.time_ns()}-{self._pid}.jsonl")
        self._kernels: dict[str, dict[str, Any]] = {}  # each graph's autotuners
        self._ran: set[str] = set()
        self._written: dict[tuple[str, str | None], Any] = {}
        self._due = 0

    def close(self) -> None:
        self.flush()
        for unsubscribe in self._subscriptions:
            unsubscribe()
        dynamo.listeners[:] = [listener for listener in dynamo.listeners if listener is not self]
        self._calls.close()
        self._usage.close()
        if self._observer:
            self._observer.close()

    def begin_steps(self) -> None:
        """What came before built the program, and is no part of a step."""
        if self._observer:
            hooks.guarded(self._observer.begin_steps)()

    def on_step(self, step: steps.StepEnd) -> None:
        if step.unit != self._unit:
            self._unit = step.unit
            self._calls.end_warm_up()
        if self._observer:
            hooks.guarded(self._observer.on_step)(step)
        if step.index <= _EVERY_STEP_UNTIL or step.index >= self._due:
            self._due = 2 * step.index
            self.flush(last=False)

    def flush(self, last: bool = True, ended: bool = False) -> None:
        """`last` if no other may follow, and `ended` if the program has come to its own end."""
        if self._pid != os.getpid():
            return
        for key in list(self._ran):
            self._note_chosen(key)
        if self.changes and self.watcher and (step := self.watcher.last_step()):
            calls = self.watcher.calls_per_step()
            self.note("steps", count=step.index, unit=step.unit, description=step.description, calls=calls)
        self._calls.flush()
        if self._observer and self.changes:
            hooks.guarded(self._observer.flush)(last, ended)
        if hooks.faults:
            self.note("faults", faults=list(hooks.faults))

    def compiling(self) -> None:
        self._changed()
        if self._observer:
            self._observer.compiling()

    def compiler_event(self, **fields: Any) -> None:
        self._note_here("incident", **fields)

    def timed(self, key: str, seconds: float) -> None:
        self._note_here("timing", key, seconds=round(seconds, 3))

    def _changed(self) -> None:
        self.changes += 1

    def _note_here(self, kind: str, key: str | None = None, /, **fields: Any) -> None:
        if self._pid != os.getpid():  # a fork
            self._start_journal()
        self.note(kind, key, **fields)

    def _compiled(self, graph: Any, called_only: bool = False) -> None:
        if self._pid != os.getpid():  # a fork
            self._start_journal()
        key = graph.cache_key
        graph._kernlint_compile_id = origins.compile_id()
        self._changed()
        known = key in self._kernels
        self._kernels[key] = _autotuners(graph)
        if known:
            return
        self._due = 0
        _write_once(os.path.join(self._folder, "graphs", f"{key}.py"), redact_comments(graph.source_code))
        record: dict[str, Any] = {"rank": bootstrap.rank(), "compile_id": origins.compile_id()}
        if events.faking():
            record.update(without_gpu=True, assumptions=assumptions.of_this_compile())
        for part in (_versions, _user_lines, *(() if called_only else (_compile_facts, _rewrites))):
            record.update(hooks.guarded(part)(graph) or {})
        if settings := record.pop("settings", None):
            self.note("settings", settings=settings)  # they hold until the next such record
        self.note("graph", key, has_settings=bool(settings), **record)

    def _returned(self, graph: Any, outputs: Any) -> None:
        key = graph.cache_key
        if key not in self._ran and outputs is not None:
            if key not in self._kernels or self._pid != os.getpid():
                self._compiled(graph, called_only=True)  # it was compiled before the capture began
            self._ran.add(key)
            self._note_chosen(key)

    def _note_chosen(self, key: str) -> None:
        # Tuning drops the launchers that lose. Looking here costs a kernel's launch nothing.
        settled = {name: k.launchers[0] for name, k in self._kernels[key].items() if len(k.launchers) == 1}
        if settled:
            self.note("chosen", key, chosen={name: _launch(found) for name, found in settled.items()})

    def note(self, kind: str, key: str | None = None, /, **fields: Any) -> None:
        if self._written.get((kind, key)) != fields:
            self._written[kind, key] = fields
            texts = redact_all({name: value for name, value in fields.items() if name not in _WITHOUT_TEXT})
            record = {"record": kind, **({"graph": key} if key else {}), **fields, **texts}
            with open(self._journal, "a", encoding="utf-8") as journal:
                journal.write(json.dumps(record) + "\n")


def _write_once(path: str, text: str) -> None:
    if not os.path.exists(path):  # another rank may have written it
        draft = f"{path}.{os.getpid()}.part"
        with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
        os.replace(draft, path)


def _versions(graph: Any) -> dict[str, Any]:
    torch, triton = sys.modules["torch"], sys.modules.get("triton")
    on_gpu = "cuda" in graph.device_types and torch.cuda.is_initialized()
    return {
        "torch": str(torch.__version__),
        "triton": getattr(triton, "__version__", None),
        "gpu": torch.cuda.get_device_name(min(graph.device_idxs, default=None)) if on_gpu else None,
    }


def _compile_facts(graph: Any) -> dict[str, Any]:
    return {
        "site": origins.compile_site(graph),
        "module": origins.compile_of(graph).module,
        "static_shapes": origins.compile_of(graph).static_shapes,
        "matmul_precision": matmul_precision(),
        "group_sizes": group_sizes(),
        "settings": _inductor_settings(),
    }


def _rewrites(graph: Any) -> dict[str, Any]:
    if not (names := rewrites.in_force()):
        return {}
    is_backward, caller = graph.fx_kwargs.get("is_backward"), origins.compile_of(graph).traced.caller
    return {"rewrites": names, "rewrite_sites": [] if is_backward else rewrites.sites(caller)}


def _user_lines(graph: Any) -> dict[str, Any]:
    return lines.origins(graph, origins.compile_of(graph).traced)


def _inductor_settings() -> dict[str, Any]:
    """Those that are plain values. Passes and other objects have no meaning outside the process."""
    config = sys.modules["torch._inductor.config"]
    # An alias is read from the module that it points at, and warns where it is deprecated.
    own = (name for name, entry in config._config.items() if not _is_indirect(entry))
    values = {name: getattr(config, name, config) for name in own if not name.startswith("test_configs.")}
    values["activation_memory_budget"] = sys.modules["torch._functorch.config"].activation_memory_budget
    return {name: value for name, value in values.items() if isinstance(value, (int, float, str, type(None)))}


def _is_indirect(entry: Any) -> bool:
    return bool(getattr(entry, "alias", None) or getattr(entry, "deprecated", False))


def _autotuners(graph: Any) -> dict[str, Any]:
    namespace = getattr(graph.current_callable, "__globals__", {})
    if "async_compile" not in namespace and "AsyncCompile" not in namespace:  # the callable is wrapped
        modules = reversed(sys.modules["torch._inductor.codecache"].PyCodeCache.modules)
        namespace = next((vars(m) for m in modules if getattr(m, "key", None) == graph.cache_key), {})
    return {name: value for name, value in namespace.items() if "launchers" in getattr(value, "__dict__", ())}


def _launch(launcher: Any) -> dict[str, Any]:
    config = launcher.config
    return {
        "blocks": {name: value for name, value in config.kwargs.items() if isinstance(value, int)},
        "num_warps": config.num_warps,
        "num_stages": config.num_stages,
        "registers": getattr(launcher, "n_regs", None),
        "spill_words": getattr(launcher, "n_spills", None),
        "shared_bytes": getattr(launcher, "shared", None),
    }
