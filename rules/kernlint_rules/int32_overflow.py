"""An address or an int64 value is computed in 32 bits, and does not fit.

## What it does

It finds an int32 index from the data times a stride, where the tensor is large enough to take that past 2^31.
And it works out what a kernel makes of positions from `arange`, with 32 bits and with enough.

## Why it is bad

The value wraps round. An address then points outside the tensor, which raises only if nothing is there.

## Example

```python
F.embedding(int32_ids, table)  # 540,000 x 4,096: wrong from row 524,288
torch.arange(4096, device="cuda") * 1_000_003 % 977
```

The first is wrong up to torch 2.16, and in 2.11 so is all indexing with int32 (pytorch/torchtitan#2430). The
second is wrong in 2.11 to 2.16 (pytorch#175966).

## Remedies

- Index with `ids.long()`.
- Pass the positions into the compiled function as a tensor.

## Not reported

Positions in a kernel that has int32 values of the program's own, which may be meant to wrap.
"""

from collections.abc import Iterator

from kernlint.analysis.addresses import Point
from kernlint.analysis.correctness.masks import checked_indices
from kernlint.analysis.lanes import Number, lane, stored
from kernlint.analysis.launches import KernelRun, kernel_cause, runs
from kernlint.inductor import faults
from kernlint.model.dtypes import item_bytes
from kernlint.model.kernel import Access, Kernel, Op
from kernlint.rule import Finding, GraphAnalysis, Options, Remedy, rule
from kernlint_rules._wrong_code import wrong_result

_LIMIT = 1 << 31
_SAMPLES = 7  # a prime, so that they fall in different places of a tensor's rows
_LONG = Remedy("source", "index with int64: ids.long()")
_PASS_IN = Remedy("source", "make the positions outside the compiled function, and pass them in as a tensor")


@rule("int32-overflow", needs_material_cost=False)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for run in runs(analysis, lambda kernel: any(access.indirect for access in kernel.accesses)):
        for access in run.kernel.accesses:
            tensor = run.launch.tensor(access) if access.indirect else None
            size = analysis.graph.buffers[tensor.buffer].bytes if tensor else None
            if (span := (size or 0) // (item_bytes(access.dtype) or 1)) > _LIMIT:
                yield from _wrapped_addresses(run, access, span)
    for run in runs(analysis, lambda k: "aten.arange" in k.source_ops and not k.has_int32_nodes):
        ends = run.last_point
        points = ({axis: end * at // _SAMPLES for axis, end in ends.items()} for at in range(_SAMPLES, 0, -1))
        if found := next(filter(None, (_wrapped_position(run, point) for point in points)), None):
            yield found


def _wrapped_addresses(run: KernelRun, access: Access, span: int) -> Iterator[Finding]:
    """An index from the data, times a stride."""
    bounds, values = checked_indices(run.kernel), lane(run, {})
    for product, stride, index in _products(run.kernel, run.kernel.ops[access.op].inputs[0]):
        bound = values[bounds[index]] if index in bounds else span // stride
        first = -(-_LIMIT // stride)
        if isinstance(bound, int) and bound > first and _can_reach(run, index, first, bound - 1):
            yield wrong_result(
                run.analysis,
                f"an address is computed in 32 bits, and overflows from index {first:,}",
                fault=faults.INT32_ADDRESS,
                cause=f"index {kernel_cause(run.kernel)}",
                at=run.at(product.line),
                details=[f"the index goes up to {bound - 1:,}, and is multiplied by {stride:,}", run.origin],
                offers=[_LONG],
            )


def _products(kernel: Kernel, address: int) -> Iterator[tuple[Op, int, int]]:
    """An address's int32 terms that have a constant factor: that factor, and the other's operation."""
    pending = [address]
    while pending:
        op = kernel.ops[pending.pop()]
        if op.opcode in ("add", "broadcast_to", "cast"):
            pending += op.inputs
        elif op.opcode == "mul" and op.dtype == "int32":
            for constant, other in (op.inputs, op.inputs[::-1]):
                factor = kernel.ops[constant].value
                if kernel.ops[constant].opcode == "const" and type(factor) is int and factor > 0:
                    yield op, factor, other


def _can_reach(run: KernelRun, index: int, first: int, last: int) -> bool:
    """A clamp, a remainder or a narrow type may keep an index low, whatever is loaded."""

    def reached(loaded: int) -> Number:
        return lane(run, {}, lambda access, _: loaded if "int" in (access.dtype or "") else None)[index]

    return any(value is None or value >= first for value in map(reached, (last, _LIMIT - 1, -1)))


def _wrapped_position(run: KernelRun, point: Point) -> Finding | None:
    """Arithmetic on positions that the program has in 64 bits, where a stored result depends on it."""
    blind = lane(run, point, lambda *_: None, wraps=False)
    for op, value in zip(run.kernel.ops, blind, strict=True):
        if op.dtype == "int32" and op.inputs and isinstance(value, int) and not -_LIMIT <= value < _LIMIT:
            exact, wrapped = (stored(run, lane(run, point, wraps=wraps)) for wraps in (False, True))
            if repr(exact) == repr(wrapped):
                return None
            return wrong_result(
                run.analysis,
                "an int64 value is computed in 32 bits, and overflows",
                fault=faults.INT32_POSITION,
                cause=f"position {kernel_cause(run.kernel)}",
                at=run.at(op.line),
                details=[f"it comes from an arange, and reaches {value:,}", run.origin],
                offers=[_PASS_IN],
            )
    return None
