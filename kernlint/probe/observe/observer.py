"""Writes down a few whole steps: each operator, graph call and change of memory, in order."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import events
from ..capture import origins
from ..hooks import guarded
from ..steps.watcher import StepEnd
from . import operators
from .allocations import AllocationLog, TrackedBlock, device_of, is_trained, tensors_in
from .places import Position, eager_functions, here
from .tensor_scan import tensor_scan

_STEADY_STEPS = 2  # watched after the last compile. Watching slows eager code down
_FIRST_STEPS = 4  # written even if something compiles in them
_MOST_STEPS = 48
_MOST_EVENTS = 300_000


class _Thread(threading.local):
    graphs = 0
    call: Any = None


class Observer:
    def __init__(self, note: Callable[..., None]) -> None:
        self._note = note
        self._log: AllocationLog | None = None
        self._listener = operators.Listener(guarded(self._real_op), self._stop_listening)
        self._thread = _Thread()
        self._phase = "forward"
        self._forward_places: dict[int, Position] = {}  # by autograd's number for the node
        self._backward_place = Position()
        self._last_step: Any = None
        self._compiled = False  # in this step
        self._sees_ops = False  # in all of this step
        self._steady = self._watched = self._events_written = 0
        self._named: set[str] = set()
        self._subscriptions = [
            events.subscribe("op", self._op),
            events.subscribe("graph_call", self._graph_call),
            events.subscribe("graph_return", self._graph_return),
            events.subscribe("backward_start", lambda: self._enter("backward")),
            events.subscribe("backward_end", lambda: self._enter("forward")),
            events.subscribe("optimizer_made", tensor_scan.optimizers.add),
            events.subscribe("optimizer_start", lambda _: self._enter("optimizer")),
            events.subscribe("optimizer_end", self._optimizer_end),
        ]
        if events.faking():
            self._open("cuda")

    def close(self) -> None:
        self._stop()
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def compiling(self) -> None:
        self._compiled, self._steady = True, 0
        self._sees_ops = events.faking()  # the compiler must not meet the listener in a backward pass

    def begin_steps(self) -> None:
        """What came before built the program."""
        if self._log:
            self._log.start_step()

    def on_step(self, step: Any) -> None:
        last, self._last_step = self._last_step, step
        if self._log is None:
            return
        whole = last is not None and (last.unit, last.index + 1) == (step.unit, step.index)
        if self._compiled or last is None:
            gc.collect()  # cycles that the compiler left hold tensors of this step
            self._count_tensors()
        if self._is_wanted():
            if self._watched < _FIRST_STEPS or not self._compiled:
                self._write(self._log, ended=True, whole=whole)
            self._watched += 1
        self._steady = self._steady + 1 if whole and not self._compiled else 0
        self._compiled, self._events_written = False, 0
        # Some steps are seen to end only when the next one calls its first graph.
        self._forward_places = dict(list(self._forward_places.items())[-1:])
        self._log.start_step()
        if not events.faking():
            self._sees_ops = True
            if not self._is_wanted():
                self._stop()
            self._listen()

    def flush(self) -> None:
        """A program that showed no step is told as far as it has come."""
        if self._log and not self._watched and len(self._log.events) > self._events_written:
            self._count_tensors()
            self._events_written = len(self._log.events)
            self._write(self._log, ended=False, whole=False)

    def _is_wanted(self) -> bool:
        return self._steady < _STEADY_STEPS and self._watched < _MOST_STEPS

    def _open(self, device: str) -> None:
        self._log = AllocationLog(device)
        self._sees_ops = events.faking()

    def _stop(self) -> None:
        if self._log:
            self._log.close()
        self._log = None
        self._listen()

    def _listen(self) -> None:
        on = self._log is not None and self._sees_ops and not self._thread.graphs
        self._listener.switch(on and not events.faking())

    def _stop_listening(self) -> None:
        """Until the next step."""
        self._sees_ops = False
        self._listen()

    def _count_tensors(self) -> None:
        tensors = tensor_scan.take()
        if self._log:
            self._log.blocks([tensor for tensor in tensors if not hasattr(tensor, "__tensor_flatten__")])
            self._log.label()

    def _enter(self, phase: str) -> None:
        self._phase = phase
        if self._log:
            self._backward_place = here()
            self._log.label()
            self._log.events.append(("phase", phase))

    def _optimizer_end(self, _optimizer: Any) -> None:
        self._enter("forward")
        last = self._last_step or StepEnd(0, "eager", "")
        # Steps are counted only once a graph has run, and this program may have none.
        if eager_functions and not self._named and last.unit == "eager":
            self.on_step(last._replace(index=last.index + 1))

    def _place(self) -> Position:
        """A backward pass is billed to the forward code that it belongs to."""
        torch = sys.modules["torch"]
        if self._phase == "backward":
            node = torch._C._current_autograd_node()
            return self._forward_places.get(node and node._sequence_nr(), self._backward_place)
        place = here()
        self._forward_places.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _real_op(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not events.tracing():
            events.emit("op", op, args, kwargs, result)

    def _op(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        log = self._log
        if log is None or not hasattr(op, "_schema") or op.namespace == "prim":
            return
        if log.fake_mode is None and events.faking():
            log.fake_mode = getattr(next(tensors_in(result), None), "fake_mode", None)
        read, before = log.blocks([args, list(kwargs.values())]), len(log.seen)
        if not read and not any(device_of(tensor) == log.device for tensor in tensors_in(result)):
            return
        place = self._place()
        log.blocks(result, place)
        if operators.does_work(op, made_memory=len(log.seen) > before):
            changed = log.blocks(operators.written(op, args, kwargs, result))
            ids = [[block.id for block in blocks] for blocks in (read, changed)]
            log.events.append(("op", operators.describe(op, args, kwargs, result), place, *ids))
        if len(log.events) > _MOST_EVENTS:
            self.flush()
            self._watched = _MOST_STEPS
            self._stop()

    def _graph_call(self, graph: Any, inputs: Any) -> None:
        thread = self._thread
        thread.graphs += 1
        if thread.graphs > 1:
            return
        self._listen()
        if self._log is None and self._is_wanted():
            self._open(next((kind for kind in graph.device_types if kind != "cpu"), "cpu"))
            self._count_tensors()
        if (log := self._log) is None:
            return
        for tensor in tensors_in(inputs):
            if log.fake_mode is None and events.faking():
                log.fake_mode = getattr(tensor, "fake_mode", None)
            if is_trained(tensor):
                log.note_leaf(tensor)
        blocks = [next(iter(log.blocks(value)), None) for value in inputs]
        if graph.cache_key not in self._named:
            self._name_inputs(graph, blocks, log)
        thread.call = blocks, self._place(), log, log.events, len(log.events)

    def _graph_return(self, graph: Any, outputs: Any) -> None:
        thread = self._thread
        thread.graphs = max(thread.graphs - 1, 0)
        if thread.graphs:
            return
        call, thread.call = thread.call, None
        if call and outputs is not None and call[2] is self._log:
            inputs, place, log, history, position = call
            made = [next(iter(log.blocks(value, place)), None) for value in outputs]
            ids = [[block and block.id for block in blocks] for blocks in (inputs, made)]
            dropped = [block.id for block in inputs if block and not block.bytes]
            event = ("call", graph.cache_key, place, origins.compile_id(graph), *ids, dropped)
            log.events.insert(position if history is log.events else 0, event)
        self._listen()

    def _name_inputs(self, graph: Any, blocks: list[TrackedBlock | None], log: AllocationLog) -> None:
        self._named.add(graph.cache_key)
        log.label()
        for block, variable in zip(blocks, origins.variables(graph, len(blocks)), strict=True):
            if block and not block.name:
                block.name = variable
        names = [block and (block.name, block.place.module, block.role == "weights") for block in blocks]
        self._note("inputs", graph.cache_key, names=[name if name and name[0] else None for name in names])

    def _write(self, log: AllocationLog, ended: bool, whole: bool) -> None:
        log.label()
        places: dict[Position, int] = {}
        ops: dict[Any, int] = {}
        history = []
        for kind, *fields in list(log.events):
            if kind in ("op", "call"):
                fields[1] = places.setdefault(fields[1], len(places))
            if kind == "op":
                fields[0] = ops.setdefault(fields[0], len(ops))
            history.append((kind, *fields))
        blocks = [
            (b.id, log.at_start.get(b, 0), places.setdefault(b.place, len(places)), b.role, b.name)
            for b in list(log.seen.values())
        ]
        self._note(
            "step",
            device=log.device,
            gpu=sys.modules["torch"].cuda.get_device_name() if log.device == "cuda" else None,
            ended=ended,
            whole=whole,
            steady=not self._compiled,
            sees_ops=self._sees_ops,
            places=list(places),
            ops=list(ops),
            blocks=blocks,
            events=history,
            **_allocator(log.device),
        )


def _allocator(device: str) -> dict[str, int]:
    cuda = sys.modules["torch"].cuda
    if device != "cuda" or events.faking():
        return {}
    return {"allocated": cuda.memory_allocated(), "allocator_peak": cuda.max_memory_allocated()}
