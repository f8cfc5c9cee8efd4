"""A whole input is copied out and back to change a part of it.

## What it does

It finds an input that is copied to a temporary, updated there by a scatter or an in-place op, and then
copied back. It also finds a kernel that rewrites all of an input in order to assign a small slice.

## Why it is bad

torch.compile turns every mutation into a copy, and Inductor puts the mutation back afterwards. That second
step fails for a write through a view. A write of a few elements then reads and writes the whole
tensor twice, and needs its memory twice. A key-value cache is the usual victim.

## Example

```python
table.view(-1)[at] = values
```

Writing 512 values into a 256 MiB table took 344 us and 512 MiB on an H200. With the table passed in flat
and `table[at] = values`, it took 1 us and 256 MiB.

## Remedies

- Index the tensor that the compiled function receives, not a view of it: make the view outside, or
  convert the indices.
- Torch 2.16 updates a view of the whole input in place, but still copies for a view of a part of it.
- For an op that mutates a slice, pass it the whole tensor and slice inside the op.

## Not reported

An update whose old value is still read afterwards, an out-of-place update, and a copy that the graph
returns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernlint.model.graph import Buffer, Call
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, rule
from kernlint.text import format_bytes, format_shape, plural, short_name
from kernlint_rules._stores import PASSES_THROUGH, Store, drop_without, is_given, share_of_time, stores_at

NAME = "input-copy"
_SMALL_PART = 8  # a slice of at most one element in this many
_USE_THE_BASE = "index the input itself, not a view of it: make the view outside the compiled function"


class _RoundTrip(NamedTuple):
    input: Buffer
    moves: list[Store]  # in the order of their steps: out, between temporaries, and back
    temporaries: set[int]
    updates: list[int]  # steps


@rule(NAME, options={"min-mib": Option(1, "Leave out inputs smaller than this many MiB.")})
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    repeats: dict[str, list[_RoundTrip]] = defaultdict(list)
    for buffer in analysis.graph.buffers:
        is_small = buffer.bytes is not None and buffer.bytes < options["min-mib"] * 2**20
        if is_given(analysis, buffer.id) and not is_small and analysis.dataflow.writers(buffer.id):
            cause = f"{buffer.dtype} {format_shape(buffer.shape)}"
            if trip := _round_trip(analysis, buffer):
                repeats[cause].append(trip)
            else:
                rewrites = filter(_rewrites_for_a_slice, _stores_into(analysis, buffer))
                yield from (_rewrite_finding(analysis, cause, buffer, store) for store in rewrites)
    for cause, trips in repeats.items():
        yield _finding(analysis, cause, trips)


def _stores_into(analysis: GraphAnalysis, buffer: Buffer) -> list[Store]:
    return [s for step in analysis.dataflow.writers(buffer.id) for s in stores_at(analysis, step, buffer.id)]


def _rewrites_for_a_slice(store: Store) -> bool:
    """Whether it stores `where(position in slice, new, old)` over the old values, with few that are new."""
    ops, sources = store.kernel.ops, store.sources()
    new = [source for source in sources if source.buffer != store.target.buffer]
    if store.is_scatter or not new or len(sources) != len(new) + 1:
        return False
    if any(t.elements is None or t.elements * _SMALL_PART > (store.target.elements or 0) for t in new):
        return False
    data = {load.op for load in store.loads()}
    for index in sorted(store.value_ops()):
        if not data.isdisjoint(ops[index].inputs):
            data.add(index)
    op, choices = ops[ops[store.access.op].inputs[1]], 0
    while op.opcode == "cast" or (op.opcode == "where" and op.inputs[0] not in data):
        op, choices = ops[op.inputs[-1]], choices + (op.opcode == "where")
    old = next((load for load in store.loads() if load.op == op.id), None)
    kept = old and old.index == store.access.index and store.tensor(old)
    return bool(choices and kept and kept.buffer == store.target.buffer)


def _rewrite_finding(analysis: GraphAnalysis, cause: str, given: Buffer, store: Store) -> Finding:
    size = store.target.bytes or 0
    return Finding(
        rule=NAME,
        severity="warning",
        confidence="medium",
        evidence="estimated",
        message=f"an input ({format_shape(given.shape)}, {format_bytes(given.bytes)}) "
        "is read and written whole to assign a slice",
        cause=f"rewritten {cause}",
        occurrences=(analysis.at(store.kernel, location=store.launch.location),),
        cost=Cost(share_of_time(analysis, store.step, 2 * size), 0),
        details=(f"outside the slice, the kernel stores what it has just loaded from {given.name}",),
        remedies=(Remedy("source", _USE_THE_BASE),),
        data={"inputs": [given.name], "bytes": given.bytes, "copies": 1},
    )


def _only_moves(store: Store) -> bool:
    """Whether it stores loaded values unchanged, at most choosing between them by position."""
    data: set[int] = set()
    for op in (store.kernel.ops[index] for index in sorted(store.value_ops())):
        if op.opcode == "load" or not data.isdisjoint(op.inputs):
            if op.opcode not in PASSES_THROUGH and (op.opcode != "where" or op.inputs[0] in data):
                return False
            data.add(op.id)
    return bool(data) and not store.is_scatter


def _updates(analysis: GraphAnalysis, buffer: int) -> list[int]:
    """The steps that change a buffer after it was filled. A call with no result is there to mutate."""
    flow, steps = analysis.dataflow, analysis.graph.steps
    writers = [
        step
        for step in flow.writers(buffer)[1:]
        if isinstance(steps[step], Call) or any(s.is_scatter for s in stores_at(analysis, step, buffer))
    ]
    calls = ((reader, steps[reader]) for reader in flow.readers(buffer))
    return writers + [
        i for i, call in calls if isinstance(call, Call) and call.kind == "op" and not call.writes
    ]


def _round_trip(analysis: GraphAnalysis, given: Buffer) -> _RoundTrip | None:
    flow = analysis.dataflow
    pending = _stores_into(analysis, given)
    moves: list[Store] = []
    temporaries: set[int] = set()
    while pending:
        store = pending.pop()
        if not _only_moves(store):
            continue
        moves.append(store)
        for buffer in {source.buffer for source in store.sources()} - temporaries:
            filled = [s for step in flow.writers(buffer)[:1] for s in stores_at(analysis, step, buffer)]
            if not is_given(analysis, buffer) and filled and all(map(_only_moves, filled)):
                temporaries.add(buffer)
                pending += filled
    updates = sorted({step for buffer in temporaries for step in _updates(analysis, buffer)})
    if not updates or flow.outputs & temporaries:
        return None
    moves.sort(key=lambda store: store.step)
    trip = _RoundTrip(given, moves, temporaries, updates)
    is_copied_out = any(_reads(move, given) for move in moves if move.target.buffer in temporaries)
    return trip if is_copied_out and not _old_value_is_read(analysis, trip) else None


def _reads(store: Store, buffer: Buffer) -> bool:
    return any(source.buffer == buffer.id for source in store.sources())


def _old_value_is_read(analysis: GraphAnalysis, trip: _RoundTrip) -> bool:
    moves = {(move.step, move.access.op) for move in trip.moves}
    for step in analysis.dataflow.readers(trip.input.id):
        if trip.updates[0] <= step <= trip.moves[-1].step:
            stores = list(stores_at(analysis, step))
            others = (store for store in stores if (step, store.access.op) not in moves)
            if not stores or any(_reads(store, trip.input) for store in others):
                return True
    return False


def _finding(analysis: GraphAnalysis, cause: str, trips: list[_RoundTrip]) -> Finding:
    first, steps = trips[0], analysis.graph.steps
    out, back, update = first.moves[0], first.moves[-1], steps[first.updates[0]]
    moves = [move for trip in trips for move in trip.moves]
    if isinstance(update, Call) and not update.target.startswith("aten."):
        remedy = f"pass {update.target} the whole tensor, and take the slice or view inside the op"
    else:
        remedy = _USE_THE_BASE
    updater = update.target if isinstance(update, Call) else short_name(getattr(update, "kernel", ""))
    times = [share_of_time(analysis, m.step, 2 * m.target.bytes) for m in moves if m.target.bytes]
    return Finding(
        rule=NAME,
        severity="warning",
        confidence="high",
        evidence="estimated",
        message=f"an input ({format_shape(first.input.shape)}, {format_bytes(first.input.bytes)}) "
        "is copied out and back to update part of it",
        cause=cause,
        occurrences=tuple(
            analysis.at(move.kernel, analysis.graph.buffers[move.target.buffer], move.launch.location)
            for move in moves
            if not is_given(analysis, move.target.buffer)
        ),
        cost=Cost(
            sum(times) if times else None,
            drop_without(analysis, (buffer for trip in trips for buffer in trip.temporaries)),
        ),
        details=(
            f"{first.input.name} is copied out at line {out.launch.location.line} "
            f"and back at line {back.launch.location.line}",
            f"the copy is updated by {updater} (line {update.location.line})",
            *([f"{plural(len(trips), 'input')} of this shape are treated so"] if trips[1:] else []),
        ),
        remedies=(Remedy("source", remedy),),
        data={
            "inputs": [trip.input.name for trip in trips],
            "bytes": first.input.bytes,
            "copies": len(moves),
        },
    )
