"""An address or an int64 value is computed in 32 bits, and does not fit.

## What it does

It finds an int32 product of a constant with an index whose range takes it past 2^31: an index from the data
times a stride, or a position from `arange` times a number.

## Why it is bad

The product wraps round. An address then points outside the tensor, which raises only if nothing is there.

## Example

```python
F.embedding(int32_ids, table)  # 540,000 x 4,096: wrong from row 524,288
torch.arange(4096, device="cuda") * 1_000_003 % 977
```

The first is wrong up to torch 2.16, and in 2.11 so is all indexing with int32 (pytorch/torchtitan#2430). The
second is wrong in 2.11 to 2.16 (pytorch#175966).

## Remedies

- Index with `ids.long()`.
- Pass the positions into the compiled function as a tensor.

## Not reported

Positions in a kernel that has int32 values of the program's own, which may be meant to wrap.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.overflow import overflowing_addresses, overflowing_positions
from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import line_of, wrong_result

_KINDS = (
    (overflowing_addresses, "an address", "index", faults.INT32_ADDRESS, "index with int64: ids.long()"),
    (
        overflowing_positions,
        "an int64 value",
        "position",
        faults.INT32_POSITION,
        "make the positions outside the compiled function, and pass them in as a tensor",
    ),
)


@rule("int32-overflow", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for find, subject, factor_name, fault, cure in _KINDS:
        for run, product, factor, reached in find(analysis):
            first = -(-(2**31) // abs(factor))
            yield wrong_result(
                analysis,
                f"{subject} is computed in 32 bits, and overflows from {factor_name} {first:,}",
                fault=fault,
                cause=f"{factor_name} {kernel_cause(run.kernel)}",
                at=line_of(analysis, run, product.line),
                details=[
                    f"the {factor_name} goes up to {reached:,}, and is multiplied by {factor:,}",
                    *origin_line(analysis, run.kernel),
                ],
                cures=[Remedy("source", cure)],
            )
