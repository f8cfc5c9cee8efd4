"""A whole input is copied out and back to change a part of it.

## What it does

It finds an input that is copied to a temporary, updated there by a scatter or an in-place op, and then
copied back.

## Why it is bad

torch.compile turns every mutation into a copy, and Inductor puts the mutation back afterwards. That second
step fails for an indexed write through a view. A write of a few elements then reads and writes the whole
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
        if is_given(analysis, buffer.id) and not is_small and (trip := _round_trip(analysis, buffer)):
            repeats[f"{buffer.dtype} {format_shape(buffer.shape)}"].append(trip)
    for cause, trips in repeats.items():
        yield _finding(analysis, cause, trips)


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
    pending = [s for step in flow.writers(given.id) for s in stores_at(analysis, step, given.id)]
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
        remedy = "index the input itself, not a view of it: make the view outside the compiled function"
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
