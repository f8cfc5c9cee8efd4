"""Knowing when the compiler is at work, and for how long."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from .. import events
from ..hooks import when_imported
from .turns import Turns

# Given what `compile_fx` would do, a graph and its example inputs, the function that the program is to call.
Compile = Callable[[Callable[[], Any], Any, list[Any]], Any]


class Compiler:
    def __init__(self, turns: Turns, around: Compile) -> None:
        self._turns, self._around = turns, around
        self._depth = 0
        self._in_compile_fx = False
        self._outermost: Callable[..., Any] | None = None
        self._dynamo_spans: list[contextlib.ExitStack] = []
        self.activity = 0  # grows with every compilation, autotuning and CUDA-graph recording
        self.seconds = 0.0
        self.graphs = 0  # given to Inductor, whether it then found them in its cache or not

    @property
    def at_work(self) -> bool:
        return self._depth > 0

    def install(self) -> None:
        when_imported("torch._inductor.compile_fx", self._wrap_compile_fx)
        when_imported("torch._dynamo.callback", self._watch_dynamo)
        when_imported("torch._inductor.runtime.benchmarking", self._watch_benchmarks)
        when_imported("torch._inductor.runtime.triton_heuristics", self._watch_autotuning)
        events.subscribe("compiled", self._count)

    def _count(self, _graph: object) -> None:
        self.activity += 1

    @contextlib.contextmanager
    def _working(self, turn: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
        began = time.monotonic() - self._turns.seconds_waited
        self.activity += 1
        self._depth += 1
        try:
            with turn():
                yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.seconds += time.monotonic() - self._turns.seconds_waited - began

    def _wrap_compile_fx(self, module: Any) -> None:
        original = module.compile_fx

        @functools.wraps(original)
        def compile_fx(model_: Any, example_inputs_: list[Any], *args: Any, **kwargs: Any) -> Any:
            as_usual = functools.partial(original, model_, example_inputs_, *args, **kwargs)
            if self._in_compile_fx:  # it calls itself once it has applied its options
                return as_usual()
            self.graphs += 1
            self._in_compile_fx = True
            try:
                with self._working(self._turns.away):
                    return self._around(as_usual, model_, example_inputs_)
            finally:
                self._in_compile_fx = False

        module.compile_fx = self._outermost = compile_fx

    def _stay_outermost(self) -> None:
        """A rewrite wraps it too. Inside that, the graph and its outputs would not be the program's own."""
        module = sys.modules.get("torch._inductor.compile_fx")
        if module and self._outermost and module.compile_fx is not self._outermost:
            self._wrap_compile_fx(module)

    def _watch_dynamo(self, module: Any) -> None:
        """The handler itself is wrapped, since `torch.compiler.reset` drops registered callbacks."""
        handler = module.CompilationCallbackHandler
        start, end = handler.run_start_callbacks, handler.run_end_callbacks

        def run_start_callbacks(this: Any, *args: Any) -> None:
            span = contextlib.ExitStack()
            self._dynamo_spans.append(span)
            if args and args[0].callback_trigger.name == "CUDAGRAPH_RECORDING":
                self.activity += 1
            else:
                span.enter_context(self._working(self._turns.away))
            start(this, *args)
            self._stay_outermost()

        def run_end_callbacks(this: Any, *args: Any) -> None:
            end(this, *args)
            if self._dynamo_spans:
                self._dynamo_spans.pop().close()

        handler.run_start_callbacks, handler.run_end_callbacks = run_start_callbacks, run_end_callbacks

    def _watch_benchmarks(self, module: Any) -> None:
        for owner in list(vars(module).values()):
            if isinstance(owner, type) and "benchmark_gpu" in vars(owner):
                self._run_alone(owner, "benchmark_gpu")

    def _watch_autotuning(self, module: Any) -> None:
        self._run_alone(module.CachingAutotuner, "benchmark_all_configs")
        original = module.CachingAutotuner._precompile_config

        @functools.wraps(original)
        def precompile(*args: Any, **kwargs: Any) -> Any:
            """A search over configs compiles each between two timings, when others can use the GPU."""
            with self._working(self._turns.away) if not self.at_work else contextlib.nullcontext():
                return original(*args, **kwargs)

        module.CachingAutotuner._precompile_config = precompile

    def _run_alone(self, owner: type, method: str) -> None:
        """Inductor's choices by timing are kept in the cache, so a disturbed one would last."""
        setattr(owner, method, self._working(self._turns.alone)(getattr(owner, method)))
