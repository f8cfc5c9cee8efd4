"""The optimizer goes through the weights and its state several times, where once would do.

## What it does

In a capture, it finds an optimizer's step that runs as separate eager operators, with `foreach` or weight by
weight. The cost is their time, less that of one fused pass. It also counts the temporaries, if they make the
peak, and the launches, if the step waits for its host.

## Why it is bad

On CUDA torch's optimizers default to `foreach`, in which AdamW takes eight passes and a temporary as large as
the weights. That time does not shrink with the batch, so it weighs most on a large model with a small one.

## Example

```python
optimizer = torch.optim.AdamW(model.parameters())
```

## Remedies

- For `Adam`, `AdamW` and `SGD`, pass `fused=True`. The rounding changes a little.
- For any other, compile the step. Give it the learning rate as a tensor, or each new value recompiles it.

## Not reported

A fused or compiled step, plain SGD, the matmuls of an optimizer such as Muon, a step that `graph-break` or
`recompile-limit` explains, and a cost under 1% of the step.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kernlint.analysis.eager.flow import EagerValue
from kernlint.analysis.eager.fusion import Fusion, fusions, saving
from kernlint.analysis.eager.reporting import eager_flows, is_worth_telling, operator_names, places_of
from kernlint.analysis.operator_families import plain_name
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.model.graph import Call, Tensor
from kernlint.rule import Finding, Options, ProgramAnalysis, Remedy, finding, grouped, rule
from kernlint.text import format_bytes, plural

# The operators of those optimizers of torch that have a fused form on CUDA.
_SGD = {"add", "mul", "neg", "clone"}
_ADAM = _SGD | {"zeros_like", "lerp", "addcmul", "addcdiv", "sqrt", "div", "maximum"}
_FUSE = Remedy("source", "give the optimizer fused=True", code="fused=True")
_COMPILE = Remedy(
    "source",
    "compile the optimizer's step",
    code="torch.compile(optimizer.step)",
    caveat="Give it the learning rate as a tensor, or each new value recompiles it.",
)


@rule("unfused-optimizer", scope="program")
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    if (step := program.whole_step) is None:
        return
    flows = (flow for flow in eager_flows(step, in_optimizer=True) if flow.has_blocks)
    every = (each for flow in flows for each in fusions(flow, flow.round.work.values(), _is_update))
    for kind, found in grouped((each for each in every if each.work[1:]), _kind).items():
        timed = grouped((each for each in found if each.flow.round.frequency), lambda each: each.flow.round)
        times = {work: at.frequency * work.us for at, own in timed.items() for f in own for work in f.work}
        gpu_us = host_us = count = 0.0
        for within, own in timed.items():
            work, fused = [work for each in own for work in each.work], _fused(step, own)
            gpu_us += within.frequency * (sum(one.us for one in work) - step.cost.call(fused).us)
            host_us += within.frequency * (sum(one.host_us for one in work) - step.cost.host_us(fused))
            count = max(count, len(work))
        if timed and is_worth_telling(step, cost := saving(step, found, gpu_us, host_us)):
            moved, names = sum(one.bytes_moved or 0 for one in work), operator_names(times)
            needed = step.cost.call(fused).bytes_moved
            yield finding(
                "warning",
                "medium" if kind is None else "high",
                f"the optimizer is not fused: its step is {plural(round(count), 'eager operator')}",
                cause=kind or "another optimizer",
                at=places_of(step, times),
                cost=cost,
                details=[f"they move {format_bytes(moved)}, where {format_bytes(needed)} would do"],
                offers=[_FUSE if kind else _COMPILE],
                data={"ops": names, "calls": round(count), "bytes": moved},
            )


def _is_update(work: StepWork) -> bool:
    return work.phase == "optimizer" and not work.place.eager_function


def _kind(fusion: Fusion) -> str | None:
    """None unless it is torch's own, and takes `fused=True`. NAdam has two `addcdiv`, and RAdam none."""
    ops = Counter(plain_name(work.call).removeprefix("_foreach_") for work in fusion.work if work.call)
    if not fusion.work[0].place.in_optimizer:
        return None
    if ops.keys() <= _ADAM and ops["addcdiv"] == ops["lerp"] == ops["sqrt"] > 0:
        return "Adam"
    return "SGD" if ops.keys() <= _SGD else None


def _fused(step: WholeStep, found: Sequence[Fusion]) -> Call:
    """One call that reads and writes what they change, and only reads the rest."""

    def tensors(values: Iterable[EagerValue]) -> tuple[Tensor, ...]:
        return tuple(value.tensor for value in values)

    changed = [value for each in found for value in each.results]
    blocks = {value.block for value in changed}
    read = tensors(value for each in found for value in each.inputs if value.block not in blocks)
    weights = tensors(value for value in changed if found[0].flow.roles.get(value.block) == "weights")
    state = tensors(value for value in changed if found[0].flow.roles.get(value.block) != "weights")
    lists = (weights or state, read, state if weights else ())
    return Call("op", "aten._fused_adamw_", lists, {}, (*weights, *read, *state), (), step.location)
