"""The data behind a graph's memory timeline: its actions, and the buffers alive at each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from kernlint.analysis.memory.lifetimes import Lifetime
from kernlint.model.graph import Buffer, Call, Launch, Tensor
from kernlint.report.formats import format_roofline
from kernlint.report.html.links import GraphLinks
from kernlint.text import format_bytes, format_shape, format_time, plural

_PREFIXES = {"extern": "extern_kernels.", "op": "", "method": "Tensor."}


def memory_data(links: GraphLinks) -> dict[str, Any]:
    """What static/memory.js draws. Actions are named by their position among the stops, buffers by id."""
    graph, memory = links.graph, links.analysis.memory
    data = {"label": links.label, "address": links.memory, "location": str(graph.location)}
    if memory is None:
        return data
    lives = {life.buffer: life for life in memory.lifetimes}
    live = [memory.live[index] for index in links.stops]
    return data | {
        "peak": live.index(memory.at_least),
        "exact": memory.peak_bytes is not None,
        "saves": graph.phase == "forward",
        "caveats": list(_caveats(links)),
        "actions": [_action(links, index) | {"live": memory.live[index]} for index in links.stops],
        "buffers": [_buffer(links, buffer, lives.get(buffer.id)) for buffer in graph.buffers],
    }


def _caveats(links: GraphLinks) -> Iterator[str]:
    graph, memory = links.graph, links.analysis.memory
    if memory and memory.unsized:
        names = ", ".join(graph.buffers[buffer].name for buffer in memory.unsized[:5])
        more = ", ..." if len(memory.unsized) > 5 else ""
        yield f"It leaves out {plural(len(memory.unsized), 'buffer')} of unknown size: {names}{more}."
    if not graph.complete:
        yield "Part of the wrapper could not be read, so launches and buffers may be missing."
    if graph.example_sizes:
        sizes = ", ".join(f"{name}={size}" for name, size in graph.example_sizes.items())
        yield f"Its shapes are dynamic; sizes are for {sizes}."


def _layout(tensor: Tensor | Buffer) -> str:
    return f"{tensor.dtype or 'unknown dtype'} {format_shape(tensor.shape)}"


def _action(links: GraphLinks, index: int) -> dict[str, Any]:
    analysis, graph = links.analysis, links.graph
    if index == len(graph.actions):
        return {"title": "return"}
    action = graph.actions[index]
    data: dict[str, Any] = {"title": "allocation", "line": action.location.line}
    if not isinstance(action, (Launch, Call)):
        return data
    reads, writes = analysis.dataflow.reads(index), analysis.dataflow.writes(index)
    named: Iterable[tuple[str, Tensor]]
    if isinstance(action, Launch):
        named = action.tensors.items()
        scalars = (
            f"{name}={'unknown' if value is None else value}" for name, value in action.scalars.items()
        )
        data |= {"title": action.kernel, "scalars": ", ".join(scalars) or None}
        data["kernel"] = links.kernel(action.kernel) if graph.kernel(action.kernel) else None
    else:
        named = (("", tensor) for tensor in dict.fromkeys((*action.reads, *action.writes)))
        data["title"] = _PREFIXES[action.kind] + action.target
    data["tensors"] = [
        [name, tensor.buffer, "r" * (tensor in reads) + "w" * (tensor in writes), *_view(links, tensor)]
        for name, tensor in named
    ]
    if time := analysis.times.get(index):
        data["moves"] = format_bytes(time.bytes_moved)
        if time.measured_us is not None:
            data["measured"] = format_time(time.measured_us)
        if analysis.rates.known and time.bytes_moved is not None:
            data["roofline"] = format_roofline(time.roofline_us)
            data["predicted"] = time.predicted_us and format_time(time.predicted_us)
    user_lines = graph.run.statement_lines.get(action.location.line) if graph.run else None
    return data | {
        "from": str(user_lines[0]) if user_lines else None,
        "conditional": action.conditional or None,
    }


def _view(links: GraphLinks, tensor: Tensor) -> list[str]:
    """A tensor's layout, where it is not its buffer's."""
    buffer = links.graph.buffers[tensor.buffer]
    return [] if (tensor.dtype, tensor.shape) == (buffer.dtype, buffer.shape) else [_layout(tensor)]


def _buffer(links: GraphLinks, buffer: Buffer, life: Lifetime | None) -> dict[str, Any]:
    flow, key = links.analysis.dataflow, links.buffer_keys[buffer.id]
    known = links.analysis.name_of(buffer)
    given = buffer.origin in ("input", "constant")
    return {
        "name": buffer.name,
        "label": known and str(known),
        "key": None if key == buffer.name else key,
        "role": buffer.origin if given else "output" if buffer.id in flow.outputs else "temporary",
        "layout": _layout(buffer),
        "bytes": buffer.bytes,
        "line": buffer.location.line,
        "host": buffer.device == "cpu" or None,
        "life": life and [links.stop_at(life.start), links.stop_at(life.stop), life.bytes],
        "writers": [links.stop_at(index) for index in flow.writers(buffer.id)],
        "readers": [links.stop_at(index) for index in dict.fromkeys(flow.readers(buffer.id))],
        "storage": None if buffer.storage == buffer.id else buffer.storage,
        "flags": [flag.to_data() for flag in links.flags_on(buffer.id)] or None,
    }
