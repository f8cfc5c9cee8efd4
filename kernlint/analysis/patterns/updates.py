"""Updates of a part of an input that go through all of it."""

from typing import NamedTuple

from kernlint.analysis.patterns.flow import Store, Value, Work
from kernlint.analysis.patterns.ops import PASSES_THROUGH, POSITION, Pattern
from kernlint.model.finding import Occurrence

WRITES = ("index_put", "index_copy", "index_add", "scatter", "copy")  # ATen ops
_SMALL_PART = 8  # a slice of at most one element in this many
_CHOICE_BY_POSITION = Pattern(["where"], (POSITION,))


class RoundTrip(NamedTuple):
    """An input is copied out, the copy is updated, and it is copied back."""

    input: Value
    moves: list[Store]  # in order: out, between temporaries, and back
    temporaries: set[Value]
    updates: list[Work]

    def at(self) -> Occurrence:
        return self.moves[0].at(WRITES)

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


def rewrites_for_a_slice(store: Store, given: Value) -> bool:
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


def round_trip(given: Value) -> RoundTrip | None:
    def moves_it(store: Store) -> bool:
        return _only_moves(store) or (store.value is not given and rewrites_for_a_slice(store, given))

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
        move.work for move in moves if move.value in temporaries and rewrites_for_a_slice(move, given)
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
