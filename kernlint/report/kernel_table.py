"""`kernlint kernels`: a table of every kernel, or one kernel annotated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.registers import live_registers_by_line
from kernlint.engine.result import Report
from kernlint.inductor.launch_configs import describe
from kernlint.model.kernel import Kernel
from kernlint.model.source import Skipped
from kernlint.report.document import document_of
from kernlint.report.formats import CONDITIONAL, FORMATS, KernelColumn, kernel_columns
from kernlint.report.kernel_records import reported_kernel
from kernlint.report.records import ReportedConfig, ReportedKernel, ReportedSkip
from kernlint.report.style import Style, join_sections
from kernlint.report.summary import graph_label, incomplete_mark
from kernlint.report.terminal import skipped_lines
from kernlint.text import format_bytes, format_time, plural, short_name

_UNKNOWN = "?"
_LONGEST_SOURCE_LINE = 160


def _shown(value: object) -> str:
    return _UNKNOWN if value is None or value == "unknown" else str(value)


def _percent(share: float | None) -> str:
    return _UNKNOWN if share is None else f"{share:.0%}"


def _spill(candidate: ReportedConfig) -> str:
    if not candidate.spills:
        return _UNKNOWN if candidate.spills is None else "no"
    return "SPILLS" if candidate.spill_words is None else f"SPILLS {candidate.spill_words}"


_FORMATS = {**FORMATS, "roofline": format_time, "share": _percent}  # this table keeps small figures exact


def render_kernels(report: Report, colour: bool = False) -> str:
    style, document = Style(colour), document_of(report)
    columns = kernel_columns(document.profile is not None)
    header = ["line", "kind", *(column.label for column in columns), "registers", "spill", "evidence", "name"]
    words = ("kind", "evidence", "name", *(column.label for column in columns if column.holds == "words"))
    lines = incomplete_line(document.skipped, style)
    if not document.graphs:
        lines += ["no generated code was found", ""]
    for graph in document.graphs:
        title = f"{graph_label(graph)}  {graph.location}  {plural(len(graph.kernels), 'kernel')}"
        lines.append(style(title, "blue", bold=True))
        rows = [_row(kernel, columns) for kernel in graph.kernels]
        lines += style.table(header, rows, left=[*map(header.index, words)])
        for kernel in graph.kernels:
            if kernel.likely and (why := kernel.likely.why_few_registers):
                lines.append(style(f"line {kernel.location.line}: {why}", "red"))
        lines.append("")
    legend = (
        "moves, roofline and predicted: the bytes, least time and likely time of one launch (estimated).",
        "registers: a thread's, and its budget, under the config likely to run. spill: 4-byte words.",
        "? is unknown.",
        *(f"assumed: {note}" for note in document.assumptions),
    )
    lines += (style(line, dim=True) for line in legend)
    return "\n".join([*lines, *skipped_lines(document.skipped, style)]) + "\n"


def incomplete_line(skipped: Sequence[ReportedSkip | Skipped], style: Style) -> list[str]:
    mark = incomplete_mark(skipped)
    return [style(f"{mark}kernels may be missing", "red", bold=True), ""] if mark else []


def _row(kernel: ReportedKernel, columns: Sequence[KernelColumn]) -> list[str]:
    cells: list[object] = [kernel.location.line, kernel.kind]
    cells += (_FORMATS.get(column.holds, _shown)(getattr(kernel, column.field)) for column in columns)
    likely = kernel.likely
    if likely and likely.registers is not None:
        cells += [f"{likely.registers}/{_shown(likely.register_budget)}", _spill(likely), likely.evidence]
    else:
        cells += [None, None, ""]
    return [*map(_shown, cells), short_name(kernel.name)]


def render_kernel(analysis: GraphAnalysis, kernel: Kernel, colour: bool = False) -> str:
    style, facts = Style(colour), reported_kernel(analysis, kernel)
    return join_sections([_facts(analysis, facts, style), _configs(facts, style), _source(facts, style)])


def _facts(analysis: GraphAnalysis, facts: ReportedKernel, style: Style) -> Iterator[str]:
    kernel = facts.original
    yield style(facts.name, bold=True)
    yield style(f"  {facts.kind} kernel of {graph_label(analysis.graph)}, at {facts.location}")
    if facts.user_line:
        yield style(f"  from {facts.user_line}")
    if facts.source_ops:
        yield style(f"  ops: {', '.join(facts.source_ops)}")
    if launches := analysis.launches_of(kernel).values():
        lines = ", ".join(dict.fromkeys(str(launch.location.line) for launch in launches))
        yield f"  {plural(len(launches), 'launch', 'launches')} a call, at line {lines}"
    if facts.bytes_moved is not None:
        roofline = "" if facts.floor_us is None else f", which takes at least {format_time(facts.floor_us)}"
        yield f"  a launch moves {format_bytes(facts.bytes_moved)}{roofline} (estimated)"
    if prediction := facts.prediction:
        limit = f"limited by {facts.limited_by} ({prediction.evidence})"
        yield style(f"  it should take {format_time(facts.predicted_us)}, {limit}: {prediction.reason}")
    if facts.measured_us is not None:
        share = _percent(facts.bandwidth_share)
        yield f"  it took {format_time(facts.measured_us)}: {share} of peak bandwidth (measured)"
    if (loads := facts.rsplit_loop_loads) is not None:
        yield f"  RSPLIT loop: {plural(loads, 'load')}, {plural(len(kernel.accumulators), 'accumulator')}"
    if facts.likely and facts.likely.why_few_registers:
        yield style(f"  {facts.likely.why_few_registers}", "red")
    if facts.not_estimated:
        yield style(f"  its registers are not estimated: {facts.not_estimated}")


def _configs(facts: ReportedKernel, style: Style) -> list[str]:
    header = ["config", "threads", "budget", "estimated demand"]
    header += ["registers", "spill", "occupancy", "evidence", ""]
    return style.table(header, [*map(_config_row, facts.configs)], left=(0, 7, 8))


def _config_row(each: ReportedConfig) -> list[str]:
    asked = describe(each.config), each.threads, each.register_budget, each.register_demand
    given = each.registers, _spill(each), _percent(each.occupancy), each.evidence
    return [*map(_shown, asked + given), "chosen" if each.chosen else CONDITIONAL * each.conditional]


def _source(facts: ReportedKernel, style: Style) -> Iterator[str]:
    kernel, likely = facts.original, facts.likely
    limiting = facts.prediction.lines if facts.prediction else ()
    loop, budget = kernel.rsplit_loop, likely.register_budget if likely else None
    live = (live_registers_by_line(kernel, likely.config) if likely and budget else None) or {}
    loads = Counter(load.line for load in kernel.loads if loop and load.op in loop.ops)
    if live and likely:
        marks = "; * marks a load in the RSPLIT loop" if loads else ""
        marks += "; > marks what limits it" if limiting else ""
        config = describe(likely.config)
        yield style(f"line, then live registers a thread with {config} (estimated){marks}", dim=True)
    for index, text in enumerate(kernel.source.rstrip("\n").split("\n")):
        count = live.get(index)
        colour = "red" if count and budget and count > budget else None
        margin = style(f"{'' if count is None else count:>5}", colour)
        shown = text if len(text) <= _LONGEST_SOURCE_LINE else f"{text[:_LONGEST_SOURCE_LINE]}..."
        number = style(f"{kernel.location_of(index).line:>6}", dim=True)
        mark = "*" if loads[index] else ">" if index in limiting else " "
        yield f"{number} {margin} {mark} {style(shown)}".rstrip()
