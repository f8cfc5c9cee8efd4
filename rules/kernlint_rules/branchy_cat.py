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
concatenation first still fuses the branches, and takes 0.95 ms and more memory, so this is a note.

## Remedies

Time each.

- Concatenate first and apply the arithmetic once afterwards, where every input gets the same.
- Lower `max_complex_pointwise_cat_inputs` (torch 2.13 and later) and `max_pointwise_cat_inputs`. Before 2.13
  no setting stops a cat of eight inputs or fewer from being fused.

## Not reported

Two branches, as in rotary embeddings; plain copies; padding.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.model.dtypes import is_float
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._instructions import instructions, time_for_instructions
from kernlint_rules._launches import kernel_cause, origin_line, runs, slowdown

NAME = "branchy-cat"
_FEWEST_BRANCHES = 3
_LEAST_WORK = 4  # instructions a branch


@rule(NAME)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, "pointwise", "reduction", "persistent_reduction"):
        kernel = run.kernel
        if len({load.pointer for load in kernel.loads if load.guarded}) < _FEWEST_BRANCHES:
            continue
        if kernel.source_ops and not {"aten.cat", "aten.stack"}.intersection(kernel.source_ops):
            continue
        work = _work_by_branch(kernel)
        branches = max(sum(loop == other for other, _ in work) for loop, _ in work)
        per_branch = sum(work.values()) / len(work)
        if branches < _FEWEST_BRANCHES or per_branch < _LEAST_WORK:
            continue
        points = max(run.evaluations(kernel.ops[load.op]) or 0 for load in kernel.loads if load.guarded)
        wasted = points * sum(work.values()) * (1 - 1 / branches)
        limits = dict.fromkeys(("max_complex_pointwise_cat_inputs", "max_pointwise_cat_inputs"), branches - 1)
        summary = f"limit fused cats to {branches - 1} inputs, so that each is computed alone; time both"
        remedies, not_remedies = knobs.sort_offers(
            Remedy("source", "concatenate first and compute once afterwards, if every input gets the same"),
            knobs.offer(limits, summary, analysis.release),
        )
        yield Finding(
            rule=NAME,
            severity="note",
            confidence="medium",
            evidence="estimated",
            message=f"a fused cat computes all {branches} of its branches for every element",
            cause=kernel_cause(kernel),
            occurrences=(analysis.at(kernel),),
            cost=slowdown(run, time_for_instructions(analysis, wasted) if points else None),
            details=(
                f"a branch takes about {per_branch:.0f} instructions (estimated)",
                *origin_line(analysis, kernel),
            ),
            remedies=remedies,
            not_remedies=not_remedies,
            data={"branches": branches},
        )


def _work_by_branch(kernel: Kernel) -> dict[tuple[int | None, int], int]:
    """Float instructions that depend on the loads of one branch alone, by loop and branch condition."""
    branch_of: dict[int, tuple[int | None, int] | None] = {}
    for load in kernel.loads:
        if load.guarded:
            branch_of[load.op] = load.loop, _condition(kernel, kernel.ops[load.op].inputs[1])
    work = dict.fromkeys(filter(None, branch_of.values()), 0)
    for op in kernel.ops:
        sources = {branch_of[source] for source in op.inputs if source in branch_of}
        if sources and op.id not in branch_of:
            branch = branch_of[op.id] = sources.pop() if len(sources) == 1 else None
            if branch and is_float(op.dtype) and op.opcode not in ("cast", "where"):
                work[branch] += instructions(op)
    return work


def _condition(kernel: Kernel, mask: int) -> int:
    """The latest comparison in a mask: each load of a branch joins it to the block's bounds anew."""
    op = kernel.ops[mask]
    return max(_condition(kernel, source) for source in op.inputs) if op.opcode == "and" else mask
