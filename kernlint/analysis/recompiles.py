"""Groups static graphs that are compilations of one function, by what differs between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.structure import structure
from kernlint.model.graph import Graph, Sizes, Tensor


class Dimension(NamedTuple):
    input: str
    number: int
    sizes: list[int]


class Recompiles(NamedTuple):
    function: Hashable  # what its graphs share
    variants: list[GraphAnalysis]
    changing: list[Dimension]  # none if only constants differ

    @property
    def is_asked_for(self) -> bool:
        """A capture knows whether the program wants a graph for each size."""
        return all(analysis.graph.run and analysis.graph.run.static_shapes for analysis in self.variants)

    def hit_the_limit(self, program: ProgramAnalysis) -> bool:
        compile_id = self.variants[0].graph.compile_id
        return compile_id is not None and any(
            event.kind == "recompile-limit" and _frame(event.compile_id or "") == _frame(compile_id)
            for event in program.compiler_events
        )


def find_recompiles(analyses: Iterable[GraphAnalysis]) -> Iterator[Recompiles]:
    static = (a for a in analyses if _tensors(a.graph) and a.graph.phase != "backward")
    for function, graphs in _grouped((a for a in static if not a.graph.example_sizes), _function).items():
        by_sizes = _grouped(_distinct(graphs, lambda graph: graph.compile_id or graph.id), _shapes)
        if len(variants := [same[0] for same in by_sizes.values()]) > 1:
            yield Recompiles(function, variants, _changing(variants))
        for same in by_sizes.values():
            if len(same) > 1:
                for alike in _grouped(same, lambda graph: tuple(map(structure, graph.kernels))).values():
                    yield Recompiles(function, _distinct(alike, _digests), [])


def _grouped(
    analyses: Iterable[GraphAnalysis], key: Callable[[Graph], Hashable]
) -> dict[Hashable, list[GraphAnalysis]]:
    return grouped(analyses, lambda analysis: key(analysis.graph))


def _distinct(analyses: Iterable[GraphAnalysis], key: Callable[[Graph], Hashable]) -> list[GraphAnalysis]:
    return [group[0] for group in _grouped(analyses, key).values()]


def _digests(graph: Graph) -> tuple[str, ...]:
    return tuple(kernel.digest for kernel in graph.kernels)


def _changing(variants: list[GraphAnalysis]) -> list[Dimension]:
    shapes = zip(*(_shapes(analysis.graph) for analysis in variants), strict=True)
    return [
        Dimension(name, number, sorted({size or 0 for size in sizes}))
        for name, each in zip(_tensors(variants[0].graph), shapes, strict=True)
        for number, sizes in enumerate(zip(*each, strict=True))
        if len(set(sizes)) > 1
    ]


def _frame(compile_id: str) -> str:
    return compile_id.rpartition("/")[0]


def _tensors(graph: Graph) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in graph.inputs.items() if tensor and tensor.shape is not None}


def _shapes(graph: Graph) -> tuple[Sizes, ...]:
    return tuple(tensor.shape or () for tensor in _tensors(graph).values())


def _function(graph: Graph) -> Hashable:
    """What the graphs of one function share, whatever their sizes."""
    inputs = tuple((tensor.dtype, len(tensor.shape or ())) for tensor in _tensors(graph).values())
    if graph.compile_id:
        return _frame(graph.compile_id), graph.phase, inputs
    ops = {op for kernel in graph.kernels for op in kernel.source_ops} | {call.target for call in graph.calls}
    return tuple(sorted(ops)), graph.phase, inputs
