"""Bounds the peak of a training step from its graphs alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernlint.analysis.memory.lifetimes import Timeline, on_device
from kernlint.analysis.memory.pairs import Pair
from kernlint.model.graph import Buffer, Graph


@dataclass(frozen=True, slots=True)
class StepMemory:
    """Forward graphs in order, then their backward graphs in reverse, each called once."""

    graphs: tuple[str, ...]
    low: int  # if the program drops each output as soon as it can
    high: int  # if it keeps them all until the step ends, and has eager code between the graphs
    peaks: Mapping[str, int]  # the low figure while each graph runs


def _bytes(graph: Graph, buffers: Iterable[Buffer]) -> int:
    distinct = {buffer.id: buffer for buffer in buffers if on_device(graph, buffer)}
    return sum(buffer.bytes or 0 for buffer in distinct.values())


def step_memories(pairs: Sequence[Pair], timelines: Mapping[str, Timeline]) -> list[StepMemory]:
    sized = {graph for graph, timeline in timelines.items() if timeline.peak_bytes is not None}
    return [
        _step(chain, timelines)
        for chain in _chains(pairs)
        if any(pair.backward for pair in chain)
        and all(graph.id in sized for pair in chain for graph in (pair.forward, pair.backward) if graph)
    ]


def _chains(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """A frame that comes up again was recompiled, or belongs to another program: another step."""
    chains: list[dict[str | None, Pair]] = []
    for pair in pairs:
        compile_id = pair.forward.compile_id
        frame = compile_id.rpartition("/")[0] if compile_id else pair.forward.aot_id
        if not chains or frame in chains[-1]:
            chains.append({})
        chains[-1][frame] = pair
    return [list(chain.values()) for chain in chains]


class _Held(NamedTuple):
    """What one pair of graphs keeps alive, in bytes."""

    own_inputs: int  # parameters and data, there for the whole step
    passed_in: int  # results of earlier graphs
    saved: int  # activations that it made, until its backward
    saved_passed_in: int
    results: int  # that are not saved as well
    saved_results: int
    backward_kept: int  # the inputs that its backward's timeline counts from start to end
    tangents: int
    gradients: int


def _held(pair: Pair, earlier: Counter[object]) -> _Held:
    forward, backward = pair.forward, pair.backward
    own: list[Buffer] = []
    passed: list[Buffer] = []
    for tensor in filter(None, forward.inputs.values()):
        key = (tensor.dtype, tensor.shape)
        (passed if earlier[key] > 0 else own).append(forward.storage_of(tensor))
        earlier[key] -= earlier[key] > 0
    saved = [forward.buffers[made.storage] for made in pair.saved.values()]
    made = [buffer for buffer in saved if not buffer.is_given]
    results = [b for b in (forward.storage_of(tensor) for tensor in pair.results) if b.origin != "input"]
    earlier.update((tensor.dtype, tensor.shape) for tensor in pair.results)
    tangents = gradients = 0
    if backward:
        tangents = _bytes(backward, map(backward.storage_of, backward.tangents))
        gradients = _bytes(backward, map(backward.storage_of, filter(None, backward.outputs)))
    saved_ids = {buffer.id for buffer in saved}
    return _Held(
        own_inputs=_bytes(forward, own),
        passed_in=_bytes(forward, passed),
        saved=_bytes(forward, made),
        saved_passed_in=_bytes(forward, (buffer for buffer in passed if buffer.id in saved_ids)),
        results=_bytes(forward, (buffer for buffer in results if buffer.id not in saved_ids)),
        saved_results=_bytes(forward, (buffer for buffer in results if buffer.id in saved_ids)),
        backward_kept=_bytes(forward, (buffer for buffer in own if buffer.id in saved_ids)),
        tangents=tangents,
        gradients=gradients,
    )


def _step(chain: list[Pair], timelines: Mapping[str, Timeline]) -> StepMemory:
    earlier: Counter[object] = Counter()
    held = [_held(pair, earlier) for pair in chain]
    resident = sum(one.own_inputs for one in held)
    every_result = sum(one.results for one in held)
    lows, highs = {}, []
    for position, (pair, one) in enumerate(zip(chain, held, strict=True)):
        before, after = held[:position], held[position + 1 :]
        waiting = sum(other.saved + other.saved_passed_in for other in before)
        low = resident - one.own_inputs + waiting + timelines[pair.forward.id].at_least
        lows[pair.forward.id] = low
        # At the high end, eager code made each input anew from a result, and the tangents are there early.
        highs.append(low + sum(other.results for other in before) + held[-1].tangents)
        if pair.backward is None:
            continue
        # The gradients of passed-in tensors go on as tangents; the rest stay.
        gradients = sum(max(other.gradients - other.passed_in, 0) for other in after)
        low = resident - one.backward_kept + waiting + gradients + timelines[pair.backward.id].at_least
        lows[pair.backward.id] = low
        highs.append(low + every_result + sum(other.saved_results for other in (one, *after)))
    backwards = (pair.backward.id for pair in reversed(chain) if pair.backward)
    return StepMemory(
        (*(pair.forward.id for pair in chain), *backwards), max(lows.values()), max(highs), lows
    )
