"""A kernel's index leaves the buffer that was allocated for it.

## What it does

It works out the address of each unmasked load and store in a launch's last lane, and holds it against the
size of the allocation.

## Why it is bad

The kernel reads other elements than it should, and some beyond the buffer. torch's allocator has that memory
mapped, so nothing raises.

## Example

```python
F.adaptive_avg_pool2d(x, 7).flatten(1).mean(1)  # 4 x 100 x 10 x 10
```

The reader takes the rows to be padded to 4,928 elements, and the writer left them at 4,900
(pytorch#179931). That is easy to meet in torch 2.11, and rarer in 2.13 and 2.14.

## Remedies

- `comprehensive_padding=False`, or torch 2.16 or later.

## Not reported

The same fault where every address stays inside the buffer, and indices from the data.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.bounds import overruns
from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.inductor import faults, settings
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._relief import setting
from kernlint_rules._wrong_code import line_of, wrong_result

_PADDING = "comprehensive_padding"
_DISABLE = Remedy("source", "keep this line out of the graph, with torch.compiler.disable")


@rule("out-of-bounds", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    pads = settings.in_force(_PADDING, analysis.graph)
    for run, access, buffer, reached, held in overruns(analysis):
        yield wrong_result(
            analysis,
            f"a {access.kind} reaches element {reached:,} of a buffer that has {held:,}",
            fault=faults.PADDED_STRIDES if pads else None,
            cause=kernel_cause(run.kernel),
            at=line_of(analysis, run, access.line),
            details=[
                f"the buffer is {analysis.name_of(buffer) or buffer.name}",
                *origin_line(analysis, run.kernel),
            ],
            cures=[setting(analysis, _PADDING, False, "leaves strides unpadded") if pads else _DISABLE],
        )
