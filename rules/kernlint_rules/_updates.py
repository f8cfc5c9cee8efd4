"""What lets Inductor update an input in place, by what made it copy."""

from collections.abc import Iterator

from kernlint.analysis.patterns.updates import RoundTrip
from kernlint.inductor import features, settings
from kernlint.model.finding import Offer, Remedy
from kernlint.remedy import knobs

USE_THE_BASE = Remedy(
    "source", "index the input itself, not a view of it: make the view outside the compiled function"
)
_GATHERS = frozenset(("aten.index", "aten.index_select", "aten.gather"))
_REORDER = "reorder_for_locality"


def offers(trip: RoundTrip) -> Iterator[Offer | None]:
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
        yield USE_THE_BASE
        if [value.size for value in trip.temporaries] == [trip.input.size] and not update.comes_from("slice"):
            yield features.upgrade(features.IN_PLACE_VIEW_UPDATE, graph.release)
