"""A mix-order reduction needs more registers than a thread can have.

## What it does

From torch 2.10, Inductor fuses a reduction along rows with reductions across them, as in a norm's
backward pass, into one kernel that loops over `RSPLIT_SIZE` rows. This rule rebuilds that kernel's
launch config, and reports it if its registers exceed the budget by more than 16 words.

## Why it is bad

What does not fit is written to local memory and read back on every pass of the loop. Inductor does not
notice: it has a single candidate config, and never times it. XBLOCK grows with the number of rows and
ignores their width, so a kernel that is healthy at one batch size can be many times slower at the next.

The number of loads says little. What counts is the values that are live at once, times the elements of
each that one thread holds.

## Example

```python
x = torch.randn(139264, 8192, device="cuda", dtype=torch.bfloat16, requires_grad=True)
norm = torch.compile(torch.nn.RMSNorm(8192, device="cuda", dtype=torch.bfloat16))
norm(x).backward(torch.randn_like(x))
```

Its backward kernel has four loads, and gives each of 256 threads 128 elements of every value.

## Remedies

No remedy wins everywhere: time them with `kernlint verify`.

- A smaller XBLOCK or more warps for this kernel alone. `kernlint fix` writes it.
- A smaller `triton.mix_order_reduction_split_size`, which lowers XBLOCK for rows wider than 512.
- A lower `triton.mix_order_reduction_max_reads`, from torch 2.13. It stops a kernel from growing, and
  never splits the first pair of reductions.
- `triton.mix_order_reduction=False`, at the price of reading the inputs twice.

## When it can be wrong

Near the budget an estimate can fall on either side, and the confidence is lower. `--compile` gives the
compiler's own figures. With coordinate descent tuning, Inductor may move to a config that fits, so the
finding is a note unless a capture or a trace shows what ran.

The estimated cost is rough. Far over the budget the compiler may spill nearly everything, and the real
cost is then many times larger. `--compile` shows whether it does, and `--profile` measures it.
"""

from collections.abc import Iterator

from kernlint.analysis.launches import origin_line
from kernlint.analysis.resources import spilling
from kernlint.analysis.spills import Spill
from kernlint.analysis.structure import structure
from kernlint.model.kernel import Kernel
from kernlint.rule import Finding, GraphAnalysis, Option, Options, finding, rule
from kernlint.text import plural
from kernlint_rules import _remedies, _spills

_DEFAULT_READ_LIMIT = 10


@rule(
    "mix-order-overfusion",
    options={"max-loads": Option(None, "Also report a kernel with more loads than this in its RSPLIT loop.")},
    needs_material_cost=False,
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    cap = options["max-loads"]
    for kernel in analysis.graph.kernels:
        if kernel.kind != "mix_order":
            continue
        if resources := spilling(analysis.configs(kernel)):
            yield _spill(Spill(analysis, kernel, resources))
        elif cap is not None and (kernel.rsplit_loop_loads or 0) > cap:
            yield _over_the_cap(analysis, kernel, cap)


def _spill(spill: Spill) -> Finding:
    analysis, kernel, _ = spill
    fewer_reads, limit = _remedies.fewer_reads(analysis, kernel, _DEFAULT_READ_LIMIT)
    offers = _remedies.smaller_split(spill), fewer_reads, _remedies.unfuse(analysis)
    data = {"rsplit_loop_loads": kernel.rsplit_loop_loads, **limit}
    return _spills.explain(spill, _loop_line(kernel), offers, data)


def _over_the_cap(analysis: GraphAnalysis, kernel: Kernel, cap: float) -> Finding:
    fewer_reads, limit = _remedies.fewer_reads(analysis, kernel, max(int(cap), 1))
    loads = plural(kernel.rsplit_loop_loads or 0, "load")
    return finding(
        "warning",
        "high",
        f"{_spills.subject(analysis)} has {loads} in its RSPLIT loop; max-loads is {cap:g}",
        cause=f"max-loads {structure(kernel)}",
        at=analysis.at(kernel),
        details=(_loop_line(kernel), "reported on the count alone", origin_line(analysis, kernel)),
        offers=(fewer_reads, _remedies.unfuse(analysis)),
        data={"rsplit_loop_loads": kernel.rsplit_loop_loads, **limit},
    )


def _loop_line(kernel: Kernel) -> str:
    loads = plural(kernel.rsplit_loop_loads or 0, "load")
    return f"RSPLIT loop: {loads}, {plural(len(kernel.accumulators), 'accumulator')}"
