"""A stretch of a graph that a rewrite would replace, and what that would save, forward and backward."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kernlint.analysis.grouping import Match, is_ignored
from kernlint.analysis.memory.lifetimes import live_bytes
from kernlint.analysis.patterns.flow import AnalyzedGraph, Flow, Store, Value, Work
from kernlint.model.finding import Cost, Occurrence
from kernlint.model.graph import total_bytes


class Region(NamedTuple):
    work: list[Work]  # the first is where it is reported
    values: list[Value]  # those that would go
    saved_us: float
    ops: tuple[str, ...] = ()  # the ATen ops that cause it, whose source line it is reported at

    def at(self) -> Occurrence:
        return next(places([self]))


def in_both_passes(analysis: AnalyzedGraph, find: Callable[[Flow], Iterable[Match]]) -> list[Match]:
    """One rewrite changes a forward graph and its backward, so the forward graph reports for both."""

    def matches(each: AnalyzedGraph | None) -> list[Match]:
        return list(find(each.flow)) if each and each.graph.complete and each.flow.has_gpu else []

    if analysis.saved:
        return []
    own = matches(analysis)
    is_all_ignored = own and all(is_ignored(match.at()) for match in own)  # and with them their gradients
    return [] if is_all_ignored else own + matches(analysis.backward)


def places(regions: Sequence[Region]) -> Iterator[Occurrence]:
    """All their work, and their values where those are written, so that smaller findings give way there."""
    for region in regions:
        involved = [*region.work, *(work for value in region.values for work in value.writers)]
        for work in dict.fromkeys(involved):
            written = [value for value in work.outputs if value in region.values]
            yield from [work.at(value, region.ops) for value in written] or [work.at(op=region.ops)]


def cost_of(regions: Sequence[Region]) -> Cost:
    analysis = regions[0].work[0].flow.analysis
    time = max(sum(region.saved_us for region in regions), 0)
    gone = [value for region in regions for value in region.values]
    drops, saved = {}, 0
    for each in filter(None, (analysis, analysis.backward)):
        if each.memory is None or each.memory.peak_bytes is None:
            return Cost(time)
        sizes = {value.id: 0 for value in gone if value.flow.analysis is each}
        forward = {value.id for value in gone if value.flow.analysis is not each}
        carried = {buffer: 0 for buffer, made in each.saved.items() if made.buffer in forward}
        saved += sum(life.bytes for life in each.memory.lifetimes if life.buffer in carried)
        sizes |= carried
        drops[each.graph.id] = each.memory.peak_bytes - each.memory.peak_with(sizes)
    return Cost(time, analysis.step_drops(drops, saved))


def drop_if_read_in_place(copies: Sequence[Store]) -> int | None:
    """How far the peak would fall without these copies. Each one's source then lives as long as it did."""
    flow = copies[0].work.flow
    analysis, memory = flow.analysis, flow.analysis.memory
    if memory is None or memory.peak_bytes is None:
        return None
    if any(copy.value.is_output for copy in copies):
        # Backward would be handed the sources instead.
        kept = {c.value.id: total_bytes(t for t in c.sources if not flow[t].is_given) for c in copies}
        return max(analysis.peak_drop(kept) or 0, 0)
    lives = {life.buffer: life for life in memory.lifetimes}
    for copy in copies:
        if gone := lives.pop(copy.target.buffer, None):
            for source in (lives[tensor.buffer] for tensor in copy.sources if tensor.buffer in lives):
                lives[source.buffer] = source._replace(stop=max(source.stop, gone.stop))
    peak = max(live_bytes(lives.values(), len(memory.live)))
    return analysis.step_drops({flow.graph.id: max(memory.peak_bytes - peak, 0)})


def inlined(call: Work, is_peer: Callable[[Work], bool]) -> Region:
    """A library call as part of the generated kernels around it. Its peers would be inlined with it."""
    staged = [
        value
        for value in dict.fromkeys((*call.inputs, *call.outputs))
        if _is_staged(value, is_peer) and value.size * 8 >= call.size
    ]
    kept = total_bytes(tensor for tensor in (*call.reads, *call.writes) if call.flow[tensor] not in staged)
    around = {work: value for value in staged for work in (*value.writers, *value.readers) if work.kernel}
    saved = call.us + sum(work.time_for(value.size) for work, value in around.items())
    # A staged operand is now read from wherever it came from, which the kernel before did already.
    return Region([call], staged, saved - call.flow.cost.pass_over(kept))


def _is_staged(value: Value, is_peer: Callable[[Work], bool]) -> bool:
    """Whether it only carries data between generated kernels and such calls."""
    users = (*value.writers, *value.readers)
    is_own = not (value.is_given or value.is_result or (value.is_output and not value.readers))
    fuses = is_own and len(value.writers) == 1 and any(work.is_generated for work in users)
    return fuses and all(work.is_generated or is_peer(work) for work in users)
