"""Eager code waits for the GPU again and again in a step, and the GPU idles after each wait.

## What it does

In a capture, it finds `.item()`, a tensor used as a condition, ops whose size depends on data, and blocking
copies. It replays the step with the host and the GPU side by side, with those waits and without them.

## Why it is bad

The host normally queues work well ahead of the GPU. A wait empties the queue, and the GPU then has nothing to
do until the next launch arrives.

## Example

```python
total = sum(p.grad.norm().item() ** 2 for p in model.parameters())
```

## Remedies

- Keep values as tensors, and read them all at once, or only in the steps that log.
- Choose with `torch.where`, and mask instead of selecting.
- Copy with `non_blocking=True`, or make small tensors on the card.

## Not reported

Waits inside graphs, which belong to `host-sync`, and at their breaks. A cost under 0.2 ms or 1% of the step.
Nearly every loop reads its loss, so lines that wait once for each batch count only from 0.5 ms and a tenth of
the step. Hosts differ by a factor of two, and so does the cost.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from kernlint.analysis.eager.reporting import is_worth_telling, operator_names, places_of
from kernlint.analysis.grouping import is_ignored
from kernlint.analysis.patterns.calls import is_sized_by_data
from kernlint.analysis.step.stalls import is_transfer, stalled_us, waits_for_gpu
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.analysis.step.work import StepWork
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import plural

_LEAST_US, _LEAST_ONCE_US = 200, 500
_VALUE = (
    "keep the values as tensors, and read them together or only in steps that log; choose with torch.where"
)
_SIZE = "keep the size fixed: mask with torch.where instead of selecting"
_TO_CARD = "copy with non_blocking=True, or make the tensor on the card, once"


@rule(
    "eager-sync",
    scope="program",
    options={
        "min-once-share": Option(0.1, "Leave out waits that come once a batch under this share of the step.")
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step = program.whole_step
    if step is None or not step.rates.known:
        return
    breaks = {event.line for event in program.compiler_events if event.kind == "graph-break" and event.line}
    graph_us = step.cost.constants.host.graph_us
    counts: dict[bool, dict[StepWork, float]] = {True: {}, False: {}}  # by whether their line repeats
    lost = dict.fromkeys(counts, 0.0)
    for within in step.rounds:
        work = list(within.work.values())
        waits = set(filter(waits_for_gpu, work))
        ours = [one for one in work if one in waits and not _is_explained(step, one, breaks)]
        times = Counter((one.place.line, one.call and one.call.target) for one in ours)
        batches = 2 * within.runs("forward")  # a line may move both the inputs and the labels
        for repeats in counts:
            own = [
                one
                for one in ours
                if (times[one.place.line, one.call and one.call.target] > batches) == repeats
            ]
            before, waits = stalled_us(work, waits, graph_us) if own else 0, waits.difference(own)
            lost[repeats] += within.frequency * (before - stalled_us(work, waits, graph_us)) if own else 0
            counts[repeats] |= dict.fromkeys(own, within.frequency)
    least = {True: _LEAST_US, False: max(_LEAST_ONCE_US, options["min-once-share"] * step.wall_us)}
    for repeats, found in counts.items():
        if found and lost[repeats] >= least[repeats] and is_worth_telling(step, cost := Cost(lost[repeats])):
            count, names = max(round(sum(found.values())), 1), operator_names(found)
            yield finding(
                "warning",
                "medium",
                f"eager code waits for the GPU {plural(count, 'time')} a step",
                cause="repeated" if repeats else "once a batch",
                at=places_of(step, found),
                cost=cost,
                details=["after each wait the GPU idles until the host is ahead again"],
                offers=[Remedy("source", text) for text in dict.fromkeys(map(_remedy, found))],
                data={"ops": names, "waits": count},
            )


def _is_explained(step: WholeStep, wait: StepWork, breaks: Collection[object]) -> bool:
    place = wait.place
    return (
        bool(place.eager_function)
        or place.line in breaks
        or is_ignored(outside_graphs(step.location, place.line))
    )


def _remedy(wait: StepWork) -> str:
    if wait.call and is_transfer(wait):
        return _VALUE if wait.call.writes[0].host else _TO_CARD
    return _SIZE if wait.call and is_sized_by_data(wait.call) else _VALUE
