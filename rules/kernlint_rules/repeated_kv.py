"""Keys and values are copied once for every query head that shares them.

## What it does

It finds attention whose keys or values were written with each head repeated, as `repeat_interleave` or
`expand` and `reshape` do for grouped-query attention.

## Why it is bad

The copies are several times the size of the keys and values, and are written and read again in every layer.
The flash and cuDNN kernels can share heads themselves.

## Example

```python
k, v = k.repeat_interleave(8, 1), v.repeat_interleave(8, 1)
F.scaled_dot_product_attention(q, k, v)
```

With 32 query heads, 4 key heads and 16 x 4,096 keys this took 577 us and 1,184 MiB on an H200. With
`enable_gqa=True` and no copies it took 209 us and 160 MiB.

## Remedies

- `kernlint.apply(rewrite=["attention"])`.
- Pass the keys and values as they are, with `enable_gqa=True` (torch 2.5 and later).
- Before torch 2.14 the memory-efficient kernel cannot share heads. So with a mask, or in fp32, `enable_gqa`
  can fall back to unfused attention, which is far slower. Then use `flex_attention`, or upgrade. That
  warns from 5% of the step.
- For attention written as matmuls, reshape the queries so that the heads of a group become rows.

## Not reported

Repeats along the batch, and heads tiled in the order that `repeat` gives, which `enable_gqa` does not
reproduce. Heads wider than 256 before torch 2.14, which have no fused kernel without the repeats.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.attention import cost_of_repeats, repeats
from kernlint.inductor.features import ENABLE_GQA, GQA_IN_EFFICIENT_ATTENTION
from kernlint.model.device import Release
from kernlint.model.finding import Offer
from kernlint.remedy import knobs
from kernlint.rule import Finding, GraphAnalysis, Option, Options, Refusal, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural

_SHARE = Remedy("source", "pass the keys and values unrepeated, with enable_gqa=True", code="enable_gqa=True")
_FLEX = Remedy("source", "pass them unrepeated to flex_attention, which shares heads under any mask")
_AS_ROWS = Remedy(
    "source", "leave them unrepeated, and reshape the queries so that a group's heads become rows"
)
_FALLS_BACK = Refusal("enable_gqa=True alone: with a mask or in fp32 it can fall back to unfused attention")


@rule(
    "repeated-kv",
    replaces="buffer",
    options={"min-mib": Option(1, "Leave out copies smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    groups = by_cause(repeats(analysis.flow, options["min-mib"]), lambda repeat: (repeat.kind, repeat.factor))
    for (kind, factor), found in groups.items():
        reader, total = found[0].reader, sum(repeat.size for repeat in found)
        offers = _offers(kind, analysis.release)
        rewrite = (
            knobs.rewrite("attention", "share the heads in the kernel", analysis.graph)
            if kind != "other kernel"
            else None
        )
        yield finding(
            "warning",
            "high" if kind == "fused" else "medium",
            f"attention reads keys and values whose heads were copied {factor} times",
            cause=f"{kind} x{factor}",
            at=(repeat.at() for repeat in found),
            cost=cost_of_repeats(found),
            details=(
                f"{format_bytes(total)} in {plural(len(found), 'buffer')}, "
                f"where {format_bytes(total / factor)} would do",
                f"read by {reader}",
            ),
            offers=(rewrite, *offers),
            data={"factor": factor, "bytes": total, "reader": reader.name},
            tentative=offers[0] not in (_SHARE, _AS_ROWS),
        )


def _offers(kind: str, release: Release) -> list[Offer | None]:
    if kind == "matmul":
        return [_AS_ROWS]
    if not ENABLE_GQA.maybe_in(release):
        upgrade = Remedy("source", f"upgrade torch, then {(_SHARE if kind == 'fused' else _FLEX).summary}")
        return [upgrade, Refusal(f"enable_gqa needs torch {ENABLE_GQA}; this dump is from {release}")]
    if kind == "fused" or GQA_IN_EFFICIENT_ATTENTION.surely_in(release):
        return [_SHARE]
    later = f"from torch {GQA_IN_EFFICIENT_ATTENTION}, every fused kernel shares heads: drop the copies there"
    return [_FLEX, Remedy("source", later), _FALLS_BACK]
