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
from typing import NamedTuple

from kernlint.analysis.patterns.flow import Store, Value, Work
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, Pattern
from kernlint.inductor import features, settings
from kernlint.model.finding import Occurrence, Offer
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import plural

_WRITES = ("index_put", "index_copy", "index_add", "scatter", "copy")  # ATen ops
_SMALL_PART = 8  # a slice of at most one element in this many
_CHOICE_BY_POSITION = Pattern(["where"], (POSITION,))
_USE_THE_BASE = Remedy(
    "source", "index the input itself, not a view of it: make the view outside the compiled function"
)
_GATHERS = frozenset(("aten.index", "aten.index_select", "aten.gather"))
_REORDER = "reorder_for_locality"


class RoundTrip(NamedTuple):
    """An input is copied out, the copy is updated, and it is copied back."""

    input: Value
    moves: list[Store]  # in order: out, between temporaries, and back
    temporaries: set[Value]
    updates: list[Work]

    def at(self) -> Occurrence:
        return self.moves[0].at(_WRITES)

    @property
    def old_readers(self) -> list[Work]:
        """What reads the input before it is copied back, other than to copy it."""
        return [
            work
            for work in self.input.readers
            if work.index <= self.moves[-1].work.index
            and (not work.stores or any(s.reads(self.input) for s in work.stores if s not in self.moves))
        ]

    @property
    def late_reader(self) -> Work | None:
        """The reader of the old value that made Inductor copy, unless a view explains the copy.

        Inductor decides on the order of its ops, and may still schedule that reader's kernel first.
        """
        is_whole = all(value.buffer.shape == self.input.buffer.shape for value in self.temporaries)
        late = (w for w in self.old_readers if w.index >= self.updates[0].index or is_whole)
        return next(late, None)


@rule(
    "input-copy",
    replaces="subgraph",
    options={"min-mib": Option(1, "Leave out inputs smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    trips = []
    for value in analysis.flow.values:
        if value.is_given and (value.buffer.bytes is None or value.size >= options["min-mib"] * 2**20):
            if trip := _round_trip(value):
                trips.append(trip)
            else:
                yield from (_rewritten(value, s) for s in value.stores if _rewrites_for_a_slice(s, value))
    yield from map(_copied, by_cause(trips, lambda trip: trip.input.form).values())


def _rewritten(given: Value, store: Store) -> Finding:
    return finding(
        "warning",
        "medium",
        f"an input ({given.extent}) is read and written whole to assign a slice",
        cause=f"rewritten {given.form}",
        at=store.work.at(op=_WRITES),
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
        at=(move.at(_WRITES) for move in moves if not move.value.is_given),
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


def _rewrites_for_a_slice(store: Store, given: Value) -> bool:
    """Whether it stores `where(position in slice, new, old)` of an input, with few values that are new."""
    ops, sources, expression = store.kernel.ops, store.sources, store.expression
    new = [source for source in sources if source.buffer != given.id]
    if store.is_scatter or not new or len(sources) != len(new) + 1:
        return False
    if any(t.elements is None or t.elements * _SMALL_PART > (store.target.elements or 0) for t in new):
        return False
    op, choices = ops[ops[store.access.op].inputs[1]], 0
    while op.opcode == "cast" or expression.matches(op, _CHOICE_BY_POSITION):
        op, choices = ops[op.inputs[-1]], choices + (op.opcode == "where")
    old = next((load for load in expression.loads if load.op == op.id), None)
    kept = old and old.index == store.access.index and store.launch.tensor(old)
    return bool(choices and kept and kept.buffer == given.id)


def _round_trip(given: Value) -> RoundTrip | None:
    def moves_it(store: Store) -> bool:
        return _only_moves(store) or (store.value is not given and _rewrites_for_a_slice(store, given))

    pending, moves = given.stores, []
    temporaries: set[Value] = set()
    while pending:
        store = pending.pop()
        if not moves_it(store):
            continue
        moves.append(store)
        for value in (given.flow[source] for source in store.sources):
            filled = [store for work in value.writers[:1] for store in work.stores_into(value)]
            if value not in temporaries and not value.is_given and filled and all(map(moves_it, filled)):
                temporaries.add(value)
                pending += filled
    updates = {work for value in temporaries for work in _updates(value)}
    updates |= {
        move.work for move in moves if move.value in temporaries and _rewrites_for_a_slice(move, given)
    }
    is_copied_out = any(move.reads(given) for move in moves if move.value in temporaries)
    if not updates or not is_copied_out or any(value.is_output for value in temporaries):
        return None
    moves.sort(key=lambda store: store.work.index)
    trip = RoundTrip(given, moves, temporaries, sorted(updates, key=lambda work: work.index))
    return None if any(_needs_both(work, trip) for work in trip.old_readers) else trip


def _only_moves(store: Store) -> bool:
    """Whether it stores loaded values unchanged, at most choosing between them by position."""
    is_move = store.expression.only(POSITION, Pattern(PASSES_THROUGH), _CHOICE_BY_POSITION)
    return is_move and bool(store.expression.data_ops) and not store.is_scatter


def _updates(value: Value) -> list[Work]:
    """What changes a buffer after it was filled. A call with no result is there to mutate."""
    writers = [w for w in value.writers[1:] if w.call or any(s.is_scatter for s in w.stores_into(value))]
    return writers + [w for w in value.readers if w.call and w.call.kind == "op" and not w.writes]


def _needs_both(work: Work, trip: RoundTrip) -> bool:
    """Whether one result takes the new value and much of the old one, so that both must exist."""
    is_much = work.bytes_read(trip.input) * _SMALL_PART > trip.input.size
    results = [s.sources for s in work.stores if s not in trip.moves] if work.stores else [list(work.reads)]
    behind = ({work.flow[tensor] for tensor in sources} for sources in results)
    return is_much and any(trip.input in each and not trip.temporaries.isdisjoint(each) for each in behind)
