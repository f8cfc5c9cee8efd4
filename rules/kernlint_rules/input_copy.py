"""A whole input is copied out and back to change a part of it.

## What it does

It finds an input that is copied to a temporary, updated there by a scatter or an in-place op, and then
copied back. It also finds a kernel that rewrites all of an input in order to assign a small slice.

## Why it is bad

torch.compile turns every mutation into a copy, and Inductor puts the mutation back afterwards. That second
step fails for a write through a view, and where the old value is read after the write. A write of a few
elements then reads and writes the whole tensor twice, and needs its memory twice. A key-value cache is the
usual victim.

## Example

```python
table.view(-1)[at] = values
```

Writing 512 values into a 256 MiB table took 344 us and 512 MiB on an H200. With the table passed in flat
and `table[at] = values`, it took 1 us and 256 MiB.

## Remedies

- Index the tensor that the compiled function receives, not a view of it: make the view outside, or
  convert the indices.
- From 2.13 torch updates a view of the whole input in place, but still copies for a view of a part of it.
- For an op that mutates a slice, pass it the whole tensor and slice inside the op.
- Where the old value is read later, do the write last. `old = cache[at]` before the write is not enough: in
  inference Inductor moves that read down to its use, unless `reorder_for_locality=False`.

## Not reported

An update whose whole old and new values are read together, an out-of-place update, and a copy that the graph
returns.
"""

from collections.abc import Iterator

from kernlint.analysis.patterns.flow import Store, Value
from kernlint.analysis.patterns.updates import WRITES, RoundTrip, rewrites_for_a_slice, round_trip
from kernlint.inductor import features, settings
from kernlint.model.finding import Offer
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import plural

_USE_THE_BASE = Remedy(
    "source", "index the input itself, not a view of it: make the view outside the compiled function"
)
_GATHERS = frozenset(("aten.index", "aten.index_select", "aten.gather"))
_REORDER = "reorder_for_locality"


@rule(
    "input-copy",
    replaces="subgraph",
    options={"min-mib": Option(1, "Leave out inputs smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    trips = []
    for value in analysis.flow.values:
        if value.is_given and (value.buffer.bytes is None or value.size >= options["min-mib"] * 2**20):
            if trip := round_trip(value):
                trips.append(trip)
            else:
                yield from (_rewritten(value, s) for s in value.stores if rewrites_for_a_slice(s, value))
    yield from map(_copied, by_cause(trips, lambda trip: trip.input.form).values())


def _rewritten(given: Value, store: Store) -> Finding:
    return finding(
        "warning",
        "medium",
        f"an input ({given.extent}) is read and written whole to assign a slice",
        cause=f"rewritten {given.form}",
        at=store.work.at(op=WRITES),
        cost=Cost(store.work.time_for(2 * (store.target.bytes or 0)), 0),
        details=[f"outside the slice, the kernel stores what it has just loaded from {given}"],
        offers=[_USE_THE_BASE],
        data={"inputs": [given.buffer.name], "bytes": given.buffer.bytes, "copies": 1},
    )


def _copied(trips: list[RoundTrip]) -> Finding:
    first, moves = trips[0], [move for trip in trips for move in trip.moves]
    given, out, back = first.input, first.moves[0].work.location, first.moves[-1].work.location
    why = ", because its old value is read after the write" if first.late_reader else ""
    times = [move.work.time_for(2 * move.target.bytes) for move in moves if move.target.bytes]
    drop = given.flow.drop_without(value for trip in trips for value in trip.temporaries)
    names = [trip.input.buffer.name for trip in trips]
    return finding(
        "warning",
        "high",
        f"an input ({given.extent}) is copied out and back to update part of it{why}",
        cause=given.form,
        at=(move.at(WRITES) for move in moves if not move.value.is_given),
        cost=Cost(sum(times) if times else None, drop),
        details=(
            f"{given} is copied out at line {out.line} and back at line {back.line}",
            f"the copy is updated by {first.updates[0]}",
            f"the old value is read by {first.late_reader}" if why else None,
            f"{plural(len(trips), 'input')} of this shape are treated so" if trips[1:] else None,
        ),
        offers=_offers(first),
        data={"inputs": names, "bytes": given.buffer.bytes, "copies": len(moves)},
    )


def _offers(trip: RoundTrip) -> Iterator[Offer | None]:
    update, graph = trip.updates[0], trip.input.flow.graph
    if reader := trip.late_reader:
        yield Remedy("source", "do the write last, after all that is computed from the old value")
        # Only a gather is a value of its own that the pass can have moved. A slice or a clone is just a view.
        is_gather = not _GATHERS.isdisjoint(reader.source_ops)
        if is_gather and graph.phase == "inference" and settings.in_force(_REORDER, graph):
            summary = f"{_REORDER}=False, if the source reads the old value before the write"
            yield knobs.offer({_REORDER: False}, summary, graph.release)
    elif update.call and not update.name.startswith("aten."):
        yield Remedy(
            "source", f"pass {update.name} the whole tensor, and take the slice or view inside the op"
        )
    else:
        yield _USE_THE_BASE
        if [value.size for value in trip.temporaries] == [trip.input.size] and not update.comes_from("slice"):
            yield features.upgrade(features.IN_PLACE_VIEW_UPDATE, graph.release)
