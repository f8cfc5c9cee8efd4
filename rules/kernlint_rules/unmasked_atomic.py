"""Lanes past the end of a tensor take part in an atomic add.

## What it does

It finds an atomic add with no mask in a kernel whose block does not divide its length, and works out what a
spare lane adds. Where the block of another of its configs would divide it, that is a warning.

## Why it is bad

The sum counts elements that are not there, and how many depends on the launch config.

## Example

```python
energy.new_zeros(1).index_add(0, graph, torch.ones_like(energy))
```

With a target of one element, as for a batch of one graph, torch 2.11 counts 100 nodes as 128
(pytorch#178871).

## Remedies

- Use `sum` where the target has one element, or give it a second one.
- Torch 2.13 or later.

## Not reported

Spare lanes that add only what they loaded, which is zero.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.masks import surplus_atomics
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import wrong_result

_SUM = Remedy("source", "use sum() where the target has one element, or give it a second element")


@rule("unmasked-atomic", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, op, length, block, is_sure in surplus_atomics(analysis):
        yield wrong_result(
            analysis,
            "lanes past the end of a tensor take part in an atomic add",
            fault=faults.UNMASKED_ATOMIC,
            cause=kernel_cause(run.kernel),
            at=run.at(op.line, op=("index_add", "index_put", "scatter_add")),
            details=[f"it has no mask, for {length:,} elements in blocks of {block}", run.origin],
            offers=[_SUM],
            is_sure=is_sure,
        )
