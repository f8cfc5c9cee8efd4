"""The program will not fit in the card's memory.

## What it does

It compares the card's memory with the process's peak over a captured run, and with what must be free beside
it: CUDA's context, the allocator's fragmentation, NCCL's buffers and the pools of CUDA graphs. It says by how
much that is over, what the memory is for, and which tensors hold the most. Within 2% of the card it warns.

A dump shows only the tensors of its graphs. Those alone are compared, and only with a card that is certain.

## Why it is bad

The program fails with `torch.OutOfMemoryError`, often only at the second step, once the optimizer has made
its state.

## Example

```bash
kernlint capture -o run --gpu h100 -- python train.py
kernlint analyze run
```

## Remedies

| What holds the most | Remedy |
|---|---|
| Saved activations | A smaller batch; checkpointing; with no dropout, `activation_memory_budget` |
| Weights, gradients, optimizer state | Shard them with FSDP, or keep them in fewer bits |
| The same, under FSDP | More ranks, a `MixedPrecisionPolicy`, smaller units |
| Temporaries | A smaller batch, or the largest of them in chunks. For an optimizer's, `fused=True` |
| Other tensors | Free them, or keep them on the host |
| Fragmentation | `PYTORCH_ALLOC_CONF=expandable_segments:True` |

[Estimates](estimates.md#memory) says what the peak covers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kernlint.analysis.step.footprint import Footprint, footprint
from kernlint.analysis.step.step import Step, outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.inductor.settings import MEMORY_BUDGET, stated
from kernlint.model.finding import Occurrence
from kernlint.remedy.safety import why_unsafe
from kernlint.rule import Cost, Finding, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_bytes, format_parts

_ROOM = 0.98
_LARGE = 0.1  # of the peak: the largest of seven categories always is
_SMALLER = "use a smaller batch, with gradient accumulation"
_STATE = ("weights", "gradients", "optimizer state")
_SHARDING = ("allgather", "all_gather")


@rule("out-of-memory", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    if (step := program.whole_step) is None:
        yield from _from_graphs(program.step)
    elif (memory := step.memory).card_bytes and (taken := footprint(step)).total > _ROOM * memory.card_bytes:
        kinds = Counter(memory.at_peak).most_common()
        details = [
            f"the peak is in {memory.peak_in}",
            format_parts(dict(kinds)),
            *(f"{format_bytes(h.bytes)}: {f'{h.count} of ' * (h.count > 1)}{h}" for h in memory.holders[:3]),
            f"on top of its {format_bytes(taken.tensors)} (estimated): {format_parts(taken.overhead)}",
        ]
        place = outside_graphs(step.location, next((h.line for h in memory.holders if h.line), None))
        large = (kind for kind, size in kinds if size >= _LARGE * memory.peak_bytes)
        remedies = taken.remedies + [remedy for kind in large for remedy in _remedies(kind, step, program)]
        yield _finding(taken, memory.complete, memory.card_bytes, place, details, remedies)


def _remedies(kind: str, step: WholeStep, program: ProgramAnalysis) -> Iterator[str]:
    """Those that the program does not use already."""
    eager = [work.call for work in step.work if work.call]
    calls = [*eager, *(call for analysis in program.analyses for call in analysis.graph.calls)]
    gathers = [call for call in calls if any(name in call.target for name in _SHARDING)]
    is_sharded = bool(gathers) and any("reduce_scatter" in call.target for call in calls)
    if kind in _STATE and not is_sharded:
        yield "shard the model and its optimizer with FSDP, or keep them in fewer bits"
    elif is_sharded and kind in (*_STATE, "temporaries"):
        yield "shard over more ranks"
        if any(tensor.dtype == "float32" for call in gathers for tensor in call.writes):
            yield "gather the weights in half precision, with a MixedPrecisionPolicy"
        yield "make FSDP's units smaller, so that fewer weights are gathered at once"
    if kind == "saved activations":
        budget = {MEMORY_BUDGET: 0.5}
        is_left = all((stated(MEMORY_BUDGET, each.graph) or 1) == 1 for each in program.analyses)
        also = f" or a lower {MEMORY_BUDGET}" if is_left and not why_unsafe(budget, program) else ""
        yield f"{_SMALLER}; or recompute more, with checkpointing{also}"
    elif kind == "temporaries":
        is_fused = any(call.target.startswith("aten._fused_") for call in eager)
        if "optimizer" in step.memory.peak_in and not is_fused:
            yield "give the optimizer fused=True"
        yield "use a smaller batch, or compute the largest tensors in chunks"
    elif kind == "other tensors":
        yield "free the tensors that the step does not need, or keep them on the host"
    elif kind == "workspaces":
        yield _SMALLER


def _from_graphs(step: Step) -> Iterator[Finding]:
    worst, peak = max(step.analyses, key=lambda analysis: analysis.least_peak, default=None), step.peak_bytes
    card = worst.card.memory_bytes if worst and worst.card and not worst.card.assumed else None
    if worst and card and peak and peak > card:
        details = ["that is the graphs' tensors alone; `kernlint capture` sees the whole process"]
        yield _finding(Footprint(peak), False, card, worst.at(), details, [_SMALLER])


def _finding(
    taken: Footprint, complete: bool, card: int, place: Occurrence, details: list[str], remedies: list[str]
) -> Finding:
    needs = f"a step needs {'' if complete else 'at least '}{format_bytes(taken.total)}"
    verb = "will" if (over := taken.total - card) > 0 else "may"
    share = f"{format_bytes(over)} more than" if over > 0 else "nearly all of"
    return finding(
        "error" if over > 0 else "warning",
        "high" if taken.tensors + taken.context > card else "medium",
        f"the program {verb} not fit: {needs}, {share} the card's {format_bytes(card)}",
        cause="peak",
        at=place,
        cost=Cost(memory_bytes=over if over > 0 else None),
        details=details,
        offers=[Remedy("source", remedy) for remedy in dict.fromkeys(remedies)],
        data={
            "peak_bytes": taken.tensors,
            "needed_bytes": taken.total,
            "card_bytes": card,
            "complete": complete,
        },
    )
