"""Random numbers repeat within a tensor, or differ between the forward pass and its recomputation.

## What it does

It finds two misuses of `rand4x`, the generator that torch 2.13 and 2.14 use in pointwise kernels
(pytorch#198333): a kernel that goes through the random tensor out of order, and a seed that goes to `rand4x`
in one graph and to `tl.rand` in the other.

## Why it is bad

`rand4x` counts on from its block's least offset. Out of order, blocks share most of their numbers. And it
gives other numbers than `tl.rand`, so a checkpointed dropout gets another mask in the backward pass.

## Example

```python
image + torch.randn(image.shape, device="cuda")  # channels-last: 2,016 distinct values in 32,768
checkpoint(lambda x: F.dropout(x).sum(-1), x, use_reentrant=False)
```

## Remedies

- `fallback_random=True`, or torch 2.16 or later.
- For noise, `torch.randn_like`, which keeps the layout.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.randomness import recomputed_otherwise, repeating
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import wrong_result


@rule("unsound-random", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    mismatched = {
        later.run.kernel.name: (
            later,
            "the backward pass recomputes other random numbers than the forward drew",
            f"one seed goes to {earlier.op.opcode} in the forward graph and to {later.op.opcode} here",
        )
        for earlier, later in recomputed_otherwise(analysis)
    }
    repeated = {
        draw.run.kernel.name: (
            draw,
            "a tensor's random numbers repeat from block to block",
            f"{draw.op.opcode} needs its offsets in order, and this kernel permutes them",
        )
        for draw in repeating(analysis)
    }
    for (run, op), message, detail in (repeated | mismatched).values():
        yield wrong_result(
            analysis,
            message,
            fault=faults.RAND4X,
            cause=f"{message} {kernel_cause(run.kernel)}",
            at=run.at(op.line, op=("native_dropout", "rand", "randn")),
            details=[detail, run.origin],
            offers=[setting(analysis, "fallback_random", True, "draws them with ATen's own kernels")],
        )
