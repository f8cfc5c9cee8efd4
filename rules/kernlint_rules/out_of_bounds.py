"""A kernel's index leaves the buffer that was allocated for it.

## What it does

It works out the address that each load and store goes up to, and each view that a library gets, and holds it
against the size of the allocation.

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

from kernlint.analysis.correctness.bounds import LongView, Overrun, long_views, overruns
from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.inductor import faults, settings
from kernlint.model.finding import Occurrence
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import wrong_result

_PADDING = "comprehensive_padding"
_DISABLE = Remedy("source", "keep this line out of the graph, with torch.compiler.disable")


@rule("out-of-bounds", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for overrun in overruns(analysis):
        run, access = overrun.run, overrun.access
        at, origin = run.at(access.line), origin_line(analysis, run.kernel)
        yield _report(analysis, overrun, f"a {access.kind}", kernel_cause(run.kernel), at, origin)
    for view in long_views(analysis):
        at, target = analysis.at(location=view.call.location), view.call.target
        yield _report(analysis, view, f"an operand of {target}", f"{target} {view.buffer.shape}", at)


def _report(
    analysis: GraphAnalysis,
    found: Overrun | LongView,
    subject: str,
    cause: str,
    at: Occurrence,
    *details: str,
) -> Finding:
    pads = settings.in_force(_PADDING, analysis.graph)
    return wrong_result(
        analysis,
        f"{subject} reaches element {found.reached:,} of a buffer that has {found.held:,}",
        fault=faults.PADDED_STRIDES if pads else None,
        cause=cause,
        at=at,
        details=[f"the buffer is {analysis.name_of(found.buffer) or found.buffer.name}", *details],
        offers=[setting(analysis, _PADDING, False, "leaves strides unpadded") if pads else _DISABLE],
    )
