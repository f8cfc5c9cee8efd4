"""A kernel does its arithmetic in float64, although its tensors are narrower.

## What it does

It finds float64 arithmetic on whole blocks in a kernel that has no large float64 tensor.

## Why it is bad

Data-centre cards run fp64 at half the rate of fp32 and have no fast `exp` or division for it; others run it
at a 64th. One fp64 operand promotes everything after it. The usual source is a Python float passed to a
Triton kernel of your own: eager mode passes it as fp32, and `torch.compile` as fp64.

## Example

```python
z = x * scale  # scale is a Python float
tl.store(dst + at, x * tl.sigmoid(z))
```

On 67 million values and an H200 this takes 0.153 ms, and 0.063 ms with `scale.to(tl.float32)`.

## Remedies

Cast the scalar or table to float32 before it meets the block.

## Not reported

Scalar arithmetic that is cast straight down, as Inductor does for sizes, and kernels whose large tensors
are float64 themselves.
"""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.model.kernel import Kernel, Op
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint.text import plural
from kernlint_rules._instructions import COSTLY, FREE, time_for_instructions
from kernlint_rules._launches import Run, kernel_cause, origin_line, runs, slowdown

NAME = "fp64-compute"
_FUNCTION_INSTRUCTIONS, _DIVISION_INSTRUCTIONS, _CONVERSION_INSTRUCTIONS = 25, 10, 4


@rule(NAME)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, "pointwise", "reduction", "persistent_reduction", "mix_order", "user"):
        kernel = run.kernel
        doubles = [op for op in kernel.ops if op.dtype == "float64" and op.opcode not in FREE]
        counts = {op: count for op in doubles if (count := _evaluations(run, op))}
        arithmetic = [op for op in counts if op.opcode != "cast"]
        if not arithmetic or _is_intended(run, max(counts.values())):
            continue
        work = sum(count * _instructions(op) for op, count in counts.items())
        work += 2 * _CONVERSION_INSTRUCTIONS * max(counts.values())
        extra = time_for_instructions(analysis, work, double=True) - run.times[0].healthy_us
        scalars = _double_scalars(kernel)
        if extra <= 0:
            continue
        what = f"the argument `{scalars[0]}`" if scalars else "the float64 scalar or table"
        yield Finding(
            rule=NAME,
            severity="warning",
            confidence="high" if scalars else "medium",
            evidence="estimated",
            message=f"a kernel computes in float64 on {max(counts.values()):,} values",
            cause=kernel_cause(kernel),
            occurrences=(analysis.at(kernel, location=kernel.location_of(arithmetic[0].line)),),
            cost=slowdown(run, extra),
            details=(
                f"{plural(len(arithmetic), 'operation')} in float64: "
                + ", ".join(dict.fromkeys(op.opcode for op in arithmetic)),
                *(f"`{name}` arrives as fp64 and promotes what it meets" for name in scalars),
                *origin_line(analysis, kernel),
            ),
            remedies=(
                Remedy("source", f"cast {what} to float32 before it is used, unless fp64 is intended"),
            ),
            data={"operations": len(arithmetic), "arguments": scalars},
        )


def _evaluations(run: Run, op: Op) -> int | None:
    if run.kernel.kind != "user":
        return run.evaluations(op) if op.variables else None
    # A user's kernel does not say how its blocks map to tensors: take it to go through the largest once.
    is_block = any(size != 1 for size in op.shape or ())
    return (
        max((t.elements or 0 for t in run.launch.tensors.values()), default=0)
        if run.launch and is_block
        else None
    )


def _is_intended(run: Run, values: int) -> bool:
    """Whether the kernel stores float64, or loads it in bulk."""
    for access in run.kernel.accesses:
        tensor = run.launch.tensors.get(access.pointer or "") if run.launch else None
        elements = (tensor.elements or 0) if tensor else run.bytes_of(access) // 8
        if access.dtype == "float64" and (access.kind != "load" or 2 * elements >= values):
            return True
    return False


def _instructions(op: Op) -> int:
    if op.opcode == "sigmoid":
        return _FUNCTION_INSTRUCTIONS + _DIVISION_INSTRUCTIONS
    if op.opcode in COSTLY or op.opcode == "rsqrt":
        return _FUNCTION_INSTRUCTIONS
    return _DIVISION_INSTRUCTIONS if op.opcode == "div" else 1


def _double_scalars(kernel: Kernel) -> list[str]:
    """The fp64 arguments that are used as they are."""
    used = {source for op in kernel.ops if op.dtype == "float64" for source in op.inputs}
    return [op.value for op in kernel.ops if op.opcode == "arg" and op.dtype == "float64" and op.id in used]
