"""A buffer is read or returned though a part of it is never written.

## What it does

It follows each buffer that the wrapper allocates, and holds what its readers need against the most that its
writers can have covered. It goes by the dataflow alone, whatever the cause.

## Why it is bad

That part holds whatever was in the memory before, and nothing raises.

## Example

```python
a.sum(1), torch.cat([a.sum(0), b.sum(0)])  # 32,768 x 1,024
```

In torch 2.10 to 2.14 a mix-order kernel's column sum never reaches the `cat` (pytorch#193061). The gradient
of a parameter that is chunked or sliced is such a `cat`.

## Remedies

- For that fault, `triton.mix_order_reduction=False`, or torch 2.15 or later.
- For any other, keep the line out of the graph with `torch.compiler.disable`, and report it to torch.

## Not reported

A `torch.empty` that nothing writes. What a custom op, a user's kernel or a scatter gets counts as written.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.unwritten import gaps
from kernlint.inductor import faults
from kernlint.model.graph import Call
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint.text import format_bytes, short_name
from kernlint_rules._remedies import unfuse
from kernlint_rules._wrong_code import wrong_result

_DISABLE = Remedy("source", "keep this line out of the graph, with torch.compiler.disable")


@rule("unwritten-buffer", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for buffer, reader, missing, needed, dropped, is_lost_sum in gaps(analysis):
        name = reader and (reader.target if isinstance(reader, Call) else short_name(reader.kernel))
        use = f"{name} reads" if name else "the graph returns"
        yield wrong_result(
            analysis,
            f"{format_bytes(missing)} of the {format_bytes(needed)} that {use} is never written",
            fault=faults.LOST_COLUMN_SUM if is_lost_sum else None,
            cause=f"{buffer.shape} {buffer.dtype}",
            at=analysis.at(buffer=buffer),
            details=[
                f"the buffer is {analysis.name_of(buffer) or buffer.name}",
                f"nothing reads the {dropped.target} of line {dropped.location.line}" if dropped else None,
            ],
            offers=[unfuse(analysis) if is_lost_sum else _DISABLE],
        )
