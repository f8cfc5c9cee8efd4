"""Follows saved tensors from forward graphs into their backward graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernlint.analysis.memory.lifetimes import Saved
from kernlint.model.graph import Graph, Tensor


class Pair(NamedTuple):
    forward: Graph
    backward: Graph | None  # None if it only passes gradients through, or is not in the input
    saved: Mapping[int, Saved]  # by the backward graph's buffer
    results: tuple[Tensor, ...]  # what the forward graph returns to the program
    lacks_backward: bool = False  # the input has none for it, not even one that could not be paired


def find_pairs(graphs: Sequence[Graph]) -> list[Pair]:
    pairs, taken = [], set()
    for position, backward in enumerate(graphs):
        if backward.phase != "backward":
            continue
        for forward in (*reversed(graphs[:position]), *graphs[position + 1 :]):
            same_id = forward.phase == "forward" and forward.aot_id == backward.aot_id
            if same_id and forward.id not in taken and (pair := _pair(forward, backward)):
                pairs.append(pair)
                taken.add(forward.id)
                break
    alone = (graph for graph in graphs if graph.phase == "forward" and graph.id not in taken)
    paired = {pair.backward.id for pair in pairs if pair.backward}
    spare = {graph.aot_id for graph in graphs if graph.phase == "backward" and graph.id not in paired}
    pairs += (Pair(g, None, {}, tuple(filter(None, g.outputs)), g.aot_id not in spare) for g in alone)
    order = {graph.id: position for position, graph in enumerate(graphs)}
    return sorted(pairs, key=lambda pair: order[pair.forward.id])


def _pair(forward: Graph, backward: Graph) -> Pair | None:
    """A forward graph returns its saved tensors last, in the order in which the backward takes them."""
    taken = [t for name, t in backward.inputs.items() if t and not name.startswith(("tangents_", "bwd_rng"))]
    returned = [tensor for tensor in forward.outputs if tensor]
    split = len(returned) - len(taken)
    if split < 0 or not (forward.complete and backward.complete and forward.has_wrapper):
        return None
    saved = {}
    for given, received in zip(returned[split:], taken, strict=True):
        if given.shape is not None and None not in given.shape and given.shape != received.shape:
            return None
        storage = forward.storage_of(given)
        size = backward.buffers[received.buffer].bytes if storage.bytes is None else storage.bytes
        saved[received.buffer] = Saved(given.buffer, storage.id, size, kept=storage.is_given)
    return Pair(forward, backward, saved, tuple(returned[:split]))


def missing_backward(pairs: Sequence[Pair]) -> list[Graph]:
    """Forward graphs that save tensors for a backward graph which is not in the input."""
    alone = [pair.forward for pair in pairs if pair.lacks_backward]
    saving = [graph for graph in alone if len({tensor.buffer for tensor in graph.outputs if tensor}) > 1]
    # Inductor generates nothing for a backward graph that only passes gradients through.
    return alone if len(alone) == len(pairs) else saving
