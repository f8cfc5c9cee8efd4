"""An output layer stores its logits whole, and its loss passes over them several times.

## What it does

It follows a matmul's result into a cross entropy, or into the log-probabilities of chosen tokens, and on into
the backward pass. The cost is what the kernels over the logits and their gradient take beyond one pass, and
the memory beyond a chunk of rows.

## Why it is bad

With a vocabulary for classes, the logits are the largest tensor of the step, and are held until its peak.
They are read for the loss, read again for the gradient, and that is often copied for each of its two matmuls.
Rows whose label is ignored cost as much as the others.

## Example

```python
F.cross_entropy((hidden @ head.T).float(), labels)
```

For 8,192 tokens and a vocabulary of 128,256, the logits and their gradient take 1.96 GiB each in bfloat16.

## Remedies

- `kernlint.apply(rewrite=["loss"])`.
- Or use a fused linear cross entropy, which computes the logits and their gradient a chunk of rows at a time.

## Not reported

Graphs with no backward pass, logits that other work needs whole, as a distillation loss does, and a loss that
is computed outside the compiled graph.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.logits import Logits, stored_logits
from kernlint.analysis.patterns.regions import Region, cost_of
from kernlint.analysis.rewritten import loss_chunk_rows
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import plural

_FUSED = Remedy("source", "use a fused linear cross entropy, which never holds all the logits")


@rule("whole-logits", options={"min-mib": Option(64, "Leave out logits smaller than this many MiB.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = stored_logits(analysis.flow, options["min-mib"]) if analysis.graph.phase == "forward" else ()
    for classes, group in by_cause(found, lambda logits: logits.classes).items():
        first, cost = group[0], cost_of(list(map(_region, group)))
        size = first.values[0].size
        chunk = size * loss_chunk_rows(first.rows, classes) // first.rows
        kernels = [work for logits in group for work in logits.kernels]
        yield finding(
            "warning",
            "medium",
            f"an output layer stores its logits whole ({first.values[0].extent})",
            cause=f"{classes} classes",
            at=(*(logits.at() for logits in group), *(work.at() for work in kernels)),
            cost=Cost(cost.time_us, cost.memory_bytes and max(cost.memory_bytes - chunk, 0)),
            details=[f"{plural(len(kernels), 'kernel')} read or write them or their gradient"],
            offers=(
                knobs.rewrite(
                    "loss", "compute the layer and its loss a chunk of rows at a time", analysis.graph
                ),
                _FUSED,
            ),
            data={"rows": first.rows, "classes": classes, "bytes": size, "kernels": len(kernels)},
        )


def _region(logits: Logits) -> Region:
    """A fused loss still reads the logits once."""
    left = logits.product.flow.cost.pass_over(logits.values[0].size)
    return Region([logits.product], logits.values, sum(work.us for work in logits.kernels) - left)
