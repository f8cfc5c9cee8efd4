"""An indexed write goes into a broadcast tensor, and so into every row.

## What it does

It finds an index that a kernel checks against its bound and never uses, beside a store that the lanes of
different indices make to one place.

## Why it is bad

The rows share their memory, so each gets the updates that were meant for the others.

## Example

```python
(start * 2).expand(4, -1).index_add(0, rows, update)
```

Torch 2.11 to 2.13 updates all four rows (pytorch#183986).

## Remedies

- Use `repeat` in place of `expand`, or torch 2.14 or later.

## Not reported

An index along a dimension that is not the broadcast one. Its code is that of a right sum over the rows.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.masks import unused_indices
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import wrong_result


@rule("scatter-into-broadcast", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, store, rows in unused_indices(analysis):
        yield wrong_result(
            analysis,
            f"an indexed write lands in all {rows:,} rows of a broadcast tensor",
            fault=faults.SCATTER_INTO_BROADCAST,
            cause=kernel_cause(run.kernel),
            at=run.at(store.line, op=("index_add", "index_put", "scatter")),
            details=["the index is checked, and is no part of the address", run.origin],
            offers=[Remedy("source", "make the tensor that is written with repeat(), not expand()")],
        )
