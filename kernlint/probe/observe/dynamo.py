"""Each time that Dynamo compiles a function: where it broke off, why it gave up, and how long it took."""

from __future__ import annotations

import functools
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from .. import events
from ..capture.stacks import Line, Stack, calling_line, line_at, most_telling, owner
from ..hooks import guarded, hide_from_dynamo, when_imported, wrap
from . import places

_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)*_at_(\d+)$")
_SKIPS_AN_OPTIMIZER = re.compile(r"marked as skipped\n.*/torch/optim/")
_NOT_TRACED = "Module.compile() traces none of torch's own modules in this release"
_ON_PURPOSE = re.compile(r"graph_break\(\)|disable\(\)|disable`")
listeners: list[Any] = []  # each has `compiling()`, `compiler_event(key, **fields)` and `timed(key, seconds)`


@dataclass
class _Attempt:
    code: CodeType
    compile_id: str
    broke: tuple[str, Stack, bool] | None = None  # why, where, and whether the rest runs eagerly
    hit_the_limit: bool = False
    graphs: dict[str, float] = field(default_factory=dict)  # by key, the seconds that Inductor took


_attempts: list[_Attempt] = []
_breaks: dict[tuple[str, int], dict[str, Any]] = {}  # by the line at which the traced function resumes


@functools.cache
def install() -> None:
    when_imported("torch", _watch_modules)
    when_imported("torch._dynamo.convert_frame", _watch_frames)
    when_imported("torch._dynamo.symbolic_convert", _watch_breaks)
    when_imported("torch._inductor.compile_fx", _watch_inductor)
    events.subscribe(
        "compiled", lambda graph: _attempts and _attempts[-1].graphs.setdefault(graph.cache_key, 0)
    )


def tell(what: str, *args: Any, **fields: Any) -> None:
    for listener in list(listeners):
        guarded(getattr(listener, what))(*args, **fields)


def overhear(logger: Any, callback: Callable[..., object]) -> None:
    """Pass on each warning of one of torch's loggers, even one that the program has silenced."""
    warn, heard = logger.warning, guarded(callback)

    def warning(*args: Any, stacklevel: int = 1, **kwargs: Any) -> None:
        heard(*args)
        warn(*args, stacklevel=stacklevel + 1, **kwargs)

    hide_from_dynamo(warning, callees_too=True)
    logger.warning = warning


def _watch_frames(module: Any) -> None:
    compile_frame = module._compile

    @functools.wraps(compile_frame)
    def watched(code: CodeType, *args: Any, **kwargs: Any) -> Any:
        tell("compiling")
        _attempts.append(_Attempt(code, str(kwargs.get("compile_id"))))
        began = time.perf_counter()
        try:
            return compile_frame(code, *args, **kwargs)
        except Exception as error:
            _gave_up(_attempts[-1], error)
            raise
        finally:
            _finished(_attempts.pop(), time.perf_counter() - began)

    hide_from_dynamo(watched, callees_too=False)
    module._compile = watched
    overhear(module.log, _warned)


def _watch_modules(torch: Any) -> None:
    """In older releases, `compile()` on a module that is all torch's own, such as a `Sequential`, is lost."""

    def compiled(_result: None, module: Any, *_: Any) -> None:
        dynamo = sys.modules["torch._dynamo"]
        if hasattr(dynamo.OptimizedModule, "_should_wrap_module_call_impl") or dynamo.config.wrap_top_frame:
            return
        codes = (getattr(part.forward, "__code__", None) for part in module.modules())
        if all(code and dynamo.trace_rules.check(code) for code in codes):
            tell("compiling")
            name = type(module).__name__
            tell("compiler_event", kind="eager-frame", reason=_NOT_TRACED, line=calling_line(), function=name)

    wrap(torch.nn.Module, "compile", after=compiled)


