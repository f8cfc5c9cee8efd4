"""A fused `cat` computes every one of its inputs for every element, and keeps one.

## What it does

It finds a kernel that selects between three or more inputs by ranges of an index, and does real arithmetic
on each of them before it selects.

## Why it is bad

A mask skips a branch's load but not its arithmetic, so eight branches do eight times the work.

## Example

```python
F.layer_norm(torch.cat([F.gelu(p) for p in parts], -1), shape)
```

With eight parts of 4,096 rows this takes 1.06 ms on an H200, ten times what its bytes need. Storing the
concatenation first still fuses the branches, and takes 0.95 ms and more memory.

## Remedies

None is sure to pay, so it warns from 5% of the step. Time each.

- Concatenate first and apply the arithmetic once afterwards, where every input gets the same.
- Lower `max_complex_pointwise_cat_inputs` (torch 2.13 and later) and `max_pointwise_cat_inputs`. Before 2.13
  no setting stops a cat of eight inputs or fewer from being fused.

## Not reported

Two branches, as in rotary embeddings; plain copies; padding.
"""

from collections.abc import Iterator
from functools import partial

from kernlint.analysis.cost.faults import branches_of, thinned
from kernlint.analysis.cost.instructions import mix_of
from kernlint.analysis.launches import kernel_cause, launch_groups
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, finding, rule

_FEWEST_BRANCHES = 3
_LEAST_WORK = 4  # instructions a branch
_CAT_FIRST = Remedy("source", "concatenate first and compute once afterwards, if every input gets the same")


@rule("branchy-cat", replaces="operation")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, "pointwise", "reduction", "persistent_reduction"):
        kernel = group.kernel
        if len({load.pointer for load in kernel.loads if load.guarded}) < _FEWEST_BRANCHES:
            continue
        if kernel.source_ops and not {"aten.cat", "aten.stack"}.intersection(kernel.source_ops):
            continue
        branches = branches_of(kernel)
        count = max(sum(loop == other for other, _ in branches) for loop, _ in branches)
        ops = [op for ops in branches.values() for op in ops]
        per_branch = sum(sum(mix_of(kernel.ops, op)) for op in ops) / len(branches)
        if count < _FEWEST_BRANCHES or per_branch < _LEAST_WORK:
            continue
        limits = dict.fromkeys(("max_complex_pointwise_cat_inputs", "max_pointwise_cat_inputs"), count - 1)
        summary = f"limit fused cats to {count - 1} inputs, so that each is computed alone; time both"
        yield finding(
            "warning",
            "medium",
            f"a fused cat computes all {count} of its branches for every element",
            cause=kernel_cause(kernel),
            at=group.at(op=("cat", "stack")),
            cost=group.saving(edit=partial(thinned, repeats={op.id: count for op in ops})),
            details=[f"a branch takes about {per_branch:.0f} instructions (estimated)", group.origin],
            offers=[_CAT_FIRST, knobs.offer(limits, summary, analysis.release)],
            data={"branches": count},
            tentative=True,
        )
