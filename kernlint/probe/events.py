"""What a torch program does, as events that plug-ins subscribe to.

    compiled(graph)                 a CompiledFxGraph was compiled, or loaded from a cache
    graph_call(graph, inputs)       `inputs` is emptied by the call: keep no reference to its tensors
    graph_return(graph, outputs)    `outputs` is None if the call raised
    backward_start(), backward_end()
    optimizer_made(optimizer), optimizer_start(optimizer), optimizer_end(optimizer)
    capture_start(cuda_graph), capture_end(cuda_graph), replay(cuda_graph)
    op(op, args, kwargs, result)    an operator outside compiled graphs; on a real device, in a few steps
    launch(name, tensors)           a hand-written kernel outside compiled graphs, on fake tensors
    assumed(texts)                  all that is assumed about a program on fake tensors, at each new text

Only what the program itself does is an event. What the compiler runs while tracing is not, nor a
backward pass or optimizer step inside another, nor a CUDA graph inside a compiled graph.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .hooks import guarded, hide_from_dynamo, running_frames, when_imported, wrap


class _ThreadState(threading.local):
    graphs = 0


class _ProcessState:
    backward = 0  # not for each thread: a backward pass runs on the autograd engine's
    faking = False


_thread, _process = _ThreadState(), _ProcessState()
_listeners: dict[str, list[Callable[..., object]]] = defaultdict(list)


def subscribe(event: str, callback: Callable[..., object]) -> Callable[[], None]:
    """Returns the function that ends the subscription."""
    _install()
    listener = guarded(callback)
    _listeners[event] = [*_listeners[event], listener]

    def unsubscribe() -> None:
        _listeners[event] = [other for other in _listeners[event] if other is not listener]

    return unsubscribe


def in_backward() -> bool:
    return _process.backward > 0


def in_graph() -> bool:
    return _thread.graphs > 0


def faking() -> bool:
    """Whether the program runs on fake tensors."""
    return _process.faking


def start_faking() -> None:
    _install()
    _process.faking = True


def emit(event: str, *args: Any) -> None:
    for listener in _listeners[event]:
        listener(*args)


def tracing() -> bool:
    """Whether it is the compiler that runs code now, and not the program."""
    torch = sys.modules["torch"]
    proxy_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return proxy_mode is not None or torch._guards.TracingContext.try_get() is not None


@functools.cache
def _install() -> None:
    when_imported("torch._inductor.output_code", _watch_graphs)
    when_imported("torch.autograd", _watch_backward)
    when_imported("torch.optim.optimizer", _watch_optimizers)
    when_imported("torch.cuda.graphs", _watch_cuda_graphs)


def _watch_graphs(module: Any) -> None:
    def call(graph: Any, inputs: Any = ()) -> None:
        _thread.graphs += 1
        if not tracing():
            emit("graph_call", graph, inputs)

    def returned(outputs: Any, graph: Any, *_: Any) -> None:
        _thread.graphs -= 1
        if not tracing():
            emit("graph_return", graph, outputs)

    wrap(module.CompiledFxGraph, "__call__", call, returned)
    wrap(module.CompiledFxGraph, "post_compile", before=lambda graph, *_: emit("compiled", graph))


def _watch_backward(autograd: Any) -> None:
    def start(*_: Any) -> None:
        if not _process.backward and not tracing():
            emit("backward_start")
        _process.backward += 1

    def end(*_: Any) -> None:
        _process.backward -= 1
        if not _process.backward and not tracing():
            emit("backward_end")

    wrap(autograd, "_engine_run_backward", start, end)


def _watch_optimizers(module: Any) -> None:
    import torch

    @guarded
    def announce(event: str, optimizer: Any) -> None:
        if _steps_on_stack() < 2:  # a wrapper steps its inner optimizer, and a subclass its base
            emit(event, optimizer)

    # Dynamo traces through these hooks when the program compiles its optimizer. They must leave no mark.
    def before_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            announce("optimizer_start", optimizer)

    def after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            announce("optimizer_end", optimizer)

    hide_from_dynamo(before_step, callees_too=True)
    hide_from_dynamo(after_step, callees_too=True)
    module.register_optimizer_step_pre_hook(before_step)
    module.register_optimizer_step_post_hook(after_step)
    wrap(module.Optimizer, "_patch_step_function", lambda optimizer: emit("optimizer_made", optimizer))


def _steps_on_stack() -> int:
    """How often torch's wrapper around `Optimizer.step` is on the stack."""
    codes = (frame.f_code for frame in running_frames())
    return sum(code.co_name == "wrapper" and "profile_name" in code.co_varnames for code in codes)


def _watch_cuda_graphs(module: Any) -> None:
    def announce(event: str, cuda_graph: Any) -> None:
        if not _thread.graphs:
            emit(event, cuda_graph)

    wrap(module.CUDAGraph, "capture_begin", before=lambda graph, *_: announce("capture_start", graph))
    wrap(module.CUDAGraph, "capture_end", after=lambda _result, graph: announce("capture_end", graph))
    wrap(module.CUDAGraph, "replay", before=lambda graph: announce("replay", graph))
