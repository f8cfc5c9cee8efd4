"""An address or an int64 value is computed in 32 bits, and does not fit.

## What it does

It finds an int32 index from the data times a stride, where the tensor is large enough to take that past 2^31.
And it works out what a kernel makes of positions from `arange`, with 32 bits and with enough.

## Why it is bad

The value wraps round. An address then points outside the tensor, which raises only if nothing is there.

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
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import wrong_result

_LONG = Remedy("source", "index with int64: ids.long()")
_PASS_IN = Remedy("source", "make the positions outside the compiled function, and pass them in as a tensor")


@rule("int32-overflow", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, product, stride, first, last in overflowing_addresses(analysis):
        yield wrong_result(
            analysis,
            f"an address is computed in 32 bits, and overflows from index {first:,}",
            fault=faults.INT32_ADDRESS,
            cause=f"index {kernel_cause(run.kernel)}",
            at=run.at(product.line),
            details=[f"the index goes up to {last:,}, and is multiplied by {stride:,}", run.origin],
            offers=[_LONG],
        )
    for run, op, value in overflowing_positions(analysis):
        yield wrong_result(
            analysis,
            "an int64 value is computed in 32 bits, and overflows",
            fault=faults.INT32_POSITION,
            cause=f"position {kernel_cause(run.kernel)}",
            at=run.at(op.line),
            details=[f"it comes from an arange, and reaches {value:,}", run.origin],
            offers=[_PASS_IN],
        )
