"""A mix-order kernel adds rows past the end of its input to a column sum.

## What it does

It finds a column sum with no mask in a kernel whose XBLOCK does not divide the rows, and works out what a row
past the end adds. With dynamic sizes or coordinate descent, a kernel that is right so far draws a warning.

## Why it is bad

Those rows load zeros. Whatever the kernel computes from a zero, such as a sigmoid's 0.5, goes into each sum.

## Example

```python
y = x.sigmoid()  # 139,265 x 1,024
y.amax(-1), y.sum(0)
```

XBLOCK is 4, so in torch 2.10 to 2.14 each sum is 1.5 too large (pytorch#195845).

## Remedies

- `triton.mix_order_reduction=False`, or torch 2.15 or later.
- For rows wider than 512, a split size of 32 makes XBLOCK 1.

## Not reported

Sums to which such a row adds zero, as in the backward pass of a norm.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.masks import surplus_rows
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.inductor.settings import SPLIT_SIZE
from kernlint.rule import Finding, GraphAnalysis, Options, rule
from kernlint_rules._remedies import setting, unfuse
from kernlint_rules._wrong_code import wrong_result


@rule("unmasked-rows", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, op, rows, block, is_sure in surplus_rows(analysis):
        yield wrong_result(
            analysis,
            "a column sum takes in rows past the end of its input",
            fault=faults.UNMASKED_ROWS,
            cause=kernel_cause(run.kernel),
            at=run.at(op.line, op=("sum",)),
            details=[f"it sums {block} rows at a time with no mask, and there are {rows:,}", run.origin],
            offers=[
                unfuse(analysis),
                setting(analysis, SPLIT_SIZE, 32, "makes XBLOCK as small as it can be"),
            ],
            is_sure=is_sure,
        )
