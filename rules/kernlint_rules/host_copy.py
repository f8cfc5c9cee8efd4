"""The loop copies large tensors between the host and the card, and computing waits for them.

## What it does

In a capture, it finds eager copies to or from the host on the stream that computes. The cost is their time on
the link.

## Why it is bad

The link is some fifty times slower than the card's own memory, and slower still from memory that is not
pinned. Nothing else runs on that stream meanwhile.

## Example

```python
predictions = model(batch.cuda()).cpu().argmax(-1)
```

## Remedies

- Reduce or select on the card, and copy only what the host needs.
- Pin the host's tensor, as `DataLoader(pin_memory=True)` does, and pass `non_blocking=True`.
- Copy on a stream of its own, a step ahead.
- Make a tensor that never changes on the card, once. Send images as bytes, and convert them there.

## Not reported

Copies on a stream of their own, as prefetching and FSDP's offloading make them, and a cost under 1% of the
step. A batch has to arrive, so a copy to the card from pinned memory is a note up to a fifth of the step.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernlint.analysis.eager.reporting import is_worth_telling, places_of
from kernlint.analysis.grouping import is_ignored
from kernlint.analysis.step.stalls import is_non_blocking, is_transfer
from kernlint.analysis.step.step import outside_graphs
from kernlint.analysis.step.work import StepWork
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, grouped, rule
from kernlint.text import format_bytes, format_shape

_LESS = Remedy("source", "reduce or select on the card, and copy only what the host needs")
_INTO_PINNED = Remedy(
    "source", "copy into a pinned tensor with non_blocking=True, and wait before reading it"
)
_PIN = Remedy(
    "source",
    "pin it, as DataLoader(pin_memory=True) does, and pass non_blocking=True",
    code="pin_memory=True",
)
_ON_THE_CARD = Remedy(
    "source", "make it on the card, once if it never changes; or send it in a narrower type"
)
_OWN_STREAM = Remedy("source", "copy on a stream of its own, so that computing goes on meanwhile")


class Route(NamedTuple):
    to_host: bool
    is_pinned: bool


@rule(
    "host-copy",
    scope="program",
    options={
        "min-mib": Option(4, "Leave out copies that together are less than this many MiB a step."),
        "min-batch-share": Option(0.2, "Warn of copies from pinned memory only from this share of the step."),
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    step = program.whole_step
    if step is None or not step.rates.known:
        return
    frequencies = {
        work: frequency
        for frequency, work in step.all_work()
        if is_transfer(work) and not work.on_side_stream
        if not is_ignored(outside_graphs(step.location, work.place.line))
    }
    for route, copies in grouped(frequencies, _route).items():
        times = {work: frequencies[work] * work.us for work in copies}
        size = round(sum(frequencies[work] * (work.bytes_moved or 0) for work in copies))
        cost, call = Cost(sum(times.values())), max(times, key=times.__getitem__).call
        if size < options["min-mib"] * 2**20 or not (call and is_worth_telling(step, cost)):
            continue
        is_usual = sum(times.values()) < options["min-batch-share"] * step.wall_us
        memory = "pinned memory" if route.is_pinned else "memory that is not pinned"
        direction, largest = "to the host" if route.to_host else "to the card", call.writes[0]
        remedies = (_LESS, _INTO_PINNED) if route.to_host else (_PIN, _ON_THE_CARD)
        in_force = (_PIN, _INTO_PINNED) if route.is_pinned else ()
        yield finding(
            "note" if route == Route(to_host=False, is_pinned=True) and is_usual else "warning",
            "medium",
            f"a step copies {format_bytes(size)} {direction}, {'into' if route.to_host else 'from'} {memory}",
            cause=f"{direction}, {memory}",
            at=places_of(step, times),
            cost=cost,
            details=[f"the costliest copy is of {format_shape(largest.shape)} {largest.dtype}"],
            offers=[*(each for each in remedies if each not in in_force), _OWN_STREAM],
            data={"bytes": size, **route._asdict(), "non_blocking": is_non_blocking(call)},
        )


def _route(copy: StepWork) -> Route:
    written, read = (copy.call.writes, copy.call.reads) if copy.call else ((), ())
    return Route(any(t.host for t in written), any(t.host == "pinned" for t in (*written, *read)))
