"""Joins a profiler trace to graphs, only where names, order and grids agree.

Kernel names repeat across graphs and programs, so whole sequences are matched.
"""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernlint.analysis.arithmetic import Kind, call_kind, runs_on_device
from kernlint.analysis.cards import card_for
from kernlint.analysis.memory.pairs import Pair
from kernlint.analysis.trace.calls import event_kind, share_edge, share_out
from kernlint.analysis.trace.launches import Expected, expected_launches
from kernlint.model.device import Card
from kernlint.model.graph import Call, Graph
from kernlint.model.trace import GpuEvent, Trace

# Triton 2 appends what it knows of the arguments to a kernel's name, and ROCm appends `.kd`.
_SUFFIXES = re.compile(r"(_0d[\ddec]*)?(\.kd| \[clone \.kd\])?$")
# A longer pause in a trace is no wait for a launch: it is a compile, say, or a checkpoint.
_LONGEST_WAIT_US = 50_000


@dataclass(slots=True)
class GraphProfile:
    calls: int = 0  # whole calls seen in the trace
    absent: bool = False  # other graphs ran, and none of the trace's kernels can be this one's
    launches: dict[int, list[GpuEvent]] = field(default_factory=dict)  # by action
    library_us: dict[int, list[float]] = field(default_factory=dict)  # by action

    def time_us(self, index: int) -> float | None:
        """The median over the calls, of the action with this index."""
        times = [event.time_us for event in self.launches.get(index, ())] or self.library_us.get(index)
        return statistics.median(times) if times else None


class OtherWork(NamedTuple):
    """GPU work that no generated kernel of the input accounts for, by name."""

    name: str
    calls: int
    time_us: float  # over the whole trace
    inside_graph: bool  # launched by a graph's wrapper


