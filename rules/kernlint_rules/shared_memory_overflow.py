"""Every launch config of a kernel needs more shared memory than the card has.

## What it does

It adds up the shared memory that each candidate config needs, and reports a kernel for which none fits.
Most of it holds loads that a pipelined loop fetches ahead: for a mix-order kernel, (stages - 1) x XBLOCK
x padded width x the summed sizes of the loaded types. `--compile` gives the compiler's own figure, and
is the only source for flex attention.

## Why it is bad

Up to torch 2.12 the first call fails with "No valid triton configs. OutOfResources". From 2.13, Inductor
compiles the kernel again without pipelining and goes on, so the finding is a note unless that does not
fit either. With `--gpu`, it shows what would happen to this code on a card with less shared memory.

## Example

```python
x = torch.randn(139264, 8192, device="cuda", dtype=torch.bfloat16, requires_grad=True)
norm = torch.compile(torch.nn.RMSNorm(8192, device="cuda", dtype=torch.bfloat16))
norm(x).backward(torch.randn_like(x))
```

On torch 2.10, the backward kernel asks for 288 KiB. An H100 allows 227.

## Remedies

- Fewer stages or a smaller block for this kernel alone. `kernlint fix` writes it.
- `triton.mix_order_reduction_allow_multi_stages=False`, from torch 2.11.
- `triton.mix_order_reduction=False`.

## When it can be wrong

The estimate leaves out some of the compiler's scratch space, so a kernel just under the limit can be
missed. On another card Inductor may choose other tiles for a template: `kernlint capture --gpu` shows
what it would really generate there.
"""

from collections.abc import Iterator

from kernlint.analysis.launches import origin_line
from kernlint.analysis.resources import contenders, launchable
from kernlint.inductor.launch_configs import describe
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.finding import Offer
from kernlint.model.kernel import Kernel
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import format_bytes
from kernlint_rules import _remedies, _spills

_MULTI_STAGES = "triton.mix_order_reduction_allow_multi_stages"
_SURELY_OVER = 1.1


@rule("shared-memory-overflow")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for kernel in analysis.graph.kernels:
        first = [resources for resources in analysis.configs(kernel) if not resources.conditional]
        # If the config that Inductor falls back to spills, the finding on that spill tells of this.
        spills = any(each.spills for each in contenders(analysis.configs(kernel)))
        if analysis.card and first and not any(map(launchable, first)) and not spills:
            yield _explain(analysis, analysis.card, kernel, min(first, key=lambda f: f.shared_bytes or 0))


def _explain(analysis: GraphAnalysis, card: Card, kernel: Kernel, smallest: ConfigResources) -> Finding:
    needed, limit = smallest.shared_bytes or 0, card.shared_per_block_optin
    # Inductor picks a template's tiles for the card that it runs on, so on another they would differ.
    retiled = kernel.kind == "template" and kernel.device is not None and kernel.device.cc != card.cc
    if fallback := contenders(analysis.configs(kernel)):
        outcome = f"Inductor compiles it again without pipelining, and runs {describe(fallback[0].config)}"
    elif retiled:
        outcome = "its tiles were chosen for another card; Inductor may choose smaller ones for this one"
    else:
        outcome = "the first launch fails with OutOfResources"
    need = f"{describe(smallest.config)} needs {needed} bytes ({smallest.evidence}); the limit is {limit}"
    return finding(
        "note" if fallback or retiled else "error",
        "high" if smallest.evidence != "estimated" or needed > _SURELY_OVER * limit else "medium",
        f"{_spills.subject(analysis)} needs {format_bytes(needed)} of shared memory; "
        f"the card allows {format_bytes(limit)}",
        evidence=smallest.evidence,
        cause=_spills.cause(kernel, smallest.config),
        at=analysis.at(kernel),
        details=(need, outcome, origin_line(analysis, kernel)),
        offers=(
            *_remedies.config_remedies(analysis, kernel, smallest.config),
            *_other_remedies(analysis, kernel),
        ),
        data={"shared_bytes": needed, "shared_limit": limit},
    )


def _other_remedies(analysis: GraphAnalysis, kernel: Kernel) -> Iterator[Offer]:
    if kernel.kind == "mix_order":
        yield _remedies.setting(analysis, _MULTI_STAGES, False, "stops fetching rows ahead")
        yield _remedies.unfuse(analysis)
    else:
        yield Remedy(
            "source", "use smaller tiles or fewer stages; for flex attention, through `kernel_options`"
        )
