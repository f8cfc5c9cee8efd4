"""A new CUDA graph is recorded for each size of the inputs, and the sizes keep changing.

## What it does

It reports a graph with symbolic sizes that runs under CUDA graphs and has seen more sizes than
`triton.cudagraph_dynamic_shape_warn_limit`, which is 8 by default. It reads torch's own warning in a log. A
capture counts the sizes itself, with or without a GPU.

## Why it is bad

A new size runs twice without replay, once to warm up and once to record. Each recording also keeps its own
memory on the GPU for good.

## Example

```python
model = torch.compile(model, mode="reduce-overhead", dynamic=True)
for tokens in batches:  # each of another length
    model(tokens)
```

## Remedies

- Pad the inputs to a few fixed sizes. In decoding, use a cache of fixed length.
- Set `triton.cudagraph_skip_dynamic_graphs`, which keeps CUDA graphs for the static graphs alone.

## Not reported

A program that lists its sizes in `triton.cudagraph_capture_sizes`, or has turned torch's warning off.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.step.compiler_events import cause_of, event_groups, place_of
from kernlint.rule import Finding, Options, ProgramAnalysis, Remedy, finding, rule

_PAD = Remedy("source", "pad the inputs to a few fixed sizes")
_SKIP = Remedy(
    "source",
    "set torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True",
    caveat="Graphs with symbolic sizes then launch each kernel from Python.",
)


@rule("cudagraph-rerecord", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for group in event_groups(program, "cudagraph-rerecord"):
        sizes = max(event.count or 0 for event in group)
        yield finding(
            "warning",
            "high",
            f"a new CUDA graph is recorded for each size of the inputs: at least {sizes} so far",
            cause=cause_of(program, group[0]),
            at=place_of(group[0]),
            details=["each new size is run twice before it is replayed, and its recording keeps memory"],
            offers=[_PAD, _SKIP],
            data={"sizes": sizes},
        )
