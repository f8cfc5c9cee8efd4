"""Where each Dynamo compile came from: the `torch.compile` call, and what it traced."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ..hooks import when_imported, wrap
from ..observe.places import here
from ..observe.tensor_scan import tensor_scan
from .lines import keep_nodes, nodes_of
from .stacks import Line, TracedGraph, calling_line, owner

# Dynamo's way to a value, such as `L['self']._modules['norm'].scale`, has these in it.
_LOOKUP = re.compile(r"^[LG]\['(\w+)'\]|(\.)_(?:modules|parameters|buffers)\['([^']+)'\]")


@dataclass
class CompileOrigin:
    traced: TracedGraph = field(default_factory=lambda: TracedGraph(()))
    site: Line | None = None
    module: str | None = None  # that was being called
    variables: list[str | None] = field(default_factory=list)  # behind the inputs of Dynamo's graph
    static_shapes: bool = False  # asked for, as by `dynamic=False`


_compiles: dict[str | None, CompileOrigin] = {}
# By each of the user's `torch.compile` calls, what it was given.
_given: dict[Line, set[CodeType | None]] = {}
_used: set[Line | CodeType] = set()  # those calls, and the code, that a graph has come from
_nameless: set[str] = set()  # modules that a tensor scan did not find, such as those made while tracing


@functools.cache
def install() -> None:
    when_imported("torch", _watch_compile_calls)
    when_imported("torch._dynamo.eval_frame", _watch_compiled_functions)
    when_imported("torch._dynamo.output_graph", _watch_dynamo_graphs)
    when_imported("torch._inductor.output_code", _watch_inductor_graphs)


def compile_id(graph: Any = None) -> str | None:
    """Of a compiled graph, or of what is being compiled now."""
    if graph is not None:
        return getattr(graph, "_kernlint_compile_id", None)
    current = sys.modules["torch"]._guards.CompileContext.current_compile_id()
    return None if current is None else str(current)


def compile_of(graph: Any = None) -> CompileOrigin:
    return _compiles.get(compile_id(graph) or "") or CompileOrigin()


def compile_site(graph: Any) -> Line | None:
    if compile_id(graph) is not None or graph.fx_kwargs.get("is_backward"):
        return compile_of(graph).site
    return calling_line()  # `standalone_compile`, or the loading of its artifact


def variables(graph: Any, inputs: int) -> list[str | None]:
    """What the program calls each input. Only where the graph takes just what Dynamo's graph does."""
    names = compile_of(graph).variables
    return names if len(names) == inputs and not graph.fx_kwargs.get("is_backward") else [None] * inputs


def never_called() -> list[Line]:
    """The user's `torch.compile` calls whose function Dynamo has not met, by itself or inside another."""
    met = {*sys.modules["torch._dynamo.convert_frame"].input_codes.seen_ids} if _given else set()
    return [
        site
        for site, codes in _given.items()
        if _used.isdisjoint({site, *codes}) and met.isdisjoint(map(id, codes))
    ]


def _watch_compiled_functions(eval_frame: Any) -> None:
    def given(_context: Any, function: Any) -> None:
        site = calling_line()
        if site and owner(site.path) == "user" and type(_context).__name__ == "OptimizeContext":
            module = getattr(function, "__self__", function)  # `Module.compile` gives a bound method
            inner = inspect.unwrap(getattr(module, "forward", function))
            _given.setdefault(site, set()).add(getattr(inner, "__code__", None))

    wrap(eval_frame._TorchDynamoContext, "__call__", given)


def _watch_compile_calls(torch: Any) -> None:
    def made(backend: Any, *_: Any) -> None:
        backend._kernlint_site = calling_line()

    def used(backend: Any, *_: Any) -> None:
        compile_of().site = site = getattr(backend, "_kernlint_site", None)
        if site:
            _used.add(site)

    for backend_class in (torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper):
        wrap(backend_class, "__init__", made)
        wrap(backend_class, "__call__", used)


def _watch_dynamo_graphs(module: Any) -> None:
    def note(output: Any, graph_module: Any, *_: Any) -> None:
        _used.update(output.tracing_context.traced_code)
        modules, place = _module_names(graph_module), here()
        arguments = (node.meta.get("grapharg") for node in graph_module.graph.find_nodes(op="placeholder"))
        _compiles[compile_id()] = CompileOrigin(
            TracedGraph(nodes_of(graph_module), modules, place.line),
            module=place.module,
            variables=[_variable(argument and argument.source) for argument in arguments],
            static_shapes=not module.config.automatic_dynamic_shapes,
        )

    wrap(module.OutputGraph, "call_user_compiler", note)


def _module_names(graph_module: Any) -> dict[str, str]:
    """By Dynamo's way to each module that the graph's nodes come from."""
    ids = {
        way: int(number)
        for part in graph_module.modules()
        for node in getattr(getattr(part, "graph", None), "nodes", ())
        for key, (way, _) in (node.meta.get("nn_module_stack") or {}).items()
        if (number := key.partition("@")[0]).isdecimal()
    }
    if not _compiles or any(
        tensor_scan.module(key) is None for way, key in ids.items() if way not in _nameless
    ):
        tensor_scan.take()
    names = {way: name for way, key in ids.items() if (name := tensor_scan.module(key))}
    _nameless.update(ids.keys() - names.keys())
    return names


def _variable(source: Any) -> str | None:
    way = source and (source.name() if callable(source.name) else source.name)
    name = way and _LOOKUP.sub(lambda found: "".join(filter(None, found.groups())), way)
    return name if name and "__" not in name else None  # not a value on Python's stack at a graph break


def _watch_inductor_graphs(module: Any) -> None:
    def made(graph: Any, _callable: Any, lowering: Any, graph_module: Any, *_: Any) -> None:
        keep_nodes(graph, graph_module, lowering)

    wrap(module.CompiledFxGraph, "__init__", made)
