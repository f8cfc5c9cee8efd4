"""A gather or an expansion is stored only for a library call to read.

## What it does

It finds a kernel that only gathers or repeats a tensor, where every reader of the result is a library call
that takes little longer than the copy itself.

## Why it is bad

A generated kernel would index the original as it goes. A library call needs its operand in memory, so every
repeat is written and read again, and takes room.

## Example

```python
torch.einsum("ti,taoi->tao", x, experts[chosen])  # each token's experts' weights
```

For 16 tokens that choose 2 of 8 experts of 4,096 x 2,048, 128 MiB of weights become a buffer of 512 MiB.

## Remedies

| Stored | Read by | Remedy |
|---|---|---|
| Gathered weights | A `bmm` of one row each | Multiply and sum, or `coordinate_descent_tuning` |
| Gathered weights | Another `bmm` | Sort the rows by index, and use `torch._grouped_mm` |
| Gathered or repeated rows | A matmul | Multiply first, then gather or repeat |
| A broadcast matrix | A `bmm` | `einsum`, which folds that dimension into the other operand's rows |
| Sliding windows | A matmul | A convolution |
| Gathered pages | Attention | `flex_attention` over the whole cache, or a paged kernel |

## Not reported

An embedding or a reordering that feeds a matmul, and a copy for a call that has much more to compute.
Repeated key heads belong to `repeated-kv`.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.attention import repeat_factor, repeats
from kernlint.analysis.patterns.calls import is_custom
from kernlint.analysis.patterns.flow import Store, Value, Work
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, Pattern
from kernlint.analysis.patterns.regions import Region, cost_of, places
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor
from kernlint.model.rewrite_ops import rewrite_op
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes
from kernlint_rules._remedies import inline_thin_bmm

Kind = Literal["gather", "expansion", "windows"]
# A cast, a scale as for quantized weights, or padding.
_MOVES = (POSITION, Pattern([*PASSES_THROUGH, "mul"]), Pattern(["where"], (POSITION,)))
_OPS = ("index", "index_select", "gather", "embedding", "im2col", "repeat", "expand")
_SMALLEST_MATRIX = 64  # rows and columns of a gathered matrix that is a weight, not a token's few vectors
_WHAT = {"gather": "a gather", "expansion": "an expansion", "windows": "an expansion into windows"}


class StoredExpansion(NamedTuple):
    kind: Kind
    region: Region
    value: Value
    source: Tensor
    reader: Work

    def at(self) -> Occurrence:
        return self.region.at()


@rule(
    "expanded-operand",
    replaces="subgraph",
    options={"min-mib": Option(8, "Leave out buffers smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow = analysis.flow
    found = list(flow.find(_expansion, options["min-mib"]))
    heads = {repeat.store.value for repeat in repeats(flow, options["min-mib"])} if found else ()
    found = [each for each in found if each.value not in heads]  # those have remedies of their own
    for (kind, reader), group in by_cause(found, lambda each: (each.kind, each.reader.name)).items():
        group.sort(key=lambda each: -each.value.size)
        first, regions = group[0], [each.region for each in group]
        is_thin = reader == "bmm" and 1 in (first.reader.matmul_sides or ())[1:3]
        remedy, source = _remedy(first, is_thin), flow[first.source]
        yield finding(
            "warning" if first.value.on_gpu else "note",
            "high" if first.reader.matmul else "medium",
            f"{_WHAT[kind]} of {format_bytes(first.value.size)} is stored only for {reader} to read",
            cause=f"{kind} for {reader}",
            at=places(regions),
            cost=cost_of(regions),
            details=(
                f"it is taken from {source} ({source.extent})",
                f"read by {first.reader.product if first.reader.matmul else reader}",
            ),
            offers=(
                Remedy("source", remedy) if remedy else None,
                inline_thin_bmm(analysis) if is_thin else None,
            ),
            data={"kind": kind, "bytes": first.value.size, "source_bytes": source.size, "reader": reader},
        )


def _remedy(found: StoredExpansion, is_thin: bool) -> str | None:
    sides, is_gather = found.reader.matmul_sides, found.kind == "gather"
    if sides and found.kind == "windows":
        return "use a convolution in place of unfold and a matmul"
    if is_thin:
        return "write the bmm, which has a dimension of 1, as a multiply and a sum: that reads in place"
    if sides and (sides[0] == 1 or (is_gather and len(found.source.shape or ()) == 2)):
        return f"multiply first, and {'gather' if is_gather else 'repeat'} the rows of the product"
    if sides and is_gather:
        return "sort the rows by their index and use torch._grouped_mm, or loop over the matrices"
    if sides:
        return "fold the broadcast dimension into the other operand's rows, as torch.einsum does"
    if "attention" in found.reader.name and is_gather:
        return "attend over the cache where it lies, with flex_attention and a block mask, or a paged kernel"
    if "attention" in found.reader.name:
        return "pass a view from .expand(), or fold the queries that share it into the rows of one head"
    return "pass the op the original, and index it inside" if is_custom(found.reader) else None


def _expansion(value: Value) -> StoredExpansion | None:
    store, readers = value.store, value.readers
    if not store or value.is_result or not readers or store.kernel.kind != "pointwise" or store.is_scatter:
        return None
    if not all(work.call and work.writes and not work.is_collective for work in readers):
        return None
    if any(rewrite_op(work.name) for work in readers):
        return None  # a rewrite has chosen to store it
    loads, source = store.expression.loads, max(store.sources, key=lambda t: t.elements or 0, default=None)
    if source is None or not source.elements or not store.expression.only(*_MOVES):
        return None
    grows = value.elements >= 2 * source.elements
    kind: Kind = "gather" if _gathers(store, grows) else "expansion"
    if store.work.comes_from("im2col") or store.work.comes_from("unfold"):
        kind = "windows"
    if kind != "gather" and not (grows and len(loads) == 1):
        return None
    if kind == "expansion" and loads[0].guarded:
        return None  # padding
    if kind == "gather" and not grows and readers[0].matmul and not _holds_matrices(value, readers[0]):
        return None  # as many rows as there are to multiply: an embedding, or tokens in another order
    if any(_repeats_heads(store, reader) for reader in readers):
        return None
    # Beside a call that has much to compute, reading the operand costs nothing, and a rewrite rarely pays.
    written = store.work.time_for(value.size + min(value.size, source.bytes or 0))
    if 2 * written < min(value.flow.analysis.times[work.index].healthy_us for work in readers):
        return None
    shrinks = 1 - min(source.elements / value.elements, 1)
    saved = written + sum(work.time_for(value.size) * shrinks for work in readers)
    region = Region([store.work, *readers], [value], saved, _OPS)
    return StoredExpansion(kind, region, value, source, readers[0])


def _gathers(store: Store, grows: bool) -> bool:
    """By loaded indices, or by indices that follow from positions, as a table of relative positions has."""
    loads, ops = store.expression.loads, store.work.source_ops
    by_position = grows and len(loads) == 1 and not {"aten.index", "aten.embedding"}.isdisjoint(ops)
    return by_position or all(load.indirect for load in loads)


def _repeats_heads(store: Store, reader: Work) -> bool:
    """Whether it is grouped-query attention, for which the repeats can be what keeps the kernel fused."""
    operands = (t for t in reader.reads if t.buffer == store.target.buffer and len(t.shape or ()) == 4)
    return "attention" in reader.name and any(repeat_factor(store, tensor, 1) > 1 for tensor in operands)


def _holds_matrices(value: Value, matmul: Work) -> bool:
    shapes = [tensor.shape or () for tensor in matmul.matmul or () if tensor.buffer == value.id]
    return any(len(shape) == 3 and all((n or 0) >= _SMALLEST_MATRIX for n in shape[1:]) for shape in shapes)
