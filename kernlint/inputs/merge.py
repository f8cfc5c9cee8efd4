"""One module for each distinct graph, however many ranks and forms it came in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from kernlint.inputs.found import FoundModule
from kernlint.inputs.identity import code_key, essence
from kernlint.inputs.sniff import DECORATOR, has_tail, is_wrapper
from kernlint.model.source import Skipped, SourceModule


class DistinctModules:
    """Copies are dropped as they arrive, so that memory does not grow with the number of ranks."""

    def __init__(self) -> None:
        self._by_code: dict[bytes, list[FoundModule]] = {}
        self._files: dict[str, int] = {}

    def add(self, graph: FoundModule) -> None:
        module = graph.module
        graph.order = (self._files.setdefault(module.path, len(self._files)), module.lines[0])
        copies = self._by_code.setdefault(graph.key or code_key(module.text), [])
        same = next((other for other in copies if _same_compile(other, graph)), None)
        same = same or next((other for other in copies if _other_ranks(other, graph)), None)
        if same is None:
            copies.append(graph)
            return
        if _preference(graph) < _preference(same):
            same.module, graph.module = graph.module, same.module
            same.gaps, same.pickled = graph.gaps, graph.pickled
        same.order = min(same.order, graph.order)
        _absorb(same, graph)

    def result(self) -> tuple[tuple[SourceModule, ...], tuple[Skipped, ...]]:
        graphs = sorted((g for copies in self._by_code.values() for g in copies), key=lambda g: g.order)
        whole = [graph for graph in graphs if not graph.gaps]
        graphs = [graph for graph in graphs if not (graph.gaps and _absorbed_by_whole(graph, whole))]
        gaps = tuple(gap for graph in graphs for gap in graph.gaps)
        graphs = [graph for graph in graphs if graph.is_usable]
        return tuple(graph.module for graph in _forward_first(_without_known_kernels(graphs))), gaps


def _same_compile(first: FoundModule, second: FoundModule) -> bool:
    """Equal code is not enough: a recompile can generate the same text again, and is a graph of its own."""
    ids = {first.module.compile_id, second.module.compile_id} - {None}
    return len(ids) <= 1 and (first.aot_id == second.aot_id or None in (first.aot_id, second.aot_id))


def _other_ranks(first: FoundModule, second: FoundModule) -> bool:
    """One rank may have compiled something extra, which shifts its numbering."""
    ours, theirs = set(first.module.ranks), set(second.module.ranks)
    phases = {graph.aot_id[1] for graph in (first, second) if graph.aot_id}
    return bool(ours and theirs) and not ours & theirs and len(phases) <= 1


def _preference(graph: FoundModule) -> tuple[object, ...]:
    """Which copy to point at. Ranks finish in any order, so within a file the lowest rank decides."""
    module = graph.module
    flaws = (bool(graph.gaps), module.run is None, graph.pickled, not has_tail(module.text))
    return *flaws, graph.order[0], module.ranks[:1], module.lines[0]


def _absorb(kept: FoundModule, copy: FoundModule) -> None:
    kept.module = replace(
        kept.module,
        compile_id=kept.module.compile_id or copy.module.compile_id,
        ranks=tuple(sorted({*kept.module.ranks, *copy.module.ranks})),
    )


def _absorbed_by_whole(damaged: FoundModule, whole: list[FoundModule]) -> bool:
    """Nothing is lost if another rank, or another file, has all of the same graph."""
    module = damaged.module
    lines = essence(module.text).split("\n")
    for graph in whole if module.text else ():
        elsewhere = graph.module.path != module.path or not set(module.ranks) <= set(graph.module.ranks)
        if elsewhere and _same_compile(graph, damaged):
            remaining = iter(essence(graph.module.text).split("\n"))
            if all(line in remaining for line in lines):
                _absorb(graph, damaged)
                return True
    return False


def _without_known_kernels(graphs: list[FoundModule]) -> list[FoundModule]:
    """A cache folder has a file for each kernel of each wrapper, and one for each candidate it timed."""
    wrappers = {graph for graph in graphs if is_wrapper(graph.module.text)}
    if len(wrappers) in (0, len(graphs)):
        return graphs
    known = {kernel for graph in wrappers for kernel in _kernels(graph.module.text)}

    def is_new(text: str) -> bool:
        kernels = set(_kernels(text))
        return not (kernels and kernels <= known) and "'kernel_name': 'Placeholder." not in text

    return [graph for graph in graphs if graph in wrappers or is_new(graph.module.text)]


def _kernels(text: str) -> Iterator[str]:
    """Each kernel from its decorator to the end of its function. A wrapper's strings add backslashes."""
    code = essence(text).replace("\\", "") + "\n"
    for piece in re.split(rf"\n(?={DECORATOR})", "\n" + code)[1:]:
        if function := re.search(r"\ndef .*\n(?:[ )].*\n)*", piece):
            yield piece[: function.end()]


def _forward_first(graphs: list[FoundModule]) -> list[FoundModule]:
    """Files come in the order of their names. A backward graph that precedes its forward moves behind it."""
    forwards = {graph.aot_id[0] for graph in graphs if graph.aot_id and graph.aot_id[1] == "forward"}
    waiting: dict[str, list[FoundModule]] = {}
    ordered = []
    for graph in graphs:
        number, phase = graph.aot_id or ("", "")
        if phase == "backward" and number in forwards:
            waiting.setdefault(number, []).append(graph)
            continue
        ordered.append(graph)
        if phase == "forward":
            forwards.discard(number)
            ordered += waiting.pop(number, [])
    return ordered
