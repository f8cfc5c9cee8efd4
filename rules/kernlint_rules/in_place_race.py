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
to 2.16 (pytorch#198280). The same happens after an indexed write to the tensor (pytorch#198270),
and in `_foreach` ops (pytorch#198033).

## Remedies

- For a shift, build the whole new tensor: `history.copy_(torch.cat([history[:1], history[:-1]]))`.
- For a transpose, `loop_ordering_after_fusion=False`.
- Return the new tensor, and copy it outside the compiled function.

## Not reported

Indices from the data that could keep clear of the other access, tensors that fit in one block, and `_foreach`
ops on several tensors that have dynamic sizes or, in torch 2.16, share their code.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.races import Race, races
from kernlint.analysis.launches import kernel_cause
from kernlint.inductor import faults
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import wrong_result

_TRANSPOSES = {"aten.transpose", "aten.permute", "aten.t"}
_OUTSIDE = Remedy(
    "source", "return the new values, and copy them into the tensor outside the compiled function"
)


@rule("in-place-race", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for race in races(analysis):
        run, load, store, element = race
        buffer = analysis.graph.buffers[run.launch.tensors[store.pointer or ""].buffer]
        fault, is_from_reordering = _fault(analysis, race, buffer.id)
        reorder = setting(analysis, "loop_ordering_after_fusion", False, "keeps the transposed copy")
        yield wrong_result(
            analysis,
            f"a kernel reads elements of {analysis.name_of(buffer) or buffer.name} while it overwrites them",
            fault=fault,
            cause=kernel_cause(run.kernel),
            at=run.at(load.line, op=("copy",)),
            details=[f"element {element:,} is loaded by one block and stored by another", run.origin],
            offers=[reorder if is_from_reordering else None, _OUTSIDE],
        )


def _fault(analysis: GraphAnalysis, race: Race, buffer: int) -> tuple[faults.Fault, bool]:
    """And whether it goes if Inductor leaves the order of loops alone."""
    kernel = race.run.kernel
    ops = {*kernel.source_ops, *race.run.launch.source_ops}
    if kernel.kind == "foreach" or any("_foreach" in op for op in ops):
        return faults.FOREACH_IN_PLACE, False
    first = min(analysis.launches_of(kernel))
    earlier = (analysis.kernel_at(index) for index in analysis.dataflow.writers(buffer) if index < first)
    is_after_put = any(store.indirect for writer in earlier if writer for store in writer.stores)
    if ops & _TRANSPOSES and not (race.load.indirect or race.store.indirect):
        return faults.TRANSPOSE_IN_PLACE, not (is_after_put or "aten._unsafe_view" in ops)
    return faults.COPY_AFTER_PUT if is_after_put else faults.SHIFT_IN_PLACE, False
