"""A captured step in the user's own terms, as tables: by module, by line, and beside the graphs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from math import isclose

from kernlint.report.formats import brief_line, format_share, total
from kernlint.report.records import Document, ReportedCollective, ReportedGraph, ReportedPart, ReportedStep
from kernlint.report.style import Columns, TextTable
from kernlint.report.summary import graph_label
from kernlint.text import format_bytes, format_time

_FEW = 6
_MANY = 40
_LONGEST_CODE = 70


def step_tables(document: Document, everything: bool = False) -> Iterator[TextTable]:
    most = _MANY if everything else _FEW
    if whole := document.whole_step:
        evidence = evidence_of_parts(document)
        root = _with_layers_together([whole.by_module], whole.by_module.name)
        modules = _modules(root, _weightiest(root, most + 2))
        yield _parts(f"By module, each with those inside it ({evidence})", "module", root, modules)
        yield _parts(f"By source line ({evidence})", "line", whole.by_line, _lines(whole.by_line, most))
        yield from filter(None, (_eager(whole, most), _collectives(whole.collectives, most)))
    if compiled := describe_compile_times(document.graphs, most):
        yield TextTable("Compile time", {}, [], compiled)


def evidence_of_parts(document: Document) -> str:
    traced = "times measured where the trace shows them, the rest estimated"
    return traced if document.profile else "estimated"


def describe_sources_of_time(whole: ReportedStep) -> str:
    labels = {"compiled": "compiled graphs", "optimizer": "optimizer", "eager": "other eager ops"}
    return ", ".join(f"{label} {format_time(whole.time_us[key])}" for key, label in labels.items())


def describe_compile_times(graphs: Sequence[ReportedGraph], most: int = _FEW) -> str:
    known = [(graph.compile_seconds, graph) for graph in graphs if graph.compile_seconds is not None]
    known.sort(key=lambda pair: -pair[0])
    parts = [f"{graph_label(graph)} {format_time(seconds * 1e6)}" for seconds, graph in known[:most]]
    if rest := known[most:]:
        parts.append(f"{len(rest)} more {format_time(sum(seconds for seconds, _ in rest) * 1e6)}")
    is_partial = any(graph.without_gpu for _, graph in known)
    basis = "measured, without Triton's own compile" if is_partial else "measured"
    return f"{', '.join(parts)} ({basis})" if parts else ""


def _with_layers_together(parts: Sequence[ReportedPart], name: str) -> ReportedPart:
    """`layers.0` to `layers.31` as one `layers.*`, or they would fill the table."""
    children = defaultdict(list)
    for child in (child for part in parts for child in part.children if child.children):
        children["*" if child.name.isdecimal() else child.name].append(child)
    merged = [_with_layers_together(alike, label) for label, alike in children.items()]
    merged.sort(key=lambda part: -(part.time_us or 0))
    time_us, memory = total(part.time_us for part in parts), sum(part.memory_bytes for part in parts)
    return ReportedPart(name, time_us, memory, parts[0].line, merged)


def _modules(part: ReportedPart, chosen: set[int], path: str = "") -> Iterator[tuple[str, ReportedPart]]:
    """Each under its full name, before those inside it."""
    for child in part.children:
        if id(child) in chosen:
            name = f"{path}.{child.name}" if path else child.name
            layers = (each for each in child.children if each.name == "*" and id(each) in chosen)
            if not any(_is_all_of(each, child) for each in layers):  # a list would repeat its layers' row
                yield name, child
            yield from _modules(child, chosen, name)


def _is_all_of(inner: ReportedPart, outer: ReportedPart) -> bool:
    return inner.memory_bytes == outer.memory_bytes and isclose(inner.time_us or 0, outer.time_us or 0)


def _lines(root: ReportedPart, most: int) -> list[tuple[str, ReportedPart]]:
    lines = [line for file in root.children for line in file.children or (file,)]
    lines.sort(key=lambda line: -_weight(line, root))
    return [(brief_line(part.line) or part.name, part) for part in lines[:most]]


def _parts(
    title: str, label: str, root: ReportedPart, parts: Iterable[tuple[str, ReportedPart]]
) -> TextTable:
    rows = []
    for name, part in parts:
        share = part.time_us / root.time_us if part.time_us is not None and root.time_us else None
        figures = format_time(part.time_us), format_share(share), format_bytes(part.memory_bytes)
        rows.append((*figures, name, (part.line and part.line.code or "").strip()[:_LONGEST_CODE]))
    columns: Columns = dict.fromkeys(("time a step", "share", "held at the peak"), "figure")
    return TextTable(title, {**columns, label: "name", "": "name"}, rows)


def _weight(part: ReportedPart, root: ReportedPart) -> float:
    return max((part.time_us or 0) / (root.time_us or 1), part.memory_bytes / (root.memory_bytes or 1))


def _weightiest(root: ReportedPart, most: int) -> set[int]:
    """The ids of the modules with the largest share of the time or the memory, each with its parents."""
    chosen: set[int] = set()
    waiting: list[tuple[float, int, ReportedPart]] = [(0, 0, root)]
    order = count(1)
    while waiting and len(chosen) <= most:
        part = heapq.heappop(waiting)[2]
        chosen.add(id(part))
        for child in part.children:
            heapq.heappush(waiting, (-_weight(child, root), next(order), child))
    return chosen


def _eager(whole: ReportedStep, most: int) -> TextTable | None:
    rows = [
        (format_time(op.time_us), f"{op.calls:.4g}", op.op, op.phase, brief_line(op.line))
        for op in whole.eager_ops[:most]
    ]
    columns: Columns = {"time a step": "figure", "calls": "figure", "op": "name", "in": "words", "at": "name"}
    remark = f"GPU time a step: {describe_sources_of_time(whole)}"
    return TextTable("Outside the compiled graphs (estimated)", columns, rows, remark) if rows else None


def _collectives(collectives: Sequence[ReportedCollective], most: int) -> TextTable | None:
    rows = [
        (
            *(format_bytes(each.bytes), f"{each.calls:.4g}", format_time(each.time_us)),
            *(format_time(each.exposed_us), each.op, brief_line(each.line)),
        )
        for each in collectives[:most]
    ]
    columns: Columns = dict.fromkeys(("bytes a call", "calls", "time a step", "exposed"), "figure")
    columns |= {"op": "name", "at": "name"}
    remark = f"and {len(collectives) - most} more" if len(collectives) > most else None
    title = "Collectives of a step (estimated from stated link speeds, not measured)"
    return TextTable(title, columns, rows, remark) if rows else None
