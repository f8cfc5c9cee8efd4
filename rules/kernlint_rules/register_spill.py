"""A kernel needs more registers than a thread can have, and spills to local memory.

## What it does

It reports a kernel that spills more than 16 words a thread under every config that Inductor can choose.
Inductor discards a candidate that spills if another does not, so one bad candidate is no finding. Less
than 16 words is ordinary stack use: every kernel with `sin` or `cos` shows 8. Mix-order kernels have
their own rule, `mix-order-overfusion`.

## Why it is bad

Spilled values are written to memory and read back for every tile, and the kernel keeps few blocks
resident to hide the wait. The usual case is a persistent reduction over many fused inputs: from torch
2.10, a row of up to 1024 elements goes to a single warp, whatever the kernel does with it.

## Example

```python
def gate(weight, *streams):  # four streams, each 147456 x 1024
    return math.prod(F.rms_norm(stream, (1024,), weight) for stream in streams)
```

With mix-order reductions off, the backward pass has a kernel in which each thread holds 32 elements of
every value.

## Remedies

- More warps or a smaller block for this kernel alone. `kernlint fix` writes it.
- `max_autotune_pointwise`, where it adds a candidate that fits.
- `triton.persistent_reductions=False`, which turns a whole row into a loop over parts of it.
- `coordinate_descent_tuning`, which searches the neighbouring configs on the first call.

## When it can be wrong

Near the budget an estimate can fall on either side, and the confidence is lower. `--compile` gives the
compiler's own figures, and is the only source for templates. A tuned attention or matmul kernel may
spill a little and still be the fastest, so a spill whose cost is unknown or small is a note.
"""

from collections.abc import Iterator

from kernlint.analysis.fitting_configs import fits
from kernlint.analysis.resources import spilling
from kernlint.analysis.spills import Spill, running_as
from kernlint.inductor.launch_configs import describe
from kernlint.inductor.metadata import with_max_autotune
from kernlint.model.finding import Offer, Refusal
from kernlint.model.kernel import TILED_KINDS, Kernel
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint.text import plural
from kernlint_rules import _remedies, _spills

_BY_HAND = {
    "template": "choose smaller tiles: `kernel_options` for flex attention, or another backend for a matmul",
    "user": "give the kernel a smaller block or more warps",
}


@rule("register-spill")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for kernel in analysis.graph.kernels:
        if kernel.kind != "mix_order" and (resources := spilling(analysis.configs(kernel))):
            spill = Spill(analysis, kernel, resources)
            body = f"{kernel.kind.replace('_', ' ')} kernel: {plural(kernel.load_count or 0, 'load')}"
            yield _spills.explain(spill, body, _other_remedies(analysis, kernel), {})


def _other_remedies(analysis: GraphAnalysis, kernel: Kernel) -> Iterator[Offer | None]:
    if kernel.kind in _BY_HAND:
        yield Remedy("source", _BY_HAND[kernel.kind])
        return
    wider = running_as(analysis, with_max_autotune(kernel))
    if wider and fits(wider[0]) and wider[0].config not in (f.config for f in analysis.configs(kernel)):
        summary = f"adds {describe(wider[0].config)}, which fits"
        yield _remedies.setting(analysis, "max_autotune_pointwise", True, summary)
    if kernel.kind == "persistent_reduction" and any(op.opcode.startswith("sort") for op in kernel.ops):
        yield Refusal("persistent_reductions=False: a sort needs its whole row at once")
    elif kernel.kind == "persistent_reduction":
        yield _remedies.setting(
            analysis, "triton.persistent_reductions", False, "loops over each row in parts"
        )
    if kernel.kind in TILED_KINDS:
        yield _remedies.search_nearby(analysis, kernel)
