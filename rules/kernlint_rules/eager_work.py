"""Eager operators beside the compiled graphs pass tensors from one to the next, and are worth compiling.

## What it does

In a capture, it follows tensors through the elementwise operators and reductions that no `torch.compile`
covers, and through their gradients. All those between two calls of graphs are one finding. The cost is their
time, less that of kernels which store only what other work reads. Many small ones are costed at their
launches, if the step waits for its host.

A mask that each step builds at full size is a finding of its own.

## Why it is bad

Each operator writes its whole result, and the next reads it again. Compiled, they would be a kernel or two,
and what lies between them would never be stored.

## Example

```python
logits = 30 * torch.tanh(head(compiled_body(x)).float() / 30)
blocks = create_block_mask(allowed, batch, None, 8192, 8192)  # builds the whole mask first
```

A step with the second line took 4.19 ms on an H100, and 0.89 ms with `torch.compile(create_block_mask)`.

## Remedies

- Compile the function that holds them, or move them into a compiled one.
- Build a mask that never changes once, before the loop. For a causal one, pass `is_causal=True`.
- For a loop over the weights, use the `torch._foreach_` operators.

## Not reported

Matmuls, attention, convolutions, sorts, collectives and custom ops; an operator that stands alone; the
optimizer, which belongs to `unfused-optimizer`; functions that `graph-break` or `recompile-limit` explains;
and work under 1% of the step, or 5% in a capture that is too old to tell its tensors apart.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from kernlint.analysis.eager.fusion import Fusion, fusions, saving
from kernlint.analysis.eager.reporting import (
    eager_flows,
    is_worth_telling,
    module_names,
    operator_names,
    places_of,
)
from kernlint.analysis.grouping import connected, is_ignored
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Tensor
from kernlint.model.run import UserLine
from kernlint.rule import Finding, Option, Options, ProgramAnalysis, Remedy, finding, grouped, rule
from kernlint.text import format_bytes, format_shape, plural

_SHORTEST_SIDE = 128  # of a mask
_FAR_SMALLER = 16  # than a mask are the tensors that it is made from, and a summary of it
_MANY_WEIGHTS = 8
_LEAST_GUESSED_SHARE = 0.05  # where the capture does not say which tensors are the same
_COMPILE = Remedy(
    "source", "compile the function that holds these operators, or move them into a compiled one"
)
_FOREACH = Remedy("source", "replace the loop over the weights with torch._foreach_ operators on all of them")
_BLOCK_MASK = Remedy(
    "source",
    "compile what builds it, so that the whole mask is never stored",
    code="torch.compile(create_block_mask)",
)
_IF_THE_SAME = Remedy("source", "if it is the same in every step, build it once")
_ONCE = Remedy("source", "build it once before the loop, at the largest length, and slice it")
_CAUSAL = Remedy("source", "if it is a causal mask for attention, pass is_causal=True", code="is_causal=True")
_INSIDE = Remedy("source", "build it inside the compiled function, from the small tensors that it is made of")


@rule(
    "eager-work",
    scope="program",
    options={"min-mib": Option(16, "Leave out the GPU time of operators that together move less, in MiB.")},
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step = program.whole_step
    if step is None or not step.analyses:
        return

    def is_wanted(work: StepWork) -> bool:
        place = work.place
        is_explained = work.phase == "optimizer" or place.eager_function
        return not (is_explained or is_ignored(outside_graphs(step.location, place.line)))

    stretches: list[list[Fusion]] = []
    others: list[Fusion] = []  # gradients, and what only counts for the peak
    for flow in eager_flows(step, in_optimizer=False):
        for phase, stretch in groupby(flow.round.work.values(), lambda work: work.call and work.phase):
            found = [each for each in fusions(flow, stretch, is_wanted) if each.work[1:]] if phase else []
            if phase == "backward" or not flow.round.frequency:
                others += found
            else:
                masks = grouped(found, lambda each: _mask(each) is not None)
                stretches += [*([each] for each in masks.pop(True, ())), *masks.values()]
    at_line = grouped(others, lambda each: max(each.work, key=lambda work: work.us).place.line)
    for repeats in connected(stretches, _links):
        found = [fusion for stretch in repeats for fusion in stretch]
        lines = dict.fromkeys(work.place.line for fusion in found for work in fusion.work)
        found += [fusion for line in lines for fusion in at_line.pop(line, ())]
        has_gradients = any(fusion.work[0].phase == "backward" for fusion in found)
        calls = sum(stretch[0].flow.round.frequency for stretch in repeats) * (1 + has_gradients)
        yield from _finding(step, found, calls, options["min-mib"] * 2**20)


def _links(stretch: list[Fusion]) -> set[tuple[bool, UserLine | None]]:
    """Stretches that share a line are one finding, unless only one of them builds a mask."""
    is_mask = _mask(stretch[0]) is not None
    return {(is_mask, work.place.line) for fusion in stretch for work in fusion.work}


def _finding(step: WholeStep, found: list[Fusion], calls: float, least_bytes: float) -> Iterator[Finding]:
    """`calls` is how many more calls of graphs a step would make."""
    timed = [each for each in found if each.flow.round.frequency]
    first = max(timed, key=lambda each: (each.work[0].phase == "forward", each.us))
    mask, host = _mask(first), step.cost.constants.host
    is_constant = mask is not None and not first.inputs
    recomputed = {value for each in timed for value in each.recomputed}
    gpu_us, host_us, count = 0.0, -calls * host.graph_us, 0.0
    lost: dict[StepWork, float] = {}
    for each in timed:
        frequency = each.flow.round.frequency
        saved = each.us if is_constant else each.us - each.compiled_us(step.cost, recomputed)
        gpu_us += frequency * saved * (sum(work.bytes_moved or 0 for work in each.work) >= least_bytes)
        host_us += frequency * (sum(work.host_us for work in each.work) - host.launch_us)
        count += frequency * len(each.work)
        lost |= {work: frequency * work.us for work in each.work}
    cost = saving(step, found, gpu_us, host_us)
    is_in_doubt = not first.flow.has_blocks and (cost.time_us or 0) < _LEAST_GUESSED_SHARE * step.wall_us
    if is_in_doubt or not is_worth_telling(step, cost):
        return
    largest = max(value.tensor.bytes or 0 for each in timed for value in each.values)
    names = operator_names(lost)
    operators = plural(max(round(count), 2), "eager operator")
    message = f"{operators} pass tensors of up to {format_bytes(largest)} along"
    if mask:
        message = f"eager code builds a mask of {format_shape(mask.shape)} at full size in each step"
    yield finding(
        "warning",
        "medium",
        message,
        cause="mask" if mask else " ".join(sorted(operator_names(dict.fromkeys(first.work, 0)))),
        at=places_of(step, lost),
        cost=cost,
        details=[
            f"no compiled graph holds them: {', '.join(names[:8])}{' and others' * bool(names[8:])}",
            f"mostly in {', '.join(modules)}" if (modules := module_names(lost)[:3]) else None,
            f"its tensors take up to {format_bytes(largest)} each" if mask else None,
            "their gradients are among them" if any(work.phase == "backward" for work in lost) else None,
            "the GPU waits for the host to launch them" if (cost.time_us or 0) > max(gpu_us, 0) else None,
        ],
        offers=_remedies(first, timed, mask),
        data={"ops": names, "calls": round(count), "bytes": largest, "mask": mask and mask.shape},
    )


def _remedies(first: Fusion, found: Sequence[Fusion], mask: Tensor | None) -> list[Remedy]:
    if mask is None:
        on_weights = all(any(value.block in each.flow.roles for value in each.inputs) for each in found)
        return [_FOREACH, _COMPILE] if on_weights and len(found) >= _MANY_WEIGHTS else [_COMPILE]
    if all(_FAR_SMALLER * (value.tensor.elements or 0) <= (mask.elements or 0) for value in first.results):
        return [_BLOCK_MASK, _IF_THE_SAME]
    return [_INSIDE, _IF_THE_SAME] if first.inputs else [_ONCE, _CAUSAL]


def _mask(fusion: Fusion) -> Tensor | None:
    """Booleans or a triangle, for every pair of positions, made from next to nothing."""

    def is_mask(tensor: Tensor, writer: StepWork | None) -> bool:
        sides = (tensor.shape or ())[-2:]
        is_triangle = writer and writer.call and writer.call.target.startswith(("aten.tril", "aten.triu"))
        is_wide = len(sides) == 2 and all((side or 0) >= _SHORTEST_SIDE for side in sides)
        return is_wide and bool(tensor.dtype == "bool" or is_triangle)

    masks = [value.tensor for value in fusion.values if is_mask(value.tensor, value.writer)]
    mask = max(masks, key=lambda tensor: tensor.elements or 0, default=None)
    if mask is None or any(work.call and "rand" in work.call.target for work in fusion.work):
        return None
    return mask if _FAR_SMALLER * sum(fusion.inputs.values()) <= (mask.elements or 0) else None
