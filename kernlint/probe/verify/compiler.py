"""Putting a variant's options in force, and knowing when the compiler is at work."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import events
from ..hooks import when_imported
from .turns import Turns

_CONFIG_PATCHES = 3  # its position among the parameters of `compile_fx`


class Compiler:
    def __init__(
        self,
        options: dict[str, Any],
        turns: Turns,
        on_compiled: Callable[[Any], Any],
        on_refused: Callable[[str], object],
    ) -> None:
        self._options, self._turns = options, turns
        self._on_compiled, self._on_refused = on_compiled, on_refused
        self._depth = 0
        self._in_compile_fx = False
        self._dynamo_spans: list[contextlib.ExitStack] = []
        self.activity = 0  # grows with every compilation, autotuning and CUDA-graph recording
        self.seconds = 0.0
        self.graphs_lowered = 0
        self.overridden: list[str] = []  # where an option was not in force

    def install(self) -> None:
        when_imported("torch._inductor.compile_fx", self._wrap_compile_fx)
        when_imported("torch._inductor.graph", self._watch_lowering)
        when_imported("torch._dynamo.callback", self._watch_dynamo)
        when_imported("torch._inductor.runtime.benchmarking", self._watch_benchmarks)
        when_imported("torch._inductor.runtime.triton_heuristics", self._watch_autotuning)
        events.subscribe("compiled", self._count)

    def _count(self, _graph: object) -> None:
        self.activity += 1

    @contextlib.contextmanager
    def _working(self, turn: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        began = time.monotonic() - self._turns.seconds_waited
        self.activity += 1
        self._depth += 1
        try:
            with turn:
                yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.seconds += time.monotonic() - self._turns.seconds_waited - began

    def _wrap_compile_fx(self, module: Any) -> None:
        """`config_patches` is where `options=` and `mode=` arrive. torch carries it to the lazy backward."""
        original = module.compile_fx

        @functools.wraps(original)
        def compile_fx(*args: Any, **kwargs: Any) -> Any:
            if self._in_compile_fx:  # it calls itself once it has applied the patches
                return original(*args, **kwargs)
            if options := self._checked_options():
                positional = list(args)
                if len(positional) > _CONFIG_PATCHES:
                    positional[_CONFIG_PATCHES] = {**(positional[_CONFIG_PATCHES] or {}), **options}
                else:
                    kwargs["config_patches"] = {**(kwargs.get("config_patches") or {}), **options}
                args = tuple(positional)
            self._in_compile_fx = True
            try:
                with self._working(self._turns.away()):
                    return self._on_compiled(original(*args, **kwargs))
            finally:
                self._in_compile_fx = False

        module.compile_fx = compile_fx

    def _checked_options(self) -> dict[str, Any]:
        """Held to the same checks as `torch.compile(options=...)`, which is what `fix` will write."""
        from torch._inductor import config

        known = config.get_config_copy() if self._options else {}
        for name, value in self._options.items():
            if name not in known:
                self._on_refused(f"torch {torch.__version__} has no Inductor option {name}")
            try:
                torch._TorchCompileInductorWrapper(None, {name: value}, None)
            except RuntimeError as error:
                self._on_refused(f"torch refuses it: {error}")
        return self._options

    def _watch_lowering(self, module: Any) -> None:
        original = module.GraphLowering.run

        @functools.wraps(original)
        def run(graph: Any, *args: Any, **kwargs: Any) -> Any:
            self.graphs_lowered += 1
            for name, wanted in self._options.items():
                found = functools.reduce(getattr, name.split("."), module.config)
                note = f"a {'backward' if graph.is_backward else 'forward'} graph had {name}={found!r}"
                if found != wanted and note not in self.overridden:
                    self.overridden.append(note)
            return original(graph, *args, **kwargs)

        module.GraphLowering.run = run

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
                span.enter_context(self._working(self._turns.away()))
            start(this, *args)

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

    def _run_alone(self, owner: type, method: str) -> None:
        """Inductor's choices by timing are kept in the cache, so a disturbed one would last."""
        original = getattr(owner, method)

        @functools.wraps(original)
        def alone(*args: Any, **kwargs: Any) -> Any:
            with self._working(self._turns.alone()):
                return original(*args, **kwargs)

        setattr(owner, method, alone)
