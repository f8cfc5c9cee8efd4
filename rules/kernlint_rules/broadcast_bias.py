"""`baddbmm` writes its bias over the whole result, before it multiplies.

## What it does

It finds a `baddbmm` whose first argument is broadcast, and whose result only generated kernels read.

## Why it is bad

cuBLAS adds only to what the result already holds. So torch first copies the bias into every row, with a slow
general kernel, and the matmul reads that back. The kernel that follows could add the bias at no cost.

## Example

```python
F.gelu(torch.baddbmm(bias, x, w))  # a row of biases for each expert
```

Four layers of 32 experts with 640 tokens each took 2.17 ms on an H100, and 1.55 ms as `bmm(x, w) + bias`.

## Remedies

- `kernlint.apply(rewrite=["matmul"])`.
- Or write `torch.bmm(x, w) + bias`.

## Not reported

An addend as large as the result, and a result that is returned or goes to another library call.
"""

from collections.abc import Iterator

from kernlint.analysis.arithmetic import MatmulShape, call_shape
from kernlint.analysis.patterns.flow import Work
from kernlint.model.graph import Tensor
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import format_bytes

_CODE = "torch.bmm(x, w) + bias"


@rule("broadcast-bias", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for work, call in analysis.flow.calls if analysis.flow.has_gpu else ():
        shape = call_shape(call)
        if not (
            isinstance(shape, MatmulShape) and shape.adds_a_matrix and _could_add_later(work, call.args[0])
        ):
            continue
        before, after = (
            analysis.cost.shaped(shape._replace(adds_a_matrix=adds), work.size).us for adds in (True, False)
        )
        yield finding(
            "warning",
            "high",
            f"baddbmm first copies a broadcast bias over {format_bytes(call.writes[0].bytes)}",
            cause="baddbmm",
            at=work.at(),
            cost=Cost(work.us * (1 - after / before)),
            details=[work.product],
            offers=(
                knobs.rewrite("matmul", "let the next kernel add the bias", analysis.graph),
                Remedy("source", f"write it as {_CODE}", code=_CODE),
            ),
            data={"bytes": call.writes[0].bytes},
        )


def _could_add_later(work: Work, bias: object) -> bool:
    if not (isinstance(bias, Tensor) and bias.elements and work.writes and work.call):
        return False
    result, is_ignored = work.outputs[0], work.call.kwargs.get("beta") == 0
    is_fused = bool(result.readers) and all(reader.is_generated for reader in result.readers)
    return (
        2 * bias.elements <= (work.writes[0].elements or 0)
        and is_fused
        and not (result.is_result or is_ignored)
    )
