"""Large tensors are computed early, and lie idle across the peak of memory.

## What it does

It finds temporaries that are written before the peak and first read well after it, and works out the peak if
each were computed just before its use.

## Why it is bad

Inductor orders kernels to fuse them and to share their inputs. Where checkpointed blocks run twice in one
graph, it recomputes several blocks at once, and checkpointing then saves much less than it should.

## Example

```python
loss = tower(x) + tower(y)  # five checkpointed blocks, in one compiled function
```

Forward and backward peaked at 4.00 GiB on an H100. With a graph break between the two calls the peak was
2.60 GiB, and the step took 3% longer.

## Remedies

Inductor cannot move work from one graph into another. Compile the block or the tower on its own, or put
`torch._dynamo.graph_break()` between its uses. That trades a little time for memory, so this is a warning
only where the peak would fall by 5%.

## Not reported

Activations that the forward pass saved, results of collectives and custom ops, values whose inputs would
take as much room or whose kernel has other large results, and the terms of one sum, which belong to
`fusion-peak-memory`.
"""

from collections.abc import Iterator

from kernlint.analysis.grouping import is_ignored
from kernlint.analysis.memory.lifetimes import Timeline, live_bytes
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.model.finding import SHARE_WITHOUT_A_REMEDY
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, finding, rule
from kernlint.text import format_bytes, plural

_LEAST_WAIT = 8  # launches and calls between a value's writer and its first reader
_LEAST_SHARE = 0.01  # of the peak
_SPLIT = Remedy(
    "source",
    "compile each block on its own, or put torch._dynamo.graph_break() between the uses of one",
    caveat="It trades time for memory: nothing fuses across the graphs, and each call costs the host more.",
)


@rule(
    "idle-tensors",
    options={"min-share": Option(SHARE_WITHOUT_A_REMEDY, "Warn only if the peak would fall by this share.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    memory, peak = analysis.memory, analysis.peak_bytes
    if not (memory and memory.peak_bytes and peak):
        return
    candidates = [value for value in _idle_values(analysis.flow, memory) if not is_ignored(value.at())]
    values, own_drop = _deferred(candidates, memory)
    drop = analysis.step_drops({analysis.graph.id: own_drop})
    if values and drop >= min(options["min-share"], SHARE_WITHOUT_A_REMEDY) * peak:
        first, total = values[0], sum(value.size for value in values)
        yield finding(
            "warning" if drop >= options["min-share"] * peak else "note",
            "medium",
            f"{plural(len(values), 'tensor')} of {format_bytes(total)} in all "
            f"{'are' if values[1:] else 'is'} computed early and idle across the peak of memory",
            cause=f"{analysis.graph.phase} graph",
            at=(value.at() for value in values),
            cost=Cost(memory_bytes=drop),
            details=(
                f"{first} ({first.extent}) is written by {first.writers[0]}",
                f"it is first read by {first.consumers[0]}",
            ),
            offers=[_SPLIT],
            data={"buffers": [value.buffer.name for value in values], "bytes": total},
            tentative=True,
        )


def _idle_values(flow: Flow, memory: Timeline) -> list[Value]:
    order = {work: position for position, work in enumerate(flow.work.values())}
    return [
        value
        for value in flow.large(_LEAST_SHARE * memory.at_least / 2**20)
        if _could_wait(value) and order[value.consumers[0]] - order[value.writers[0]] > _LEAST_WAIT
    ]


def _could_wait(value: Value) -> bool:
    """Whether its writer could run later. A collective or a custom op may have to run where it stands."""
    if not value.is_temporary or value.updated_from or len(value.writers) != 1 or not value.consumers:
        return False
    writer = value.writers[0]
    is_alone = all(other is value or other.size * 8 <= value.size for other in writer.outputs)
    return is_alone and (writer.is_generated or writer.matmul is not None)


def _deferred(values: list[Value], memory: Timeline) -> tuple[list[Value], int]:
    """Those that the peak holds, unless keeping their inputs for longer would cost as much.

    With them comes the drop in the graph's own peak, if each were computed just before it is read.
    """
    lives = {life.buffer: life for life in memory.lifetimes}
    live, moved = memory.live, list[Value]()
    waiting = sorted((value for value in values if value.id in lives), key=lambda value: -value.size)
    while True:
        peak = live.index(max(live))

        def gains(value: Value, peak: int = peak) -> bool:
            inputs = {each.id for each in value.writers[0].inputs} & lives.keys()
            kept = sum(lives[each].bytes for each in inputs if lives[each].stop <= peak)
            return lives[value.id].start <= peak < value.consumers[0].index - 1 and kept < value.size

        value = next(filter(gains, waiting), None)
        if value is None:
            return moved, memory.at_least - max(live)
        waiting.remove(value)
        moved.append(value)
        needed = value.consumers[0].index - 1
        lives[value.id] = lives[value.id]._replace(start=needed)
        for source in (lives[each.id] for each in value.writers[0].inputs if each.id in lives):
            lives[source.buffer] = source._replace(stop=max(source.stop, needed + 1))
        live = live_bytes(lives.values(), len(memory.live))
