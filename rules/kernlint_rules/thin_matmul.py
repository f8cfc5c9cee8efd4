"""A batched matmul has a dimension of 1, or multiplies a few rows at a time by one matrix.

## What it does

It finds a `bmm` of many products that are each a vector by a matrix, a dot product or an outer product.
`einsum` and `@` make these too. It also finds a `bmm` of up to 32 rows a product whose other operand is the
same for all, as a frozen `nn.MultiheadAttention` with `batch_first` makes. The cost covers the forward and
the backward pass.

## Why it is bad

Such a product does two operations for each element that it reads, so tensor cores cannot help, and cuBLAS has
slow kernels for many small ones. Nothing fuses with the call: its operands are cast and stored for it, and
its result is read again. A matrix that the batch shares is read once for each product.

## Example

```python
torch.bmm(gates[:, None], outputs.float())  # mixes 4 experts for each token
```

For 16,384 tokens of 2,880 values, forward and backward took 4.69 ms and 1.65 GiB on an H100. As
`(gates[..., None] * outputs.float()).sum(1)` they took 0.95 ms and 0.88 GiB.

## Remedies

- `kernlint.apply(rewrite=["matmul"])`.
- With one matrix for the batch, flatten the batch into the rows.
- Otherwise write it as a broadcast multiply, and a sum unless it is an outer product. Inductor fuses that.
- `coordinate_descent_tuning` makes Inductor do so itself for one row or one column, and compiles for longer.
- From 2.12 torch does so for an outer product.

## Not reported

A few large products, which cuBLAS runs at the speed of memory.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.flow import Flow, Work
from kernlint.analysis.patterns.regions import Region, cost_of, in_both_passes, inlined, places
from kernlint.inductor import features
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural
from kernlint_rules._remedies import inline_thin_bmm

_FEW_ROWS = 32


@rule(
    "thin-matmul",
    replaces="call",
    options={
        "min-batch": Option(64, "Leave out calls of fewer products than this."),
        "min-mib": Option(4, "Leave out calls that move less than this many MiB."),
    },
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    yield from _thin(analysis, options)
    yield from _with_one_matrix(analysis, options)


def _thin(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    least = options["min-mib"] * 2**20

    def is_thin(work: Work) -> bool:
        batch, *sides = work.matmul_sides or (0,)
        matrix = max(work.matmul or work.reads, key=lambda tensor: tensor.elements or 0, default=None)
        is_shared = matrix is None or not (matrix.strides or (1,))[0]
        return batch >= max(options["min-batch"], 2) and 1 in sides and not is_shared

    def find(flow: Flow) -> Iterator[Region]:
        return (inlined(work, is_thin) for work, _ in flow.calls if is_thin(work) and work.size >= least)

    for sides, regions in by_cause(in_both_passes(analysis, find), _sides).items():
        first, staged = regions[0].work[0], {value for region in regions for value in region.values}
        batch, rows, columns, inner = first.matmul_sides or (0, 0, 0, 0)
        what = "an inner dimension" if inner == 1 else "a row count" if rows == 1 else "a column count"
        code = "a * b" if inner == 1 else "(a.mT * b).sum(1)" if rows == 1 else "(a * b.mT).sum(2)"
        remedy = f"write bmm(a, b) as {code}, which fuses with the kernels around it"
        upgrade = features.upgrade(features.OUTER_PRODUCT_BMM, analysis.release)
        size = format_bytes(sum(value.size for value in staged))
        yield finding(
            "warning",
            "high" if staged else "medium",
            f"a batched matmul of {batch} products has {what} of 1",
            cause=str(sides),
            at=places(regions),
            cost=cost_of(regions),
            details=(
                first.product + (f", and {plural(len(regions) - 1, 'other call')}" if regions[1:] else ""),
                f"{size} are stored only to pass between it and generated kernels" if staged else None,
            ),
            offers=(
                knobs.rewrite("matmul", "multiply and sum in a fused kernel", analysis.graph),
                Remedy("source", remedy, code=code),
                upgrade if inner == 1 else inline_thin_bmm(analysis),
            ),
            data={"batch": batch, "m": rows, "n": columns, "k": inner, "calls": len(regions)},
        )


def _with_one_matrix(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    def find(flow: Flow) -> Iterator[Region]:
        return filter(None, (_unfolded(work, options["min-batch"]) for work, _ in flow.calls))

    if regions := in_both_passes(analysis, find):
        first = regions[0].work[0]
        batch, rows, columns, inner = first.matmul_sides or (0, 0, 0, 0)
        yield finding(
            "warning",
            "high",
            f"a batched matmul multiplies one matrix by {plural(min(rows, columns), 'row')}, {batch} times",
            cause="one matrix",
            at=places(regions),
            cost=Cost(cost_of(regions).time_us),
            details=[
                first.product + (f", and {plural(len(regions) - 1, 'other call')}" if regions[1:] else "")
            ],
            offers=(
                knobs.rewrite("matmul", "make one product of them", analysis.graph),
                Remedy(
                    "source", "flatten the batch into the rows; a .contiguous() on the input lets torch do so"
                ),
            ),
            data={"batch": batch, "m": rows, "n": columns, "k": inner, "calls": len(regions)},
        )


def _unfolded(work: Work, least_batch: float) -> Region | None:
    if not (work.matmul and work.matmul_sides) or work.matmul_sides[0] < max(least_batch, 2):
        return None
    (batch, *sides, inner), (left, right) = work.matmul_sides, work.matmul
    is_shared = [(tensor.strides or (1,))[0] == 0 for tensor in (right, left)]
    if sum(is_shared) != 1 or (few := sides[is_shared.index(True)]) > _FEW_ROWS:
        return None
    cost, rows = work.flow.cost, left if is_shared[0] else right
    folded = cost.matmul(batch * few, sides[is_shared.index(False)], inner, left.dtype)
    return Region([work], [], work.us - folded - cost.pass_over(2 * (rows.bytes or 0)))


def _sides(region: Region) -> tuple[int, ...]:
    """Sorted, since a product's gradients have the same sides in another order."""
    return tuple(sorted((region.work[0].matmul_sides or (0,))[1:]))