def _watch_breaks(module: Any) -> None:
    log_break = module.InstructionTranslatorBase.log_graph_break

    @guarded
    def note(_translator: Any, _options: Any, reason: str, exc: Any) -> None:
        if _attempts:
            _attempts[-1].broke = str(exc), _stack(exc), "cannot resume from" in reason

    @functools.wraps(log_break)
    def watched(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return log_break(*args, **kwargs)

    module.InstructionTranslatorBase.log_graph_break = watched


def _watch_inductor(module: Any) -> None:
    compile_graph = module._compile_fx_inner

    @functools.wraps(compile_graph)
    def watched(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        graph = compile_graph(*args, **kwargs)
        key, seconds = getattr(graph, "cache_key", None), time.perf_counter() - began
        if key and _attempts:
            _attempts[-1].graphs[key] = seconds
        elif key:  # a backward graph, which is compiled when it is first called
            tell("compiling")
            tell("timed", key, seconds)
        return graph

    module._compile_fx_inner = watched


def _stack(error: Any) -> Stack:
    frames = getattr(error, "real_stack", None) or ()
    return tuple(line_at(frame.filename, frame.lineno or 0) for frame in frames)


def _warned(message: str, *values: Any) -> None:
    """Dynamo says which limit it was, and which guard failed last, nowhere else."""
    if _attempts and "hit config." in str(message):
        attempt = _attempts[-1]
        own = line_at(attempt.code.co_filename, attempt.code.co_firstlineno)
        line = own if owner(own.path) == "user" else calling_line() or own
        attempt.hit_the_limit = True
        _report(attempt, "recompile-limit", message % values, line, count=values[1])


@guarded
def _gave_up(attempt: _Attempt, error: Exception) -> None:
    dynamo = sys.modules["torch._dynamo"]
    goes_on = isinstance(error, dynamo.exc.Unsupported) or dynamo.config.suppress_errors
    attempt.broke = (str(error), _stack(error), True) if goes_on and not attempt.hit_the_limit else None


@guarded
def _finished(attempt: _Attempt, seconds: float) -> None:
    for position, (key, own) in enumerate(attempt.graphs.items()):
        tell("timed", key, own if position else seconds - sum(attempt.graphs.values()) + own)
    resumed = _RESUMED.match(attempt.code.co_name)
    if resumed and (earlier := _breaks.get((attempt.code.co_filename, int(resumed[2])))):
        earlier["resumed"] = [*earlier.get("resumed", ()), attempt.compile_id]
        tell("compiler_event", **earlier)
    if attempt.broke:
        reason, stack, runs_eagerly = attempt.broke
        if _is_torchs_own(reason, stack):
            return
        line = most_telling(stack) or calling_line()
        more = {}
        # Dynamo compiles no function of torch's by itself, so all of such a call runs eagerly.
        if not runs_eagerly and stack[1:] and owner(stack[1].path) == "machinery":
            places.eager_calls.add((attempt.code.co_filename, stack[0].line))
            more["eager_function"] = f"{attempt.code.co_filename}:{stack[0].line}"
        event = _report(attempt, "eager-frame" if runs_eagerly else "graph-break", reason, line, **more)
        if stack:
            _breaks[attempt.code.co_filename, stack[0].line] = event


def _is_torchs_own(reason: str, stack: Stack) -> bool:
    """torch breaks the graph on purpose around an optimizer's step and its own hooks."""
    inside = bool(stack) and owner(stack[-1].path) == "machinery"
    is_on_purpose = inside and _ON_PURPOSE.search(reason.partition("\n")[0])
    return bool(is_on_purpose or _SKIPS_AN_OPTIMIZER.search(reason))


def _report(attempt: _Attempt, kind: str, reason: str, line: Line | None, **more: Any) -> dict[str, Any]:
    code = attempt.code
    resumed = _RESUMED.match(code.co_name)
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    event = {
        "kind": kind,
        "reason": reason,
        "line": line,
        "function": f"the rest of {resumed[1]}" if resumed else name,
        "compile_id": attempt.compile_id,
        **more,
    }
    if kind != "graph-break":
        event["eager_function"] = places.function_key(code)
        places.eager_functions.add(places.function_key(code))
    tell("compiler_event", **event)
    return event
