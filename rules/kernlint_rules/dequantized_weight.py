"""A quantized weight is written out in full, only to be multiplied by a few rows.

## What it does

It finds a kernel that widens a weight of integers or float8, where all that reads the result is a matmul with
at most 16 rows, as in decoding.

## Why it is bad

Such a product takes as long as reading its weight, which is why the weight was quantized. Now the codes are
read, and the wide weight is written and read again: five times the bytes for int8.

## Example

```python
(x @ codes.to(x.dtype).t()) * scale  # x has one row
```

24 such layers of 4,096 x 14,336 took 2.58 ms on an H100, and 0.91 ms with the conversion inside the product.

## Remedies

- `kernlint.apply(rewrite=["matmul"])`.
- For one row, `coordinate_descent_tuning` makes the product a reduction, which Inductor fuses.
- Or use a kernel for quantized weights, such as torchao's.

## Not reported

Products with more rows, as in a prefill, and a wide weight that is saved for backward.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.patterns.flow import Value, Work
from kernlint.analysis.patterns.regions import Region, cost_of, places
from kernlint.model.dtypes import is_float, item_bytes
from kernlint.model.finding import Occurrence
from kernlint.model.graph import Tensor, total_bytes
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural
from kernlint_rules._remedies import inline_thin_bmm

_MOST_ROWS = 16
_SLOWER_THAN_A_COPY = 2  # a kernel that converts as it multiplies, by the bytes of the codes


class Widened(NamedTuple):
    region: Region
    codes: Tensor
    product: Work
    rows: int

    def at(self) -> Occurrence:
        return self.region.at()

    @property
    def is_one_code_a_byte(self) -> bool:
        return self.codes.dtype in ("int8", "uint8") and self.codes.elements == self.region.values[0].elements


@rule(
    "dequantized-weight",
    replaces="subgraph",
    options={"min-mib": Option(1, "Leave out weights smaller than this many MiB, once widened.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = analysis.flow.find(_widened, options["min-mib"])
    for dtype, group in by_cause(found, lambda each: each.codes.dtype).items():
        group.sort(key=lambda each: -each.region.saved_us)
        first, regions = group[0], [each.region for each in group]
        wide, is_one_row = first.region.values[0], first.rows == 1
        fuses = "convert the weight as the product reads it"
        yield finding(
            "warning",
            "high",
            f"{dtype} weights are written out as {wide.buffer.dtype} for {plural(first.rows, 'row')}",
            cause=str(dtype),
            at=places(regions),
            cost=cost_of(regions),
            details=(
                f"{format_bytes(first.codes.bytes)} become {format_bytes(wide.size)}",
                f"read by {first.product.product}",
                f"so it is for {plural(len(group), 'weight')}" if group[1:] else None,
            ),
            offers=(
                knobs.rewrite("matmul", fuses, analysis.graph)
                if is_one_row or first.is_one_code_a_byte
                else None,
                inline_thin_bmm(analysis) if is_one_row else None,
                Remedy("source", "use a matmul kernel for quantized weights, such as torchao's"),
            ),
            data={"dtype": dtype, "rows": first.rows, "weights": len(group)},
        )


def _widened(value: Value) -> Widened | None:
    store, readers = value.store, value.readers
    if (
        not store
        or store.kernel.kind != "pointwise"
        or value.is_output
        or len(readers) != 1
        or not value.on_gpu
    ):
        return None
    product, codes = readers[0], max(store.sources, key=lambda tensor: tensor.bytes or 0, default=None)
    if not (codes and codes.bytes and product.matmul and product.matmul_sides and value.flow[codes].is_given):
        return None
    is_quantized = codes.dtype != "bool" and (not is_float(codes.dtype) or item_bytes(codes.dtype) == 1)
    is_whole = 2 * codes.bytes <= value.size <= 16 * codes.bytes  # from 8 bits a code down to 2
    batch, rows, columns, _ = product.matmul_sides
    few = rows if product.matmul[1].buffer == value.id else columns
    if not (is_quantized and is_whole and is_float(value.buffer.dtype)) or batch > 1 or few > _MOST_ROWS:
        return None
    read = total_bytes(dict.fromkeys(store.sources))
    before = store.work.time_for(value.size + read) + product.us
    saved = before - value.flow.cost.pass_over(_SLOWER_THAN_A_COPY * read)
    return Widened(Region([store.work, product], [value], saved, ("_to_copy",)), codes, product, few)
