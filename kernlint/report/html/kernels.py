"""A kernel's row in the tables, and the data behind its own view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.registers import live_registers_by_line
from kernlint.analysis.resources import resources_for
from kernlint.analysis.source_lines import every_line
from kernlint.inductor.launch_configs import describe
from kernlint.model.kernel import Kernel
from kernlint.report.formats import (
    CONDITIONAL,
    FORMATS,
    KernelColumn,
    format_share,
    kernel_columns,
)
from kernlint.report.html.findings import Flag, Flags
from kernlint.report.html.links import GraphLinks
from kernlint.report.html.registers import pressure
from kernlint.report.kernel_records import UNKNOWN_FIT, reported_config
from kernlint.report.records import Fit, ReportedConfig, ReportedGraph, ReportedKernel
from kernlint.report.summary import graph_label
from kernlint.text import format_bytes, plural

_MOST_LINES = 5


class KernelView(NamedTuple):
    facts: ReportedKernel
    kernel: Kernel  # for its source
    links: GraphLinks
    flags: list[Flag]

    @property
    def address(self) -> str:
        return self.links.kernel(self.facts.name)

    @property
    def graph(self) -> str:
        return graph_label(self.links.graph)

    @property
    def fit(self) -> Fit:
        return self.facts.likely.fit if self.facts.likely else UNKNOWN_FIT

    @property
    def pressure(self) -> float | None:
        return pressure(self.facts.likely)

    @property
    def keywords(self) -> str:
        """What a search matches beside the text of the row."""
        return search_words(self.links.analysis, self.kernel)

    @property
    def few_registers(self) -> str | None:
        why = self.facts.likely.why_few_registers if self.facts.likely else None
        return why and f"{why[0].upper()}{why[1:]}."

    def shown(self, column: KernelColumn) -> str:
        value = getattr(self.facts, column.field)
        return "unknown" if value is None else FORMATS.get(column.holds, str)(value)

    def under(self, column: KernelColumn) -> str:
        """Words speak for themselves, and a figure needs its label."""
        return ", ".join(
            self.shown(other) + f" {other.label}" * (other.holds != "words")
            for other in kernel_columns(is_traced=True)
            if other.under == column.field and getattr(self.facts, other.field) is not None
        )


def search_words(analysis: GraphAnalysis, kernel: Kernel) -> str:
    lines = (f"{at} {(at.code or '').strip()}" for at in every_line(analysis, kernel))
    return " ".join([*kernel.source_ops, *lines])


def kernel_views(graph: ReportedGraph, links: GraphLinks, flags: Flags) -> Iterator[KernelView]:
    for facts, kernel in zip(graph.kernels, links.graph.kernels, strict=True):
        yield KernelView(facts, kernel, links, flags.on(graph.id, facts.name))


def kernel_data(row: KernelView) -> dict[str, Any]:
    """What static/kernel.js draws. Lines of the source are named by their index."""
    facts, kernel, links = row.facts, row.kernel, row.links
    source = source_data(kernel)
    loop, run, prediction = kernel.rsplit_loop, links.graph.run, facts.prediction
    return source | {
        "name": facts.name,
        "kind": facts.kind,
        "graph": row.graph,
        "memory": links.memory,
        "location": str(facts.location),
        "line": facts.location.line,
        "facts": list(_tiles(row)),
        "flags": [flag.to_data() for flag in row.flags],
        "configs": [
            _config(figures, remark, row, len(source["source"])) for figures, remark in _configs(row)
        ],
        "fewRegisters": row.few_registers,
        "limit": prediction and f"Limited by {facts.limited_by}: {prediction.reason.rstrip('.')}.",
        "limitLines": prediction
        and [kernel.location_of(index).line for index in prediction.lines[:_MOST_LINES]],
        "noEstimate": _why_no_estimate(links.analysis, facts),
        "loop": loop and [loop.line, loop.last_line],
        "loads": loop and [load.line for load in kernel.loads if load.op in loop.ops],
        "ops": facts.source_ops,
        "nodes": kernel.source_nodes,
        "userLines": [[str(at), at.code] for at in (run.user_lines.get(kernel.name, ()) if run else ())],
        "launches": [links.stop_at(index) for index in links.analysis.launches_of(kernel)]
        if links.graph.has_wrapper
        else None,
    }


def source_data(kernel: Kernel) -> dict[str, Any]:
    source = kernel.source.rstrip("\n").split("\n")
    return {"source": source, "lines": list(kernel.lines[: len(source)])}


def _tiles(row: KernelView) -> Iterator[tuple[str, str, str | None]]:
    """A label, a figure and its evidence, which a count from the text does not need."""
    columns = kernel_columns(row.links.analysis.profile is not None)
    yield from ((column.tile, row.shown(column), column.note) for column in columns if column.tile)
    if row.facts.rsplit_loop_loads is not None:
        yield "RSPLIT loop loads", str(row.facts.rsplit_loop_loads), None
        yield "Accumulators", str(len(row.kernel.accumulators)), None
    elif row.facts.loads is not None:
        yield "Loads", str(row.facts.loads), None


def _why_no_estimate(analysis: GraphAnalysis, kernel: ReportedKernel) -> str | None:
    if kernel.kind == "cpp":
        return "A C++ kernel has no launch config and no register budget."
    if analysis.card is None:
        return "Registers are not estimated: the dump names no NVIDIA card. Name one with --gpu."
    return f"Registers are not estimated: {kernel.not_estimated}." if kernel.not_estimated else None


def _configs(row: KernelView) -> Iterator[tuple[ReportedConfig, str]]:
    """Inductor's candidates, then the configs that findings offer in their place."""
    analysis, candidates = row.links.analysis, row.facts.configs
    for figures in candidates:
        if figures.chosen:
            yield figures, "ran"
        elif figures.conditional:
            yield figures, CONDITIONAL
        else:
            yield figures, "" if len(candidates) > 1 else "the only candidate"
    offered = (remedy.config for flag in row.flags for remedy in flag.finding.remedies if remedy.config)
    for config in dict.fromkeys(offered):
        if all(config != figures.config for figures in candidates):
            other = resources_for(row.kernel, config, analysis.card, analysis.resources)
            yield reported_config(other), "remedy, not a candidate"


def _config(figures: ReportedConfig, remark: str, row: KernelView, lines: int) -> dict[str, Any]:
    demand, fit = figures.register_demand, figures.fit
    live = live_registers_by_line(row.kernel, figures.config) if demand else None
    return {
        "name": describe(figures.config),
        "remark": remark,
        "likely": figures is row.facts.likely,
        "threads": plural(figures.threads, "thread"),
        "budget": figures.register_budget,
        "demand": demand and str(demand),
        "registers": figures.registers,
        "fewRegisters": bool(figures.why_few_registers) or None,
        "shared": format_bytes(figures.shared_bytes),
        "occupancy": format_share(figures.occupancy),
        "evidence": None if figures.registers is None and figures.occupancy is None else figures.evidence,
        "fit": [fit.tone, fit.text, fit.evidence],
        "live": [live.get(index) for index in range(lines)] if live else None,
    }
