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
eight sizes that are all powers of two, which are taken for deliberate buckets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from kernlint.analysis.structure import structure
from kernlint.cache import digest
from kernlint.model.graph import Graph, Sizes, Tensor
from kernlint.rule import Finding, GraphAnalysis, Option, Options, ProgramAnalysis, Remedy, rule

NAME = "recompile"
_RECOMPILE_LIMIT = 8
_MOST_SIZES_SHOWN = 8


@rule(
    NAME, scope="program", options={"min-graphs": Option(3, "Report from this many graphs of one function.")}
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    fewest = max(options["min-graphs"], 2)
    functions: dict[Hashable, dict[str, GraphAnalysis]] = defaultdict(dict)
    for analysis in program.analyses:
        graph = analysis.graph
        if _tensors(graph) and graph.phase != "backward" and not graph.example_sizes:
            functions[_function(graph)].setdefault(graph.compile_id or graph.id, analysis)
    for function, compilations in functions.items():
        if len(compilations) < fewest:
            continue
        by_sizes: dict[Hashable, list[GraphAnalysis]] = defaultdict(list)
        for analysis in compilations.values():
            by_sizes[_shapes(analysis.graph)].append(analysis)
        cause = digest(repr(function))
        if len(by_sizes) >= fewest:
            yield from _for_sizes(cause, [same[0] for same in by_sizes.values()])
        for same in by_sizes.values():
            if len(same) >= fewest:
                yield from _for_constants(cause, same, fewest)


def _tensors(graph: Graph) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in graph.inputs.items() if tensor and tensor.shape is not None}


def _shapes(graph: Graph) -> tuple[Sizes, ...]:
    return tuple(tensor.shape or () for tensor in _tensors(graph).values())


def _function(graph: Graph) -> Hashable:
    """What the graphs of one function share, whatever their sizes."""
    inputs = tuple((tensor.dtype, len(tensor.shape or ())) for tensor in _tensors(graph).values())
    if graph.compile_id:
        return graph.compile_id.rpartition("/")[0], graph.phase, inputs
    ops = {op for kernel in graph.kernels for op in kernel.source_ops} | {call.target for call in graph.calls}
    return tuple(sorted(ops)), graph.phase, inputs


def _for_sizes(cause: str, variants: list[GraphAnalysis]) -> Iterator[Finding]:
    shapes = zip(*(_shapes(analysis.graph) for analysis in variants), strict=True)
    changing = [
        (name, dimension, sorted({size or 0 for size in sizes}))
        for name, each in zip(_tensors(variants[0].graph), shapes, strict=True)
        for dimension, sizes in enumerate(zip(*each, strict=True))
        if len(set(sizes)) > 1
    ]
    are_buckets = all(size.bit_count() == 1 for *_, sizes in changing for size in sizes)
    if are_buckets and len(variants) < _RECOMPILE_LIMIT:
        return
    name, dimension, sizes = max(changing, key=lambda change: len(change[2]))
    shown = ", ".join(map(str, sizes[:_MOST_SIZES_SHOWN])) + ", ..." * (len(sizes) > _MOST_SIZES_SHOWN)
    others = f"; {len(changing)} dimensions change in all" if changing[1:] else ""
    yield _finding(
        cause,
        variants,
        "sizes",
        f"dimension {dimension} of {name} is {shown}{others}",
        Remedy(
            "source",
            f"mark what changes as dynamic: torch._dynamo.mark_dynamic(x, {dimension})",
            caveat="Kernels for dynamic sizes can be slower, above all where the last dimension is dynamic.",
        ),
        Remedy("source", "pad the inputs to a few fixed sizes"),
    )


def _for_constants(cause: str, same_sizes: list[GraphAnalysis], fewest: float) -> Iterator[Finding]:
    alike: dict[Hashable, dict[Hashable, GraphAnalysis]] = defaultdict(dict)
    for analysis in same_sizes:
        kernels = analysis.graph.kernels
        alike[tuple(map(structure, kernels))].setdefault(tuple(k.digest for k in kernels), analysis)
    for variants in alike.values():
        if len(variants) >= fewest:
            yield _finding(
                cause,
                list(variants.values()),
                "constants",
                "the graphs take the same sizes and do the same arithmetic, with other numbers in it",
                Remedy("source", "pass the Python number that changes as a tensor"),
            )


def _finding(cause: str, variants: list[GraphAnalysis], what: str, detail: str, *remedies: Remedy) -> Finding:
    ids = [analysis.graph.compile_id for analysis in variants]
    details = [
        detail,
        f"compile ids {ids[0]} to {ids[-1]}" if ids[0] else "no compile ids: these may be several functions",
    ]
    if len(variants) >= _RECOMPILE_LIMIT:
        details.append(f"by default Dynamo stops at {_RECOMPILE_LIMIT}, and runs further cases uncompiled")
    return Finding(
        rule=NAME,
        severity="note",
        confidence="high" if ids[0] else "low",
        evidence="estimated",
        message=f"one function was compiled {len(variants)} times, for different {what}",
        cause=f"{what} {cause}",
        occurrences=tuple(analysis.at() for analysis in variants),
        details=tuple(details),
        remedies=remedies,
        data={"graphs": len(variants), "differ_in": what},
    )
