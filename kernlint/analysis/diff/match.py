"""Pairs the graphs of two dumps, and groups their kernels by the work that they do. Names play no part."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from kernlint.analysis.diff.absorb import absorb
from kernlint.analysis.diff.groups import GraphKernel, KernelGroup, likeness
from kernlint.model.graph import Graph

_ALIKE_GRAPHS = 0.2
_ALIKE_KERNELS = 0.6
_CONTAINED = 0.7
_STABLE_NAMES = 0.7


def pair_graphs(old: Sequence[Graph], new: Sequence[Graph]) -> list[tuple[Graph | None, Graph | None]]:
    """In the order of the new dump, then the graphs that are gone."""
    before, after = [*map(_contents, old)], [*map(_contents, new)]
    # Most graphs of a long log are unchanged, and only the others need comparing each with each.
    twins: dict[Hashable, list[int]] = defaultdict(list)
    for i in reversed(range(len(old))):
        twins[old[i].phase, frozenset(before[i].items())].append(i)
    partner: dict[int, int] = {}
    for j, graph in enumerate(new):
        if waiting := twins[graph.phase, frozenset(after[j].items())]:
            partner[j] = waiting.pop()
    taken = set(partner.values())
    scores = [
        (-likeness(before[i], after[j]), old[i].compile_id != new[j].compile_id, abs(i - j), i, j)
        for i in set(range(len(old))) - taken
        for j in set(range(len(new))) - partner.keys()
        if _same_direction(old[i], new[j])
    ]
    for score, other_id, _, i, j in sorted(scores):
        if j not in partner and i not in taken and (-score >= _ALIKE_GRAPHS or not other_id):
            partner[j] = i
            taken.add(i)
    pairs = [(old[partner[j]] if j in partner else None, graph) for j, graph in enumerate(new)]
    return [*pairs, *((graph, None) for i, graph in enumerate(old) if i not in taken)]


def match_kernels(pairs: Sequence[tuple[Graph | None, Graph | None]]) -> list[KernelGroup]:
    """Every launch of both dumps is in exactly one group. A kernel launched many times can be in several."""
    groups: list[KernelGroup] = []
    strays = KernelGroup([], [])
    for old, new in pairs:
        left = KernelGroup(_placed(old), _placed(new))
        same = [*_pair_equal(left, lambda p: (p.kernel.digest, p.launches)), *_pair_equal(left, _digest)]
        found = [*same, *_pair_equal(left, _same_work_and_size)]
        if _names_are_stable(same):
            found += _group_by_nodes(left)
        found += [*_pair_equal(left, _same_work), *_pair_alike(left)]
        groups += absorb(left, found)
        strays.old += left.old
        strays.new += left.new
    # A graph break that came or went moves kernels from one graph to another.
    groups += [*_pair_equal(strays, _digest), *_pair_equal(strays, _same_work_and_size)]
    return [*groups, *(KernelGroup([p], []) for p in strays.old), *(KernelGroup([], [p]) for p in strays.new)]


def _same_direction(old: Graph, new: Graph) -> bool:
    return None in (old.phase, new.phase) or (old.phase == "backward") == (new.phase == "backward")


def _contents(graph: Graph) -> Counter[str]:
    ops = (op for kernel in graph.kernels for op in kernel.source_ops)
    digests = (kernel.digest for kernel in graph.kernels)
    inputs = (str(tensor.shape) for tensor in graph.inputs.values() if tensor)
    return Counter([*ops, *digests, *inputs, *(call.target for call in graph.calls)])


def _placed(graph: Graph | None) -> list[GraphKernel]:
    if graph is None:
        return []
    launches = Counter(launch.kernel for launch in graph.launches)
    return [GraphKernel(graph, k, launches[k.name] if graph.has_wrapper else 1) for k in graph.kernels]


def _digest(placed: GraphKernel) -> Hashable:
    return placed.kernel.digest


def _same_work(placed: GraphKernel) -> Hashable:
    return placed.structure, frozenset(placed.kernel.source_ops)


def _same_work_and_size(placed: GraphKernel) -> Hashable:
    return _same_work(placed), placed.elements


def _pair_equal(left: KernelGroup, key: Callable[[GraphKernel], Hashable]) -> list[KernelGroup]:
    waiting: dict[Hashable, list[GraphKernel]] = defaultdict(list)
    for placed in reversed(left.old):
        waiting[key(placed)].append(placed)
    found = [
        KernelGroup([waiting[key(placed)].pop()], [placed]) for placed in left.new if waiting[key(placed)]
    ]
    taken = {placed for group in found for placed in (*group.old, *group.new)}
    left.old, left.new = ([p for p in side if p not in taken] for side in (left.old, left.new))
    return found


def _names_are_stable(same: list[KernelGroup]) -> bool:
    """Editing a model renumbers its FX nodes, and `mul_12` is then another multiplication."""
    named = [(g.old[0].kernel.source_nodes, g.new[0].kernel.source_nodes) for g in same]
    agree = [old == new for old, new in named if old and new]
    return sum(agree) >= _STABLE_NAMES * len(agree)


def _group_by_nodes(left: KernelGroup) -> Iterator[KernelGroup]:
    """Join each kernel to the one on the other side that computes most of its FX nodes."""
    everyone = [*left.old, *left.new]
    spread = Counter(node for placed in everyone for node in set(placed.kernel.source_nodes))
    family = {placed: [placed] for placed in everyone}
    for side, others in ((left.old, left.new), (left.new, left.old)):
        holders = defaultdict(list)
        for other in others:
            for node in dict.fromkeys(other.kernel.source_nodes):
                holders[node].append(other)
        for placed in side:
            # A node that many kernels recompute says little about any of them.
            weights = {node: 1 / max(spread[node] - 1, 1) for node in placed.kernel.source_nodes}
            shares: dict[GraphKernel, float] = defaultdict(float)
            for node, weight in weights.items():
                for other in holders[node]:
                    shares[other] += weight / sum(weights.values())
            best = max(shares, key=lambda o: (shares[o], likeness(placed.work, o.work)), default=None)
            if best and shares[best] >= _CONTAINED and family[best] is not family[placed]:
                joined = family[best] + family[placed]
                family |= dict.fromkeys(joined, joined)
    for members in {id(members): members for members in family.values() if len(members) > 1}.values():
        yield left.take([p for p in left.old if p in members], [p for p in left.new if p in members])


def _pair_alike(left: KernelGroup) -> Iterator[KernelGroup]:
    def score(pair: tuple[GraphKernel, GraphKernel]) -> tuple[float, bool]:
        return likeness(pair[0].work, pair[1].work), pair[0].elements == pair[1].elements

    pairs = ((old, new) for old in left.old for new in left.new if old.work and new.work)
    for old, new in sorted((p for p in pairs if score(p)[0] >= _ALIKE_KERNELS), key=score, reverse=True):
        if old in left.old and new in left.new:
            yield left.take([old], [new])
