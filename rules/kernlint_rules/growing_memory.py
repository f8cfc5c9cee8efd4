"""Memory grows from step to step, so a long run fails though its first steps fit.

## What it does

A capture with `--gpu` notes what each line's tensors hold at the end of every step. This reports a line
where that has only ever risen, and still does. Growth that would take over 100,000 steps to fill the card
is left out.

Tensors of earlier steps that stay alive are a warning once they hold 2% of the peak, or if they would fill
the card within 10,000 steps. Where a larger tensor replaces the last, as in a cache of keys and values,
growth is usually meant. That is a warning only if the program goes on, and would fill the card within 1,000
steps.

## Why it is bad

The run fails with `torch.OutOfMemoryError` after minutes or hours. The peak in the report is only a lower
bound, since the capture stopped the program.

## Example

```python
for batch in loader:
    output = model(batch)
    predictions.append(output.detach())  # each stays on the card
```

## Remedies

| What grows | Remedy |
|---|---|
| Results that are kept for later | Reduce each at once, or keep it on the host with `.cpu()` |
| Activations, behind a loss that is kept | `.detach()` the loss, or evaluate under `torch.no_grad()` |
| A tensor that `cat` extends | Allocate it once at its full length, and write into it |
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.whole import WholeStep
from kernlint.model.finding import MATERIAL_SHARE
from kernlint.model.observed import GrowingMemory
from kernlint.rule import Cost, Finding, Options, ProgramAnalysis, Remedy, finding, grouped, rule
from kernlint.text import format_bytes, plural

_SOON = {True: 10_000, False: 1000}  # steps, by whether earlier tensors are kept
_MOST_LINES = 5
_KEPT = (
    "reduce each result at once, or keep it on the host with .cpu()",
    "if a loss or an output is kept with its history, .detach() it, or compute it under torch.no_grad()",
)
_REPLACED = ("allocate it once at its full length and write into it, as a static cache does",)


@rule("growing-memory", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    if step := program.whole_step:
        # One kept loss holds the activations of every line, so the lines of a kind have one cause.
        for is_kept, lines in grouped(step.growing, lambda each: each.is_kept).items():
            yield _finding(step, is_kept, lines)


def _finding(step: WholeStep, is_kept: bool, lines: list[GrowingMemory]) -> Finding:
    rate, held = sum(each.bytes_per_step for each in lines), sum(each.bytes for each in lines)
    card, steps, first = step.memory.card_bytes, step.steps_watched, lines[0]
    # While a tensor is replaced, the old one and the new one are both alive.
    full_at = max(steps + (card - step.peak_bytes) // (rate * (2 - is_kept)), 1) if card else None
    is_soon = step.process.goes_on and (full_at or 0) <= _SOON[is_kept]
    what = "each step's tensors stay alive" if is_kept else "each step replaces a tensor with a larger one"
    named = (line for each in lines[:_MOST_LINES] for line in (each.line, each.kept_at) if line)
    return finding(
        "warning" if is_soon or (is_kept and held >= MATERIAL_SHARE * step.peak_bytes) else "note",
        "high" if is_kept else "medium",
        f"memory grows by {format_bytes(rate)} a step: {what}",
        cause="kept" if is_kept else "replaced",
        at=[outside_graphs(step.location, line) for line in dict.fromkeys(named) or [None]],
        cost=Cost(memory_bytes=held if is_kept else None),
        details=[
            f"they held {format_bytes(held)} after {plural(steps, 'step')}",
            f"they are detached in `{first.kept_at.code}`" if first.kept_at else None,
            f"at this rate the card is full at about step {full_at:,}" if full_at else None,
            None if step.process.goes_on else "the program ended there",
        ],
        offers=[Remedy("source", remedy) for remedy in (_KEPT if is_kept else _REPLACED)],
        data={"bytes_per_step": rate, "held_bytes": held, "full_at_step": full_at},
    )
