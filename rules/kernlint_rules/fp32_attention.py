"""Flex attention runs on float32 queries, keys and values.

## What it does

It finds the kernels of `flex_attention` whose inputs are float32, and costs them against half precision,
forward and backward. It is a note where TF32 is allowed and nothing else in the graph is in half precision.

## Why it is bad

By default those kernels multiply float32 without the tensor cores, and even with TF32 they take smaller
blocks at half the rate. A norm or a rotary embedding in float32 before the call is enough to cause it.

## Example

```python
flex_attention(q.float(), k.float(), v.float(), block_mask=blocks)
```

## Remedies

- Cast the queries, keys and values to bfloat16 or float16. The softmax and the sums stay in float32.
- Or allow TF32, with `torch.set_float32_matmul_precision("high")`.

Both change the results, so no rewrite does this. Ignore the rule if full precision is intended.

## Not reported

`scaled_dot_product_attention`, whose float32 kernel uses the tensor cores.
"""

from collections.abc import Iterator

from kernlint.analysis.arithmetic import AttentionShape, template_shape
from kernlint.analysis.patterns.flow import Flow
from kernlint.analysis.patterns.regions import Region, in_both_passes, places
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import plural
from kernlint_rules._remedies import ALLOW_TF32

_CAST = Remedy("source", "cast the queries, keys and values to bfloat16 before the call", code=".bfloat16()")


@rule("fp32-attention", replaces="kernel")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    if not (regions := in_both_passes(analysis, _wide_kernels)):
        return
    kernel = regions[0].work[0].kernel
    is_exact = kernel is not None and "'ieee'" in kernel.source
    is_mixed = any(buffer.dtype in HALF_PRECISION for buffer in analysis.graph.buffers)
    yield finding(
        "warning" if is_exact or is_mixed else "note",
        "high" if is_mixed else "medium",
        f"flex attention runs in float32{', without tensor cores' * is_exact}",
        cause="flex attention",
        at=places(regions),
        cost=Cost(sum(region.saved_us for region in regions)),
        details=(
            f"{plural(len(regions), 'launch', 'launches')}, gradients included",
            "other tensors of the graph are in half precision" if is_mixed else None,
        ),
        offers=(_CAST, ALLOW_TF32 if is_exact else None),
        data={"tf32": not is_exact, "launches": len(regions)},
    )


def _wide_kernels(flow: Flow) -> Iterator[Region]:
    for work in flow.work.values():
        shape = template_shape(work.kernel, work.launch) if work.kernel else None
        if isinstance(shape, AttentionShape) and shape.dtype == "float32":
            narrow = flow.cost.shaped(shape._replace(dtype="bfloat16"), work.size / 2).us
            yield Region([work], [], max(work.us - narrow, 0))
