"""What a program does with a graph's tensors between calls, where that rules out freezing or CUDA graphs."""

from __future__ import annotations

import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import events
from .allocations import tensors_in
from .calls import is_replayed
from .places import here

_WATCHED_CALLS = 64  # of each graph, on a real device
_MOST_KEPT = 2  # calls whose results are alive: a variable holds the last, and a cycle may hold one more


class _Result(NamedTuple):
    graph: str
    position: int
    generation: int
    line: Any


class Usage:
    """Generations are counted as CUDA graph trees do. Each new one would overwrite the earlier results."""

    def __init__(self, note: Callable[..., None]) -> None:
        self._note = note
        self._seen: dict[str, dict[str, Any]] = defaultdict(dict)
        self._calls: Counter[str] = Counter()
        self._weights: weakref.WeakKeyDictionary[Any, dict[str, int | None]] = weakref.WeakKeyDictionary()
        self._results: weakref.WeakKeyDictionary[Any, _Result] = weakref.WeakKeyDictionary()
        self._generation, self._invocation, self._awaits_backward = 0, -1, False
        self._given: list[Any] = []
        self._subscriptions = [
            events.subscribe("graph_call", self._call),
            events.subscribe("graph_return", self._returned),
            events.subscribe("op", self._op),
        ]

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def _tell(self, graph: str, **fact: Any) -> None:
        if not fact.keys() <= self._seen[graph].keys():
            self._seen[graph].update(fact)
            self._note("usage", graph, **self._seen[graph])

    def _is_watched(self, graph: Any) -> bool:
        return self._calls[graph.cache_key] <= _WATCHED_CALLS and not is_replayed(graph)

    def _call(self, graph: Any, inputs: Any) -> None:
        key, kind = graph.cache_key, graph.fx_kwargs
        self._calls[key] += 1
        self._advance(bool(kind.get("is_backward")), bool(kind.get("is_inference")))
        if not self._is_watched(graph):
            return
        self._read(inputs)
        self._given = [weakref.ref(storage) for storage in _storages(inputs)]
        self._written([inputs[at] for at in graph.mutated_input_idxs], by=key)
        fixed = set(kind.get("static_input_idxs") or ()) - set(graph.mutated_input_idxs)
        for tensor in tensors_in([inputs[at] for at in fixed]) if kind.get("is_inference") else ():
            version = None if tensor.is_inference() else tensor._version
            for storage in _storages(tensor):
                if self._weights.setdefault(storage, {}).setdefault(key, version) != version:
                    self._tell(key, weights_change=True)

    def _advance(self, is_backward: bool, is_inference: bool) -> None:
        trees = sys.modules.get("torch._inductor.cudagraph_trees")
        marked = trees.MarkStepBox.mark_step_counter if trees else 0
        invocation = marked or sys.modules["torch._dynamo.mutation_guard"].GenerationTracker.generation
        if invocation != self._invocation and not is_backward and (marked or not self._awaits_backward):
            self._generation += 1
        self._invocation = invocation
        self._awaits_backward = self._awaits_backward if is_inference else not is_backward

    def _returned(self, graph: Any, outputs: Any) -> None:
        if outputs is None or not self._is_watched(graph):
            return
        given, line = {ref() for ref in self._given}, here().line or ("the program", 1, "")
        for position, output in enumerate(outputs):
            for storage in set(_storages(output)) - given:
                self._results[storage] = _Result(graph.cache_key, position, self._generation, line)
        alive: dict[int, set[int]] = defaultdict(set)
        for result in list(self._results.values()):
            if result.graph == graph.cache_key and result.generation < self._generation:
                alive[result.position].add(result.generation)
        if any(len(generations) > _MOST_KEPT for generations in alive.values()):
            self._tell(graph.cache_key, outputs_kept=line)

    def _op(self, op: Any, args: Any, kwargs: Any, _result: Any) -> None:
        if hasattr(op, "_schema") and op.namespace != "prim" and not op.is_view:
            self._read([args, list(kwargs.values())])
            if op._schema.is_mutable:
                given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
                self._written([given.get(a.name) for a in op._schema.arguments if a.is_write])

    def _read(self, value: Any) -> None:
        for storage in _storages(value):
            if (result := self._results.get(storage)) and result.generation < self._generation:
                self._tell(result.graph, outputs_kept=result.line)

    def _written(self, value: Any, by: str | None = None) -> None:
        """A write through `.data` changes no version."""
        for storage in _storages(value):
            for graph in self._weights.get(storage, {}).keys() - {by}:
                self._tell(graph, weights_change=True)


def _storages(value: Any) -> Iterator[Any]:
    torch = sys.modules["torch"]
    for tensor in tensors_in(value):
        with torch._C.DisableTorchFunction():
            try:
                storage = tensor.untyped_storage()
            except RuntimeError:  # it has none, or a CUDA graph has overwritten it
                continue
        yield storage
