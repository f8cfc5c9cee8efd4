"""The backward pass draws new random numbers in place of the forward's.

## What it does

It finds a backward graph that repeats a random call of its forward graph without restoring the generator.

## Why it is bad

The gradients belong to another dropout mask than the loss does. The loss itself is as before, so nothing
shows but a model that learns worse.

## Example

```python
torch._functorch.config.activation_memory_budget = 0.5
```

Under a budget, torch 2.11 to 2.16 may recompute dropout with new seeds (pytorch#190758). With four layers of
`Linear`, `GELU` and `Dropout(0.3)`, the gradients are off by 86% of their norm.

## Remedies

- Leave `activation_memory_budget` at 1, and save memory with `torch.utils.checkpoint`, which keeps the seeds.
  Up to torch 2.13 it does not keep them under a budget.

## Not reported

A budget under which the masks or their seeds happen to be saved.
"""

from collections.abc import Iterator

from kernlint.analysis.correctness.randomness import drawn_again
from kernlint.inductor import faults
from kernlint.inductor.settings import MEMORY_BUDGET
from kernlint.rule import Finding, GraphAnalysis, Options, rule
from kernlint_rules._remedies import setting
from kernlint_rules._wrong_code import wrong_result


@rule("redrawn-random", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for call in drawn_again(analysis):
        effect = "keeps the random numbers; to save memory, use torch.utils.checkpoint"
        yield wrong_result(
            analysis,
            "the backward pass draws its random numbers anew, so the gradients are for another dropout mask",
            fault=faults.REDRAWN_RANDOM,
            cause="redrawn",
            at=analysis.at(location=call.location),
            details=[f"it calls {call.target} again, as torch does under an {MEMORY_BUDGET} below 1"],
            offers=[setting(analysis, MEMORY_BUDGET, 1.0, effect)],
        )
