"""What graphs are called with: the sizes that steps really have, and what those mean for CUDA graphs."""

from __future__ import annotations

import functools
import math
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import events
from ..capture import origins
from ..capture.stacks import most_telling, parse_stack
from ..hooks import when_imported, wrap
from . import dynamo

_MOST_SIZES = 512
_NEAR_AN_END, _NEAR = 1.05, 1.5


@dataclass
class _Sizes:
    """Of one graph. Its symbolic sizes are the integers among its inputs."""

    positions: list[int]
    inputs: dict[tuple[int, ...], list[Any]] = field(default_factory=dict)
    calls: Counter[tuple[int, ...]] = field(default_factory=Counter)
    warm_up: Counter[tuple[int, ...]] = field(default_factory=Counter)
    largest: int = 0  # of the calls that came when `inputs` was full. It has that one under `()`

    def usual(self) -> list[Any]:
        """The inputs that most of the work is done on."""
        calls = self.calls or self.warm_up
        return self.inputs[max(calls, key=lambda sizes: calls[sizes] * _measure(self.inputs[sizes]))]

    def others(self) -> list[list[Any]]:
        """The largest, the smallest and the median, where they are far enough from the rest to tell more."""
        every = sorted(self.inputs.values(), key=_measure)
        same = _measure([first for first, *rest in zip(*every, strict=True) if all(first == x for x in rest)])
        chosen = [self.usual()]
        for inputs, near in ((every[-1], 1), (every[0], _NEAR_AN_END), (every[len(every) // 2], _NEAR)):
            pairs = (sorted((_measure(inputs) - same, _measure(other) - same)) for other in chosen)
            if all(larger > near * smaller for smaller, larger in pairs):
                chosen.append(inputs)
        return chosen[1:]


def _measure(inputs: list[Any]) -> int:
    """One figure for the size of a call, by which calls of one graph can be compared."""
    return sum(math.prod(value[0]) if isinstance(value, tuple) else abs(value or 0) for value in inputs)


def call_size(inputs: Any) -> int | None:
    """None if the graph has no symbolic sizes."""
    return _measure(list(map(_size_of, inputs))) if any(type(value) is int for value in inputs) else None


class Calls:
    def __init__(self, note: Callable[..., None], changed: Callable[[], None]) -> None:
        self._note, self._changed = note, changed
        self._sizes: dict[str, _Sizes] = {}
        self._replayed: weakref.WeakSet[Any] = weakref.WeakSet()  # storages that CUDA graphs have made
        _watch_cuda_graphs()
        self._subscriptions = [events.subscribe("graph_call", self._call)]
        if events.faking():
            self._subscriptions.append(events.subscribe("graph_return", self._returned))

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def end_warm_up(self) -> None:
        for sizes in self._sizes.values():
            sizes.warm_up, sizes.calls = sizes.calls or sizes.warm_up, Counter()

    def flush(self) -> None:
        for key, sizes in list(self._sizes.items()):
            if sizes.inputs:
                usual, others = sizes.usual(), [(_measure(each), each) for each in sizes.others()]
                self._note(
                    "sizes",
                    key,
                    inputs=usual,
                    distinct=len(sizes.inputs),
                    size=_measure(usual),
                    others=others,
                )

    def _call(self, graph: Any, inputs: Any) -> None:
        if (sizes := self._sizes.get(graph.cache_key)) is None:
            positions = [position for position, value in enumerate(inputs) if type(value) is int]
            sizes = self._sizes[graph.cache_key] = _Sizes(positions)
        if events.faking() and is_replayed(graph):
            self._check_mutation(graph, inputs)
        if not sizes.positions:
            return
        now = tuple(inputs[position] for position in sizes.positions)
        if now not in sizes.inputs and len(sizes.inputs) < _MOST_SIZES:
            sizes.inputs[now] = list(map(_size_of, inputs))
            if is_replayed(graph):
                self._recorded_again(graph, len(sizes.inputs))
        elif now not in sizes.inputs:
            self._keep_if_largest(sizes, list(map(_size_of, inputs)))
        if now in sizes.inputs:
            sizes.calls[now] += 1

    def _keep_if_largest(self, sizes: _Sizes, inputs: list[Any]) -> None:
        if (size := _measure(inputs)) > sizes.largest:
            sizes.largest, sizes.inputs[()] = size, inputs

    def _recorded_again(self, graph: Any, times: int) -> None:
        limit = getattr(graph, "_kernlint_size_limit", None)
        if limit and times <= limit + 1:
            self._changed()
        if limit and times > limit:
            _report(graph, "cudagraph-rerecord", "", count=times)

    def _check_mutation(self, graph: Any, inputs: Any) -> None:
        """What CUDA graph trees check at each call. Without a GPU they are not there to do it."""
        fixed = set(graph.fx_kwargs.get("static_input_idxs") or ())
        moving = [
            position
            for position in graph.mutated_input_idxs
            if position not in fixed and inputs[position].untyped_storage() not in self._replayed
        ]
        if moving:
            explain = sys.modules["torch._inductor.cudagraph_utils"].get_mutation_stack_trace
            _report(graph, "cudagraph-skip", explain(graph.cudagraph_info.placeholders, moving))

    def _returned(self, graph: Any, outputs: Any) -> None:
        if is_replayed(graph):
            self._replayed.update(out.untyped_storage() for out in outputs or () if hasattr(out, "stride"))


def _size_of(value: Any) -> Any:
    if hasattr(value, "stride") and all(type(size) is int for size in value.shape):
        return tuple(value.shape), value.stride()
    return value if type(value) is int else None


def is_replayed(graph: Any) -> bool:
    return bool(getattr(graph, "_kernlint_replayed", False))


def _report(graph: Any, kind: str, reason: str, **more: Any) -> None:
    compiled = origins.compile_of(graph)
    stacks = compiled.traced.current(parse_stack(reason))
    line = (stacks and most_telling(stacks[0])) or compiled.site
    if graph is not None and kind == "cudagraph-skip":
        graph._kernlint_replayed = False
    compile_id = origins.compile_id(graph)
    dynamo.tell("compiler_event", kind=kind, reason=reason, line=line, compile_id=compile_id, **more)


@functools.cache
def _watch_cuda_graphs() -> None:
    running: list[Any] = [None]

    def skipped(message: str, *_: Any) -> None:
        if "skipping cudagraph" in message:
            _report(running[0] and running[0](), "cudagraph-skip", message)

    def before(graph: Any, _inputs: Any, _constants: Any, options: Any) -> None:
        reasons = graph.cudagraph_info and graph.cudagraph_info.cudagraph_fail_reasons
        if options["cudagraphs"] and reasons and "cuda" in graph.device_types:  # torch may not say so
            _report(None, "cudagraph-skip", graph.disabled_cudagraphs_reason or ", ".join(reasons))

    def after(_result: None, graph: Any, _inputs: Any, _constants: Any, options: Any) -> None:
        config, info = sys.modules["torch._inductor.config"].triton, graph.cudagraph_info
        graph._kernlint_replayed = bool(options["cudagraphs"] and info and not info.cudagraph_fail_reasons)
        # Whoever lists the sizes to record has chosen how many there are.
        chosen = getattr(config, "cudagraph_capture_sizes", None)
        graph._kernlint_size_limit = None if chosen else config.cudagraph_dynamic_shape_warn_limit

    when_imported(
        "torch._inductor.output_code", lambda m: wrap(m.CompiledFxGraph, "post_compile", before, after)
    )
    when_imported("torch._inductor.cudagraph_utils", lambda m: dynamo.overhear(m.cudagraphs_log, skipped))
    events.subscribe("graph_call", lambda graph, _: running.__setitem__(0, weakref.ref(graph)))
    events.subscribe("graph_return", lambda *_: running.__setitem__(0, None))