@dataclass(frozen=True, slots=True)
class Profile:
    trace: Trace
    graphs: Mapping[str, GraphProfile]
    other: tuple[OtherWork, ...]  # the costliest first
    total_us: float
    generated_us: float
    unattributed_us: float  # generated kernels that could belong to several graphs, or to none given
    by_kind: Mapping[Kind, float] = field(default_factory=dict)  # on the graphs' streams, and collectives

    @property
    def steps(self) -> int | None:
        """A trace without step marks has as many as its graphs' calls have in common."""
        return self.trace.steps or math.gcd(*(graph.calls for graph in self.graphs.values())) or None

    @property
    def shows_steps(self) -> bool:
        """Whether its totals are those of the input's program."""
        return any(graph.calls for graph in self.graphs.values())

    @property
    def idle_us(self) -> float:
        """A step, leaving out the first: in it the profiler starts, and the host is not yet ahead."""
        events, steps = self.trace.events, self.steps or 1
        if steps > 1:
            events, steps = events[max(len(events) // steps - 1, 0) :], steps - 1
        idle, reached = 0.0, events[0].start_us
        for event in events:
            if 0 < event.start_us - reached < _LONGEST_WAIT_US:
                idle += event.start_us - reached
            reached = max(reached, event.start_us + event.time_us)
        return idle / steps


def join_trace(
    trace: Trace, graphs: Sequence[Graph], cards: Mapping[str, Card | None], pairs: Sequence[Pair]
) -> Profile:
    """`cards` is by graph id."""
    refused: set[str] = set()
    while True:
        join, at = _Join(trace, graphs, cards, refused), 0
        while at < len(join.ours):
            at += join.whole_call(at) or join.cut_call(at) or join.single(at)
        if not (contradicted := set(join.contradicted(pairs))):
            return join.profile()
        refused |= contradicted


class _Join:
    """`card` is the one that the trace was taken on.

    `ours` are the positions in the trace of the events that are named as a kernel of the input is.
    """

    def __init__(
        self, trace: Trace, graphs: Sequence[Graph], cards: Mapping[str, Card | None], refused: set[str]
    ) -> None:
        self.trace, self.events, self.graphs, self.refused = trace, trace.events, graphs, refused
        self.card = card_for(None, trace.gpu_name) or next(filter(None, cards.values()), None)
        self.expected = {graph.id: expected_launches(graph, cards[graph.id]) for graph in graphs}
        self.by_name: dict[str, list[tuple[Graph, Expected]]] = defaultdict(list)
        self.by_first_name: dict[str, list[Graph]] = defaultdict(list)
        for graph in graphs:
            for item in self.expected[graph.id]:
                self.by_name[item.name].append((graph, item))
            if graph.has_wrapper and self.expected[graph.id] and graph.id not in refused:
                self.by_first_name[self.expected[graph.id][0].name].append(graph)
        raw = {event.name for event in self.events}
        self.names = {name: name if name in self.by_name else _SUFFIXES.sub("", name, 1) for name in raw}
        self.ours = [at for at, event in enumerate(self.events) if self.names[event.name] in self.by_name]
        self.profiles = {graph.id: GraphProfile() for graph in graphs}
        self.inside: dict[int, Kind | None] = {}  # by an event's id: its call's kind, where that is known
        self.unclaimed: list[GpuEvent] = []

    def whole_call(self, at: int) -> int:
        """Takes the longest graph that comes next. Launch shapes break a tie; one that stays is no match."""
        scores = {}
        for graph in self.by_first_name[self.names[self.events[self.ours[at]].name]]:
            if (fitting := self._agreement(at, self.expected[graph.id])) is not None:
                # Dynamo tries a frame's newest graph first, so a dynamic one shadows earlier ones.
                scores[graph.id] = len(self.expected[graph.id]), fitting, bool(graph.example_sizes)
        best = [graph for graph in self.graphs if scores and scores.get(graph.id) == max(scores.values())]
        if len(best) != 1:
            return 0
        self.profiles[best[0].id].calls += 1
        if self._take(best[0], at, self.expected[best[0].id]):
            self._take_library_calls(best[0], at)
        return len(self.expected[best[0].id])

    def cut_call(self, at: int) -> int:
        """Takes the end of a call in which the trace starts, or the start of one in which it ends."""
        left, parts = len(self.ours) - at, []
        for graph, item in self.by_name[self.names[self.events[self.ours[at]].name]]:
            expected = self.expected[graph.id]
            is_cut = at == 0 or (item is expected[0] and left < len(expected))
            if graph.has_wrapper and is_cut and graph.id not in self.refused:
                part = expected[expected.index(item) :][:left]
                parts += [(graph, part)] * (self._agreement(at, part) is not None)
        parts.sort(key=lambda found: -len(found[1]))
        if not parts or (parts[1:] and len(parts[1][1]) == len(parts[0][1])):
            return 0
        self._take(parts[0][0], at, parts[0][1])
        return len(parts[0][1])

    def single(self, at: int) -> int:
        """Where the order of a graph's launches is not known, takes an event that can be only one of them."""
        event = self.events[self.ours[at]]
        options = [
            (graph, item)
            for graph, item in self.by_name[self.names[event.name]]
            if self._may_be(item, event) and graph.id not in self.refused
        ]
        if len(options) > 1:
            options = [(graph, item) for graph, item in options if item.fit(event).is_candidate]
        if len({(graph.id, item.sizes) for graph, item in options}) == 1 and not options[0][1].is_ordered:
            for graph, item in options:
                self._take(graph, at, [item])
        else:
            self.unclaimed.append(event)
        return 1

    def contradicted(self, pairs: Sequence[Pair]) -> Iterator[str]:
        """The graphs whose match is chance, since the trace shows them, or their other pass, otherwise."""
        unclaimed = {self.names[event.name] for event in self.unclaimed}
        strangers = any(
            name.startswith("triton_") and name not in self.by_name for name in self.names.values()
        )
        for graph_id, profile in self.profiles.items():
            # A trace that starts or ends inside a call has no other runs of that graph's kernels.
            names = {item.name for item in self.expected[graph_id] if item.is_ordered}
            if profile.launches and names and not profile.calls and (strangers or names & unclaimed):
                yield graph_id
        for forward, backward in ((pair.forward.id, pair.backward.id) for pair in pairs if pair.backward):
            for one, other in ((forward, backward), (backward, forward)):
                names = {item.name for item in self.expected[other]}
                is_missing = names and not (self.profiles[other].launches or self.profiles[other].calls)
                if self.profiles[one].launches and is_missing and (strangers or names & unclaimed):
                    yield one

    def _may_be(self, item: Expected, event: GpuEvent) -> bool:
        return item.fit(event).is_possible and not item.is_too_fast(event, self.card)

    def _agreement(self, at: int, expected: Sequence[Expected]) -> int | None:
        """How many of these launches ran under a candidate config. None if they did not come next."""
        events = [self.events[position] for position in self.ours[at : at + len(expected)]]
        if len(events) < len(expected):
            return None
        pairs = list(zip(expected, events, strict=True))
        if any(item.name != self.names[event.name] for item, event in pairs):
            return None
        static = [(item, event) for item, event in pairs if not item.is_dynamic]
        if not all(self._may_be(item, event) for item, event in static):
            return None
        # A few kernels may have been pinned to another config. Where most differ, the sizes do.
        if 2 * sum(item.fit(event).is_usual for item, event in static) < len(static):
            return None
        return sum(item.is_dynamic or item.fit(event).is_candidate for item, event in pairs)

    def _take(self, graph: Graph, at: int, expected: Sequence[Expected]) -> bool:
        """False, and no time is taken, where a dynamic graph ran at other sizes than its dump's."""
        pairs = [(item, self.events[self.ours[at + number]]) for number, item in enumerate(expected)]
        if not all(self._may_be(item, event) for item, event in pairs):
            return False
        for item, event in pairs:
            self.profiles[graph.id].launches.setdefault(item.index, []).append(event)
        return True

    def _take_library_calls(self, graph: Graph, at: int) -> None:
        indices = [-1, *(item.index for item in self.expected[graph.id]), len(graph.actions)]
        for gap in range(len(indices) - 1):
            after = at + gap  # the place in `ours` of the kernel that ends this gap
            start = self.ours[after - 1] + 1 if after else 0
            stop = self.ours[after] if after < len(self.ours) else len(self.events)
            stream = self.events[start - 1 if gap else stop].stream
            events = [event for event in self.events[start:stop] if event.stream == stream]
            events = [event for event in events if event_kind(event.name) != "communication"]
            calls = {
                index: action
                for index in range(indices[gap] + 1, indices[gap + 1])
                if isinstance(action := graph.actions[index], Call)
                and runs_on_device(action)
                and call_kind(action) != "communication"
            }
            if 0 < gap < len(indices) - 2:
                self.inside.update(dict.fromkeys(map(id, events)))
                shares = share_out(list(calls.values()), events)
            else:
                shares = share_edge(list(calls.values()), events, leading=not gap) if calls else []
            for (index, call), own in zip(calls.items(), shares, strict=False):
                self.profiles[graph.id].library_us.setdefault(index, []).append(sum(e.time_us for e in own))
                self.inside.update(dict.fromkeys(map(id, own), call_kind(call)))

    def profile(self) -> Profile:
        unclaimed = {self.names[event.name] for event in self.unclaimed}
        if any(profile.calls for profile in self.profiles.values()):
            for graph_id, profile in self.profiles.items():
                own = {item.name for item in self.expected[graph_id]}
                profile.absent = bool(own) and not (profile.calls or profile.launches or own & unclaimed)
        streams = {self.events[position].stream for position in self.ours}
        other: dict[tuple[str, bool], list[float]] = defaultdict(list)
        by_kind: dict[Kind, float] = defaultdict(float)
        generated, unattributed = 0.0, sum(event.time_us for event in self.unclaimed)
        for event in self.events:
            is_ours = self.names[event.name] in self.by_name
            if is_ours or event.name.startswith("triton_"):
                generated += event.time_us
                unattributed += 0 if is_ours else event.time_us
                kind = self.by_name[self.names[event.name]][0][1].kind if is_ours else "generated"
            else:
                other[event.name, id(event) in self.inside].append(event.time_us)
                kind = self.inside.get(id(event)) or event_kind(event.name)
            if event.stream in streams or kind != "other":
                by_kind[kind] += event.time_us
        works = (OtherWork(name, len(each), sum(each), inside) for (name, inside), each in other.items())
        ranked = tuple(sorted(works, key=lambda work: -work.time_us))
        total = sum(event.time_us for event in self.events)
        return Profile(self.trace, self.profiles, ranked, total, generated, unattributed, by_kind)
