"""One function was compiled again and again for other sizes or constants.

## What it does

It finds three or more static graphs of one function that differ only in their inputs' sizes, or only in
constants. It needs them all in one input. Where a dump has no compile ids, it goes by the graphs' operations.

## Why it is bad

Each compilation takes seconds to minutes. After eight, by default, Dynamo gives up and runs the function
uncompiled for any new case.

## Example

```python
step = torch.compile(lambda x: F.gelu(x).softmax(-1), dynamic=False)
for batch in batches:  # six lengths
    step(batch)
```

This compiles six graphs, and `dynamic=True` one. That one was slower on an H200, 145 us against 109 us for
the six batches, so this rule gives only notes.

## Remedies

- Mark the dimensions that change with `torch._dynamo.mark_dynamic`, and leave the rest static; a dynamic last
  dimension can bring on `unaligned-dynamic`.
- Pad inputs to a few fixed sizes.
- Pass a Python number that changes as a tensor.

`TORCH_LOGS=recompiles` prints the guard that failed each time.

## Not reported

The usual single recompilation from static to dynamic sizes, the same graph on several ranks, and fewer than
eight sizes that are all powers of two, which are taken for deliberate buckets. In a capture, graphs for other
sizes where the program says `dynamic=False`. A function that `recompile-limit` reports.
"""

from collections.abc import Iterator

from kernlint.analysis.recompiles import Recompiles, find_recompiles
from kernlint.cache import digest
from kernlint.rule import Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule

_RECOMPILE_LIMIT = 8
_MOST_SIZES_SHOWN = 8
_SLOWER = "Kernels for dynamic sizes can be slower, above all where the last dimension is dynamic."
_OPTIONS = {"min-graphs": Option(3, "Report from this many graphs of one function.")}


@rule("recompile", scope="program", options=_OPTIONS)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    for found in find_recompiles(program.analyses):
        if len(found.variants) < max(options["min-graphs"], 2) or found.hit_the_limit(program):
            continue
        are_buckets = all(size.bit_count() == 1 for change in found.changing for size in change.sizes)
        if not found.changing:
            detail = "the graphs take the same sizes and do the same arithmetic, with other numbers in it"
            yield _finding(found, detail, Remedy("source", "pass the Python number that changes as a tensor"))
        elif not found.is_asked_for and (not are_buckets or len(found.variants) >= _RECOMPILE_LIMIT):
            yield _for_sizes(found)


def _for_sizes(found: Recompiles) -> Finding:
    name, dimension, sizes = max(found.changing, key=lambda change: len(change.sizes))
    shown = ", ".join(map(str, sizes[:_MOST_SIZES_SHOWN])) + ", ..." * (len(sizes) > _MOST_SIZES_SHOWN)
    others = f"; {len(found.changing)} dimensions change in all" if found.changing[1:] else ""
    mark = f"torch._dynamo.mark_dynamic(x, {dimension})"
    remedies = (
        Remedy("source", f"mark what changes as dynamic: {mark}", caveat=_SLOWER, code=mark),
        Remedy("source", "pad the inputs to a few fixed sizes"),
    )
    return _finding(found, f"dimension {dimension} of {name} is {shown}{others}", *remedies)


def _finding(found: Recompiles, detail: str, *remedies: Remedy) -> Finding:
    ids = [analysis.graph.compile_id for analysis in found.variants]
    what = "sizes" if found.changing else "constants"
    limit = f"by default Dynamo stops at {_RECOMPILE_LIMIT}, and runs further cases uncompiled"
    return finding(
        "note",
        "high" if ids[0] else "low",
        f"one function was compiled {len(ids)} times, for different {what}",
        cause=f"{what} {digest(repr(found.function))}",
        at=(analysis.at() for analysis in found.variants),
        details=(
            detail,
            f"compile ids {ids[0]} to {ids[-1]}"
            if ids[0]
            else "no compile ids: these may be several functions",
            limit if len(ids) >= _RECOMPILE_LIMIT else None,
        ),
        offers=remedies,
        data={"graphs": len(ids), "differ_in": what},
    )
