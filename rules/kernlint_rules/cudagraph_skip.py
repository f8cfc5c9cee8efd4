"""CUDA graphs were asked for, and torch skips them.

## What it does

It reports each reason for which torch runs a graph without CUDA graphs under `mode="reduce-overhead"`,
`mode="max-autotune"` or `triton.cudagraphs`, at the line that causes it. It reads torch's own warning in a
log or a capture. With no GPU, kernlint makes torch's run-time check for mutated inputs itself.

It is a note where the GPU is busy for longer than the host needs to launch its work, and where a setting
asks for the skip.

## Why it is bad

Every kernel is launched from Python again, which is what the mode was chosen to avoid.

## Example

```python
@torch.compile(mode="reduce-overhead")
def decode(x, keys, at):
    keys[:, :, at] = project(x)  # an input with no fixed address is written to
```

A decoding step of this kind took 2.7 ms on an H100, and 0.55 ms after `mark_static_address` on its caches.

In torch 2.11 a cached graph keeps the skip after such a change: clear Inductor's cache once.

## Remedies

| torch's reason | Remedy |
|---|---|
| mutated inputs | `torch._dynamo.mark_static_address(tensor)`, or make it a buffer of the module |
| cpu device, multiple devices | Keep every tensor of the function on one GPU |
| the re-recording limit | Keep parameters and buffers at the same addresses |
| any other | Move the operator or input that it names out of the compiled function |
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.step.compiler_events import cause_of, event_groups, place_of, waiting_for_launches
from kernlint.model.finding import MATERIAL_SHARE
from kernlint.rule import Finding, Options, ProgramAnalysis, Remedy, finding, rule

# By a word of torch's reason.
_REMEDIES = {
    "mutated input": Remedy(
        "source",
        "call torch._dynamo.mark_static_address on each tensor that is written to, before the first call",
        caveat="Every call must then pass those same tensors.",
    ),
    "device": Remedy("source", "keep every tensor of the compiled function on one GPU"),
    "re-recording": Remedy("source", "keep parameters and buffers at the same addresses from call to call"),
    "": Remedy("source", "move what torch names out of the compiled function"),
}
_ASKED_FOR = ("cudagraph_skip_dynamic_graphs", "override_cudagraphs", "bisector")


@rule("cudagraph-skip", scope="program", needs_material_cost=False)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for group in event_groups(program, "cudagraph-skip"):
        first, lost = group[0], waiting_for_launches(program, group)
        matters = lost.time_us is None or lost.reaches(MATERIAL_SHARE)
        yield finding(
            "warning" if matters and not any(word in first.reason for word in _ASKED_FOR) else "note",
            "high",
            f"CUDA graphs were asked for and are skipped, because of {first.reason}",
            cause=cause_of(program, first),
            at=place_of(first),
            cost=lost.cost,
            details=[
                "each kernel is launched from Python"
                + ("" if matters else ", but the GPU has enough work to hide that")
            ],
            offers=[next(remedy for word, remedy in _REMEDIES.items() if word in first.reason)],
            data={"reason": first.reason},
        )
