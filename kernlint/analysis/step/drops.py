"""How far the peak of a captured run would fall. Less memory at any other moment is no gain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.step.phases import Round
from kernlint.analysis.step.whole import WholeStep

_LEAST_BYTES = 1 << 20


def drop_without_blocks(step: WholeStep, changes: Iterable[tuple[Round, range, int]]) -> int:
    """Each change is of so many bytes less, during those events of a round."""
    by_round = grouped(changes, lambda change: change[0])

    def highs(within: Round) -> Iterator[int]:
        edges = [0] * (len(within.observed.events) + 1)
        for _, events, size in by_round.get(within, ()):
            if events:
                edges[events.start] += size
                edges[events.stop] -= size
        less, held = list(accumulate(edges)), step.highs(within)
        return (held[work] - less[index] for index, work in within.work.items() if work in held)

    return _drop(step, (high for within in step.all_rounds for high in highs(within)))


def drop_in_graphs(
    step: WholeStep, analysis: GraphAnalysis, drops: Mapping[str, int], saved: int
) -> int | None:
    """`drops` are off the own peaks of a graph and its backward, by id. None if no watched step calls it.

    Each call also keeps `saved` bytes less until its backward, so one block's graph counts for every layer.
    """
    backward = analysis.backward
    own = {each: drops.get(each.graph.id, 0) for each in (analysis, backward) if each}

    def highs(within: Round) -> Iterator[int]:
        held = step.highs(within)
        kept = [0]  # less, after each call whose backward is still to come
        for work in within.work.values():
            if backward and work.analysis is backward and kept[1:]:
                kept.pop()
            if work in held:
                inside = own[work.analysis] * work.relative_size if work.analysis in own else 0
                yield held[work] - kept[-1] - round(inside)
            if work.analysis is analysis:
                kept.append(kept[-1] + round(saved * work.relative_size))

    if not any(work.analysis is analysis for within in step.all_rounds for work in within.work.values()):
        return None
    return _drop(step, (high for within in step.all_rounds for high in highs(within)))


def _drop(step: WholeStep, highs: Iterable[int]) -> int:
    before = max((high for within in step.all_rounds for high in step.highs(within).values()), default=0)
    drop = before - max(highs, default=0)
    return drop if drop >= _LEAST_BYTES else 0
