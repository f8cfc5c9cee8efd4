"""A kernel loads elements that its other blocks overwrite.

## What it does

It finds a launch that loads and stores one buffer at different indices, and looks for an element that one
block changes and another needs.

## Why it is bad

Blocks run in no set order, so some read the new value in place of the old. Small tensors often come out
right, and the result can change from run to run.

## Example

```python
history[1:] = history[:-1].clone()
m.copy_(m.mT.contiguous())
```

Inductor drops the copy that makes these safe: the first in torch 2.11 to 2.14 (pytorch#197829), the second up
to 2.16 (pytorch#198280).

## Remedies

- For a shift, build the whole new tensor: `history.copy_(torch.cat([history[:1], history[:-1]]))`.
- For a transpose, `loop_ordering_after_fusion=False`.
- Return the new tensor, and copy it outside the compiled function.

## Not reported

Loads and stores through indices from the data, and tensors that fit in one block.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.races import races
from kernlint.analysis.launches import kernel_cause, origin_line
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._relief import setting
from kernlint_rules._wrong_code import line_of, wrong_result

_OUTSIDE = Remedy(
    "source", "return the new values, and copy them into the tensor outside the compiled function"
)


@rule("in-place-race", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run, load, store, element in races(analysis):
        buffer = analysis.graph.buffers[run.launch.tensors[store.pointer or ""].buffer]
        transposes = any(op in run.kernel.source_ops for op in ("aten.transpose", "aten.permute", "aten.t"))
        reorder = setting(analysis, "loop_ordering_after_fusion", False, "keeps the transposed copy")
        yield wrong_result(
            analysis,
            f"a kernel reads elements of {analysis.name_of(buffer) or buffer.name} while it overwrites them",
            fault=faults.TRANSPOSE_IN_PLACE if transposes else faults.SHIFT_IN_PLACE,
            cause=kernel_cause(run.kernel),
            at=line_of(analysis, run, load.line, "copy"),
            details=[
                f"element {element:,} is loaded by one block and stored by another",
                *origin_line(analysis, run.kernel),
            ],
            cures=[reorder if transposes else None, _OUTSIDE],
        )
