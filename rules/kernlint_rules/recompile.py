"""One function was compiled again and again for other sizes or constants.

## What it does

It finds three or more static graphs of one function that differ only in their inputs' sizes, or only in
constants. It needs them all in one input. Where a dump has no compile ids, it goes by the graphs' operations.

## Why it is bad

Each compilation takes seconds to minutes. After eight, by default, Dynamo gives up and runs the function
uncompiled for any new case.

## Example

```python
step = torch.compile(lambda x: F.gelu(x).softmax(-1), dynamic=False)
for batch in batches:  # six lengths
    step(batch)
```

This compiles six graphs, and `dynamic=True` one. That one was slower on an H200, 145 us against 109 us for
the six batches, so this rule gives only notes.

## Remedies

- Mark the dimensions that change with `torch._dynamo.mark_dynamic`, and leave the rest static; a dynamic last
  dimension can bring on `unaligned-dynamic`.
- Pad inputs to a few fixed sizes.
- Pass a Python number that changes as a tensor.

`TORCH_LOGS=recompiles` prints the guard that failed each time.

## Not reported

The usual single recompilation from static to dynamic sizes, the same graph on several ranks, and fewer than
eight sizes that are all powers of two, which are taken for deliberate buckets. In a capture, graphs for other
sizes where the program says `dynamic=False`. A function that `recompile-limit` reports.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.structure import structure
from kernlint.cache import digest
from kernlint.model.graph import Graph, Sizes, Tensor
from kernlint.rule import Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule

_RECOMPILE_LIMIT = 8
_MOST_SIZES_SHOWN = 8
_SLOWER = "Kernels for dynamic sizes can be slower, above all where the last dimension is dynamic."
_OPTIONS = {"min-graphs": Option(3, "Report from this many graphs of one function.")}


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


@rule("recompile", scope="program", options=_OPTIONS)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for found in _find_recompiles(program.analyses):
        if len(found.variants) < max(options["min-graphs"], 2) or found.hit_the_limit(program):
            continue
        are_buckets = all(size.bit_count() == 1 for change in found.changing for size in change.sizes)
        if not found.changing:
            detail = "the graphs take the same sizes and do the same arithmetic, with other numbers in it"
            yield _finding(found, detail, Remedy("source", "pass the Python number that changes as a tensor"))
        elif not found.is_asked_for and (not are_buckets or len(found.variants) >= _RECOMPILE_LIMIT):
            yield _for_sizes(found)


def _for_sizes(found: Recompiles) -> Finding:
    name, dimension, sizes = max(found.changing, key=lambda change: len(change.sizes))
    shown = ", ".join(map(str, sizes[:_MOST_SIZES_SHOWN])) + ", ..." * (len(sizes) > _MOST_SIZES_SHOWN)
    others = f"; {len(found.changing)} dimensions change in all" if found.changing[1:] else ""
    mark = f"torch._dynamo.mark_dynamic(x, {dimension})"
    remedies = (
        Remedy("source", f"mark what changes as dynamic: {mark}", caveat=_SLOWER, code=mark),
        Remedy("source", "pad the inputs to a few fixed sizes"),
    )
    return _finding(found, f"dimension {dimension} of {name} is {shown}{others}", *remedies)


def _finding(found: Recompiles, detail: str, *remedies: Remedy) -> Finding:
    ids = [analysis.graph.compile_id for analysis in found.variants]
    what = "sizes" if found.changing else "constants"
    limit = f"by default Dynamo stops at {_RECOMPILE_LIMIT}, and runs further cases uncompiled"
    return finding(
        "note",
        "high" if ids[0] else "low",
        f"one function was compiled {len(ids)} times, for different {what}",
        cause=f"{what} {digest(repr(found.function))}",
        at=(analysis.at() for analysis in found.variants),
        details=(
            detail,
            f"compile ids {ids[0]} to {ids[-1]}"
            if ids[0]
            else "no compile ids: these may be several functions",
            limit if len(ids) >= _RECOMPILE_LIMIT else None,
        ),
        offers=remedies,
        data={"graphs": len(ids), "differ_in": what},
    )


def _find_recompiles(analyses: Iterable[GraphAnalysis]) -> Iterator[Recompiles]:
    """Groups static graphs that are compilations of one function, by what differs between them."""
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
