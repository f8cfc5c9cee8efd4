"""A pad never writes its fill value.

## What it does

It finds a reduction fused with a pad, in which the pad's test of its position is computed and never used.

## Why it is bad

The padded places get a copy of the data.

## Example

```python
F.pad(keep.sum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32), (1, 0))  # keep is 1 x 16,384
```

These are the sequence starts of packed attention. In torch 2.11 to 2.13 they come out as `[16384, 16384]`,
not `[0, 16384]` (pytorch#189895).

## Remedies

- Pad with `torch.cat`, or use torch 2.14 or later.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.masks import unused_pad_conditions
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import wrong_result


@rule("unmasked-pad", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, op in unused_pad_conditions(analysis):
        yield wrong_result(
            analysis,
            "a pad stores data where its fill value belongs",
            fault=faults.UNMASKED_PAD,
            cause=kernel_cause(run.kernel),
            at=run.at(op.line, op=("constant_pad_nd",)),
            details=["nothing uses its test of the position", run.origin],
            offers=[Remedy("source", "pad with torch.cat and a tensor of the fill value")],
        )
