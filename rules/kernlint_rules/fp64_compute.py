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

from collections.abc import Iterator

from kernlint.analysis.cost.faults import in_float32
from kernlint.analysis.cost.instructions import FREE
from kernlint.analysis.launches import LaunchGroup, kernel_cause, launch_groups
from kernlint.model.kernel import PLAIN_KINDS, Kernel, Op
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, finding, rule
from kernlint.text import plural


@rule("fp64-compute")
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for group in launch_groups(analysis, *PLAIN_KINDS, "user"):
        kernel = group.kernel
        doubles = [op for op in kernel.ops if op.dtype == "float64" and op.opcode not in FREE]
        counts = {op: count for op in doubles if (count := _block_evaluations(group, op))}
        arithmetic = [op for op in counts if op.opcode != "cast"]
        if not arithmetic or _is_intended(group, max(counts.values())):
            continue
        if not group.is_slowed_by(cost := group.saving(edit=in_float32)):
            continue
        scalars, opcodes = _double_scalars(kernel), tuple(dict.fromkeys(op.opcode for op in arithmetic))
        what = f"the argument `{scalars[0]}`" if scalars else "the float64 scalar or table"
        yield finding(
            "warning",
            "high" if scalars else "medium",
            f"a kernel computes in float64 on {max(counts.values()):,} values",
            cause=kernel_cause(kernel),
            at=group.at(arithmetic[0].line, op=opcodes[:1]),
            cost=cost,
            details=[
                f"{plural(len(arithmetic), 'operation')} in float64: {', '.join(opcodes)}",
                *(f"`{name}` arrives as fp64 and promotes what it meets" for name in scalars),
                group.origin,
            ],
            offers=[Remedy("source", f"cast {what} to float32 before it is used, unless fp64 is intended")],
            data={"operations": len(arithmetic), "arguments": scalars},
        )


def _block_evaluations(group: LaunchGroup, op: Op) -> int | None:
    """None for a scalar. A user's kernel covers its largest tensor once."""
    if group.kernel.kind != "user":
        return group.evaluations(op) if op.variables else None
    return group.work.lengths["x"] if group.work and any(size != 1 for size in op.shape or ()) else None


def _is_intended(group: LaunchGroup, values: int) -> bool:
    """Whether the kernel stores float64, or loads it in bulk."""
    for access in group.kernel.accesses:
        tensor = group.launch.tensor(access)
        elements = (tensor.elements or 0) if tensor else group.bytes_of(access) // 8
        if access.dtype == "float64" and (access.kind != "load" or 2 * elements >= values):
            return True
    return False


def _double_scalars(kernel: Kernel) -> list[str]:
    """The fp64 arguments that are used as they are."""
    used = {source for op in kernel.ops if op.dtype == "float64" for source in op.inputs}
    return [op.value for op in kernel.ops if op.opcode == "arg" and op.dtype == "float64" and op.id in used]
