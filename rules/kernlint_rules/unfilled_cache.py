"""A decoding step attends over the whole of a static cache, however little of it is filled.

## What it does

It finds fused attention with few queries and a mask, over all of a cache that the graph writes in place at a
position that it is given. A dump does not show that position, so the cost is for a cache that is half full.

## Why it is bad

Such a call takes as long as reading its keys and values. The kernel reads the slots that the mask hides too,
so the first token costs as much as the last.

## Example

```python
keys.index_copy_(2, position, k)
F.scaled_dot_product_attention(q, keys, values, attn_mask=slots <= position)
```

With 700 of 16,384 slots filled, four layers took 1.47 ms on an H100. Over the first 1,024 they took 0.17 ms.

## Remedies

- `kernlint.apply(rewrite=["attention"])`.
- Or attend over a slice of the cache, rounded up to one of a few lengths, each of which is compiled once.

## Not reported

A slice of a longer cache, short caches, and attention that is written by hand.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.patterns.attention import AttentionCall, attention_calls
from kernlint.analysis.patterns.flow import Flow, Value
from kernlint.model.finding import Occurrence
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import format_bytes, plural

_MOST_QUERIES = 16
_ASSUMED_EMPTY = 0.5  # the mean over a generation that fills it


class CacheRead(NamedTuple):
    attention: AttentionCall
    slots: int

    def at(self) -> Occurrence:
        return self.attention.work.at()


@rule(
    "unfilled-cache",
    replaces="call",
    options={"min-length": Option(2048, "Leave out caches of fewer slots than this.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    found = (read for read in _cache_reads(analysis.flow) if read.slots >= options["min-length"])
    for slots, reads in by_cause(found, lambda read: read.slots).items():
        size = sum((read.attention.key.bytes or 0) + (read.attention.value.bytes or 0) for read in reads)
        yield finding(
            "warning",
            "medium",
            f"attention reads all {slots:,} slots of a static cache, filled or not",
            cause=str(slots),
            at=(read.at() for read in reads),
            cost=Cost(_ASSUMED_EMPTY * sum(read.attention.work.us for read in reads)),
            details=(
                f"{format_bytes(size)} of keys and values, in {plural(len(reads), 'call')}",
                "assumed: the cache is half full, which a dump cannot show",
            ),
            offers=(
                knobs.rewrite("attention", "skip the slots that the mask hides", analysis.graph),
                Remedy("source", "attend over the filled part, rounded up to one of a few lengths"),
            ),
            data={"slots": slots, "calls": len(reads), "bytes": size},
        )


def _cache_reads(flow: Flow) -> Iterator[CacheRead]:
    for attention in attention_calls(flow):
        queries, slots = ((0, 0, *(each.shape or ()))[-2] for each in (attention.query, attention.key))
        if not (attention.mask and queries and slots) or queries > _MOST_QUERIES:
            continue
        keys = flow[attention.key]
        # Shared heads may be repeated first, by a kernel that reads the cache.
        sources = [flow[source] for source in keys.store.sources] if keys.store else [keys]
        if any(_is_a_cache(value) and slots in (value.buffer.shape or ()) for value in sources):
            yield CacheRead(attention, slots)


def _is_a_cache(value: Value) -> bool:
    """An input that the graph writes. Inductor may scatter into a copy, and write that back."""
    origins = [value, *(value.flow[source] for store in value.stores for source in store.sources)]
    is_scattered = any(store.is_scatter for store in value.stores)
    return is_scattered and any(each.is_given and each.writers for each in origins)
