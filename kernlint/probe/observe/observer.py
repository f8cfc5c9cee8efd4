"""Writes down whole steps: each operator, graph call and change of memory, in order."""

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
from .calls import call_size
from .growth import Growth
from .history import StepHistory, StepOutline
from .places import Position, eager_functions, here, stacks
from .settings import expandable_segments, matmul_precision
from .tensor_scan import tensor_scan

# On a real device, where watching slows eager code down. On fake tensors every step is watched.
_STEADY_STEPS = 2  # after the last compile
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
        self._steady = self._events_written = 0
        self._overflowed = False
        self._history, self._growth = StepHistory(note), Growth()
        self._named: set[str] = set()
        self._subscriptions = [
            events.subscribe("op", self._op),
            events.subscribe("launch", self._launch),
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
        if (log := self._log) is None:
            if last and last.unit != step.unit:  # what was watched was only a part of a step
                self.compiling()
            return
        whole = last is not None and (last.unit, last.index + 1) == (step.unit, step.index)
        if self._compiled or last is None:
            gc.collect()  # cycles that the compiler left hold tensors of this step
            self._count_tensors()
        if self._is_wanted():
            self._history.add(self._outline(log, step.unit, whole), lambda: self._in_full(log, True, whole))
        self._steady = self._steady + 1 if whole and not self._compiled else 0
        self._compiled, self._events_written = False, 0
        # Some steps are seen to end only when the next one calls its first graph.
        self._forward_places = dict(list(self._forward_places.items())[-1:])
        log.start_step()
        if events.faking():
            self._growth = self._growth if last and last.unit == step.unit else Growth()
            self._growth.add(log.at_start)
        else:
            self._sees_ops = True
            if not self._is_wanted():
                self._stop()
            self._listen()

    def flush(self, last: bool, ended: bool) -> None:
        """What follows the last step, or all of a program that showed none, is told as far as it came."""
        self._history.flush(last)
        if last and events.faking():
            self._note("growth", lines=self._growth.found(), goes_on=not ended)
        log, has_steps = self._log, bool(self._history.outlines)
        if log and (last or not has_steps) and len(log.events) > self._events_written:
            self._events_written = len(log.events)
            if not has_steps:
                self._count_tensors()
            if not has_steps or any(event[0] in ("op", "call") for event in list(log.events)):
                self._note("step", **self._in_full(log, ended=False, whole=False))

    def _is_wanted(self) -> bool:
        is_early = self._steady < _STEADY_STEPS and len(self._history.outlines) < _MOST_STEPS
        return not self._overflowed and (is_early or events.faking())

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

    def _place(self, changes_a_view: bool = False, no_grad: bool | None = None) -> Position:
        """A backward pass is billed to the forward code that it belongs to."""
        torch = sys.modules["torch"]
        if self._phase == "backward":
            node = torch._C._current_autograd_node()
            return self._forward_places.get(node and node._sequence_nr(), self._backward_place)
        place = here() if no_grad is None else here()._replace(no_grad=no_grad)
        following = torch._C._autograd._get_sequence_nr()
        self._forward_places.setdefault(following - 1, place)
        if changes_a_view and not place.no_grad:  # autograd is about to wrap its node in a `CopySlices`
            self._forward_places[following] = place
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
        if events.faking():
            operators.note_pinned(op, kwargs, result)
        if not read and not any(device_of(tensor) == log.device for tensor in tensors_in(result)):
            return
        place = self._place(op._schema.is_mutable and any(map(_is_trained_view, tensors_in(args))))
        log.blocks(result, place)
        if read and op.overloadpacket.__name__ == "detach" and self._phase == "forward":
            read[0].detached_at = place.line
        if operators.does_work(op, made_memory=len(log.seen) > before):
            writes = operators.written(op, args, kwargs, result)
            ids = [[block.id for block in blocks] for blocks in (read, log.blocks(writes))]
            log.events.append(("op", operators.describe(op, args, kwargs, writes, log.device), place, *ids))
        if len(log.events) > _MOST_EVENTS:
            self.flush(last=True, ended=False)
            self._overflowed = True
            self._stop()

    def _launch(self, name: str, tensors: list[Any]) -> None:
        if log := self._log:
            read = [block.id for block in log.blocks(tensors)]
            log.events.append(("op", operators.describe_launch(name, tensors), self._place(), read, []))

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
        # Autograd calls a forward graph with gradients off.
        place = self._place(no_grad=bool(graph.fx_kwargs.get("is_inference")))
        thread.call = blocks, place, log, log.events, len(log.events), call_size(inputs)

    def _graph_return(self, graph: Any, outputs: Any) -> None:
        thread = self._thread
        thread.graphs = max(thread.graphs - 1, 0)
        if thread.graphs:
            return
        call, thread.call = thread.call, None
        if call and outputs is not None and call[2] is self._log:
            inputs, place, log, history, position, size = call
            made = [next(iter(log.blocks(value, place)), None) for value in outputs]
            ids = [[block and block.id for block in blocks] for blocks in (inputs, made)]
            dropped = [block.id for block in inputs if block and not block.bytes]
            event = ("call", graph.cache_key, place, origins.compile_id(graph), *ids, dropped, size)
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

    def _outline(self, log: AllocationLog, unit: str, whole: bool) -> StepOutline:
        work, size = [], 0
        for kind, *fields in list(log.events):
            if kind == "size":
                size += fields[1]
            elif kind == "op":
                work.append((fields[0][0], fields[1]))
            elif kind == "call":
                work.append((fields[0], fields[1]))
                size += fields[-1] or 0
        alike = self._history.kind_of((*work, whole, self._sees_ops))
        return StepOutline(alike, size, log.top, log.held, unit, whole, not self._compiled, self._sees_ops)

    def _in_full(self, log: AllocationLog, ended: bool, whole: bool) -> dict[str, Any]:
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
        callers = {place.callers for place in places}
        return dict(
            device=log.device,
            gpu=sys.modules["torch"].cuda.get_device_name() if log.device == "cuda" else None,
            ended=ended,
            whole=whole,
            steady=not self._compiled,
            sees_ops=self._sees_ops,
            places=list(places),
            stacks={number: stack for stack, number in list(stacks.items()) if number in callers},
            matmul_precision=matmul_precision(),
            expandable_segments=expandable_segments(),
            ops=list(ops),
            blocks=blocks,
            events=history,
            **_allocator(log.device),
        )


def _is_trained_view(tensor: Any) -> bool:
    return bool(tensor.requires_grad and tensor._is_view())


def _allocator(device: str) -> dict[str, int]:
    cuda = sys.modules["torch"].cuda
    if device != "cuda" or events.faking():
        return {}
    return {"allocated": cuda.memory_allocated(), "allocator_peak": cuda.max_memory_allocated()}
