"""The addresses inside a report. They are made of names, so they hold for the same dump's next report."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from functools import cached_property
from urllib.parse import quote

from kernlint.analysis.graph import GraphAnalysis
from kernlint.model.finding import Finding, Occurrence
from kernlint.model.graph import Call, Launch


def address(*parts: str) -> str:
    """What follows the `#`, and the id of the element that it leads to."""
    return "/".join(quote(part, safe="", errors="backslashreplace") for part in parts)


def finding_address(finding: Finding) -> str:
    return address("finding", finding.fingerprint)


class GraphLinks:
    """A graph's stops are its launches and calls, then its return: the steps that a reader can choose."""

    def __init__(self, analysis: GraphAnalysis) -> None:
        self.analysis = analysis
        self.graph = analysis.graph
        self.memory = address("memory", self.graph.id)

    def kernel(self, name: str) -> str:
        return address("kernel", self.graph.id, name)

    def buffer(self, buffer: int) -> str:
        return f"{self.memory}/{self.buffer_keys[buffer]}"

    def step(self, index: int) -> str:
        return f"{self.memory}?step={self.stop_at(index) + 1}"

    @cached_property
    def buffer_keys(self) -> tuple[str, ...]:
        """A subgraph that is called again repeats its buffers' names."""
        seen: Counter[str] = Counter()
        keys = []
        for buffer in self.graph.buffers:
            seen[buffer.name] += 1
            keys.append(address(buffer.name) + (f":{seen[buffer.name]}" if seen[buffer.name] > 1 else ""))
        return tuple(keys)

    @cached_property
    def stops(self) -> tuple[int, ...]:
        """Indices into the graph's steps. The peak is always among them."""
        steps, memory = self.graph.steps, self.analysis.memory
        stops = [index for index, step in enumerate(steps) if isinstance(step, (Launch, Call))] + [len(steps)]
        if memory and all(memory.live[index] < memory.at_least for index in stops):
            stops.append(memory.peak_step)
        return tuple(sorted(stops))

    def stop_at(self, index: int) -> int:
        """The first stop at or after a step."""
        return bisect_left(self.stops, index)

    def buffer_of(self, place: Occurrence) -> int | None:
        named = [buffer for buffer in self.graph.buffers if buffer.name == place.buffer] if place.buffer else []
        here = [buffer for buffer in named if buffer.location == place.location]
        return next((buffer.id for buffer in (*here, *named)), None)

    def place(self, place: Occurrence) -> str:
        """Where the line of an occurrence is shown."""
        kernel = self.graph.kernel(place.kernel or "")
        line = place.location.line
        if kernel and (place.location == kernel.location or line in kernel.lines):
            return f"{self.kernel(kernel.name)}?line={line}"
        buffer, step = self.buffer_of(place), self._steps_by_line.get(line)
        if buffer is not None:
            return self.buffer(buffer)
        if step is not None:
            return self.step(step)
        return self.kernel(kernel.name) if kernel else self.memory

    @cached_property
    def _steps_by_line(self) -> dict[int, int]:
        return {step.location.line: index for index, step in reversed(list(enumerate(self.graph.steps)))}
