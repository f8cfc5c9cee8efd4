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

from kernlint.analysis.patterns.calls import is_custom
from kernlint.analysis.patterns.expansions import StoredExpansion, stored_expansions
from kernlint.analysis.patterns.regions import cost_of, places
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes
from kernlint_rules._remedies import inline_thin_bmm

_WHAT = {"gather": "a gather", "expansion": "an expansion", "windows": "an expansion into windows"}


@rule(
    "expanded-operand",
    replaces="subgraph",
    options={"min-mib": Option(8, "Leave out buffers smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    flow = analysis.flow
    found = stored_expansions(flow, options["min-mib"])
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
