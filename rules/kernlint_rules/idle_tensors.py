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
only where the peak would fall by a tenth.

## Not reported

Activations that the forward pass saved, results of collectives and custom ops, values whose inputs would
take as much room or whose kernel has other large results, and the terms of one sum, which belong to
`fusion-peak-memory`.
"""

from collections.abc import Iterator

from kernlint.analysis.grouping import is_ignored
from kernlint.analysis.patterns.idle import deferred, idle_values
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, finding, rule
from kernlint.text import format_bytes, plural

_SPLIT = Remedy(
    "source",
    "compile each block on its own, or put torch._dynamo.graph_break() between the uses of one",
    caveat="It trades time for memory: nothing fuses across the graphs, and each call costs the host more.",
)


@rule("idle-tensors", options={"min-share": Option(0.1, "Warn only if the peak would fall by this share.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    memory, peak = analysis.memory, analysis.peak_bytes
    if not (memory and memory.peak_bytes and peak):
        return
    candidates = [value for value in idle_values(analysis.flow, memory) if not is_ignored(value.at())]
    values, own_drop = deferred(candidates, memory)
    drop = analysis.step_drops({analysis.graph.id: own_drop})
    if values and drop >= options["min-share"] * peak / 2:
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
        )
