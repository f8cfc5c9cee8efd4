"""The addresses inside a report. They are made of names, so they hold for the same dump's next report."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.tree import TreeItem
from kernlint.model.graph import Buffer, Call, Launch
from kernlint.report.records import ReportedFinding, ReportedOccurrence
from kernlint.report.summary import buffer_label, graph_label


def address(*parts: str) -> str:
    """What follows the `#`, and the id of the element that it leads to."""
    return "/".join(quote(part, safe="", errors="backslashreplace") for part in parts)


def finding_address(finding: ReportedFinding) -> str:
    return address("finding", *filter(None, [finding.state]), finding.fingerprint)


def numbered(addresses: Iterable[str]) -> Iterator[str]:
    """One that comes again gets `:2`, and so on."""
    seen: Counter[str] = Counter()
    for each in addresses:
        seen[each] += 1
        yield each if seen[each] == 1 else f"{each}:{seen[each]}"


class Place(NamedTuple):
    """An occurrence, and where its parts lead."""

    occurrence: ReportedOccurrence
    graph: str = ""
    line_address: str | None = None
    kernel_address: str | None = None
    buffer_address: str | None = None
    buffer_label: str | None = None
    loop_address: str | None = None  # where the kernel's name leads, if scripts run


class Flag(NamedTuple):
    """A finding, seen from a kernel or a buffer that it points at."""

    finding: ReportedFinding
    line: int

    def to_data(self) -> dict[str, Any]:
        words = {name: getattr(self.finding, name) for name in ("severity", "rule", "message")}
        return {"address": finding_address(self.finding), **words, "line": self.line}


class GraphLinks:
    """A graph's stops are its launches and calls, then its return: the actions that a reader can choose."""

    def __init__(self, analysis: GraphAnalysis) -> None:
        self.analysis = analysis
        self.graph = analysis.graph
        self.memory = address("memory", self.graph.id)
        self.label = graph_label(self.graph)
        self._flags: dict[str | int | None, dict[str, Flag]] = defaultdict(dict)

    def kernel(self, name: str) -> str:
        return address("kernel", self.graph.id, name)

    def buffer(self, buffer: int) -> str:
        return f"{self.memory}/{self.buffer_keys[buffer]}"

    def action(self, index: int) -> str:
        return f"{self.memory}?step={self.stop_at(index) + 1}"

    def item(self, item: TreeItem) -> str | None:
        """Where an item of the module tree leads."""
        if item.at is None:
            return None
        if item.kind == "kernel" and self.graph.kernel(item.name):
            return self.kernel(item.name)
        return self.buffer(item.at) if item.kind == "tensor" else self.action(item.at)

    def results(self, item: TreeItem) -> list[tuple[str, str]]:
        """The buffers that its launch or call writes, each with its address."""
        runs = item.at is not None and item.kind != "tensor"
        written = (tensor.buffer for tensor in self.analysis.dataflow.writes(item.at or 0)) if runs else ()
        return [(self.graph.buffers[buffer].name, self.buffer(buffer)) for buffer in dict.fromkeys(written)]

    @cached_property
    def buffer_keys(self) -> tuple[str, ...]:
        """A subgraph that is called again repeats its buffers' names."""
        return tuple(numbered(address(buffer.name) for buffer in self.graph.buffers))

    @cached_property
    def stops(self) -> tuple[int, ...]:
        """Indices into the graph's actions. The peak is always among them."""
        actions, memory = self.graph.actions, self.analysis.memory
        stops = [index for index, action in enumerate(actions) if isinstance(action, (Launch, Call))]
        stops.append(len(actions))
        if memory and all(memory.live[index] < memory.at_least for index in stops):
            stops.append(memory.peak_step)
        return tuple(sorted(stops))

    def stop_at(self, index: int) -> int:
        """The first stop at or after an action."""
        return bisect_left(self.stops, index)

    def flags_on(self, subject: str | int) -> list[Flag]:
        """`subject` is a kernel's name or a buffer's id."""
        return list(self._flags[subject].values())

    def link(self, finding: ReportedFinding, at: ReportedOccurrence) -> Place:
        """Also flags its kernel and buffers, so that they lead back to the finding."""
        kernel, buffers, line = self.graph.kernel(at.kernel or ""), self._buffers_of(at), at.location.line
        if kernel and kernel.rsplit_loop and at.location == kernel.location:
            # A finding on a whole mix-order kernel is about its RSPLIT loop.
            line = kernel.location_of(kernel.rsplit_loop.line).line
        for subject in (at.kernel, *buffers):
            self._flags[subject].setdefault(finding.fingerprint, Flag(finding, line))
        to_kernel = self.kernel(kernel.name) if kernel else None
        to_buffer = self.buffer(buffers[0]) if buffers else None
        if kernel and (at.location == kernel.location or line in kernel.lines):
            to_line = f"{to_kernel}?line={line}"
        elif not buffers and line in self._actions_by_line:
            to_line = self.action(self._actions_by_line[line])
        else:
            to_line = to_buffer or to_kernel or self.memory
        label = buffer_label(self.analysis, self.graph.buffers[buffers[0]]) if buffers else None
        to_loop = to_line if line != at.location.line else None
        return Place(at, self.label, to_line, to_kernel, to_buffer, label, to_loop)

    def _buffers_of(self, place: ReportedOccurrence) -> list[int]:
        """One for each call of the subgraph that makes it. One that is alive at the peak comes first."""
        named = self._buffers_by_name.get(place.buffer or "", [])
        here = [buffer for buffer in named if buffer.location == place.location] or named
        return sorted((buffer.id for buffer in here), key=lambda buffer: buffer not in self._alive_at_peak)

    @cached_property
    def _actions_by_line(self) -> dict[int, int]:
        return {action.location.line: at for at, action in reversed(list(enumerate(self.graph.actions)))}

    @cached_property
    def _buffers_by_name(self) -> dict[str, list[Buffer]]:
        named: dict[str, list[Buffer]] = {}
        for buffer in self.graph.buffers:
            named.setdefault(buffer.name, []).append(buffer)
        return named

    @cached_property
    def _alive_at_peak(self) -> set[int]:
        memory = self.analysis.memory
        return {life.buffer for life in memory.alive_at(memory.peak_step)} if memory else set()
