"""A large tensor that two kernels in a row each read whole."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from kernlint.analysis.patterns.flow import Flow, Value, Work
from kernlint.analysis.traffic import launch_values
from kernlint.model.expr import evaluate
from kernlint.model.finding import Occurrence
from kernlint.model.graph import total_bytes

_LARGEST_GROUP = 1 << 15  # elements that a block can reduce, and then find again in the cache
_SMALL = 8  # statistics are at most this share of what they describe, as a divisor


class Reread(NamedTuple):
    # "groups": the second kernel applies the first one's statistics. "independent": it needs nothing from it.
    kind: Literal["groups", "independent"]
    value: Value
    first: Work
    second: Work
    group: int | None  # elements behind each statistic

    def at(self) -> Occurrence:
        """At the result that is in another shape, since its operation should come before the reshape."""
        result = max(self.second.outputs, key=lambda value: value.size)
        return self.second.at(result if self.kind == "groups" else None)


def rereads(flow: Flow, least_bytes: float) -> Iterator[Reread]:
    for value in flow.large(least_bytes / 2**20):
        readers = [work for work in dict.fromkeys(value.readers) if _reads_whole(work, value)]
        for first, second in pairwise(readers):
            between = [flow.work[i] for i in range(first.index + 1, second.index) if i in flow.work]
            is_next = all(work.size * _SMALL <= 2 * value.size for work in between)
            if is_next and first not in value.writers and (found := _reread(value, first, second, between)):
                yield found


def _reads_whole(work: Work, value: Value) -> bool:
    return work.is_generated and bool(work.stores) and work.bytes_read(value) >= 0.9 * value.size


def _reread(value: Value, first: Work, second: Work, between: list[Work]) -> Reread | None:
    made = set(first.outputs)
    for work in between:
        if any(each.origin in made or each in made for each in work.inputs):
            if work.call or (work.kernel and work.kernel.reductions):
                return None  # the statistics cover too much for one block, so they must be finished first
            made.update(work.outputs)
    passed = [each for each in second.inputs if each in made or each.origin in made]
    if not passed:
        is_main = all(total_bytes(work.reads) < 1.5 * value.size for work in (first, second))
        return Reread("independent", value, first, second, None) if is_main else None
    group = _group(first)
    are_statistics = all(each.elements * _SMALL <= value.elements for each in passed)
    if group and group <= _LARGEST_GROUP and are_statistics and _keeps_order(second, value):
        return Reread("groups", value, first, second, group)
    return None


def _group(work: Work) -> int | None:
    if not (work.kernel and work.kernel.reductions):
        return None
    sizes = launch_values(work.kernel, work.launch)
    variables = (v for v in work.kernel.variables.values() if v.name in ("r0_index", "rindex"))
    return next((evaluate(variable.extent, sizes) for variable in variables), None)


def _keeps_order(work: Work, value: Value) -> bool:
    """Whether it maps each element to one at the same place, so that only its shape keeps it apart."""
    store = max(work.stores, key=lambda store: store.target.elements or 0)
    loads = [load for load in store.kernel.loads if (t := store.launch.tensor(load)) and value.arrives_as(t)]
    return store.kernel.kind == "pointwise" and all(load.index == store.access.index for load in loads)
