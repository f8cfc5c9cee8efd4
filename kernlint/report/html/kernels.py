"""A kernel's row in the tables, and the data behind its own view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kernlint.analysis.figures import figures_for
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.registers import live_registers_by_line
from kernlint.analysis.source_lines import every_line
from kernlint.inductor.launch_configs import describe
from kernlint.model.config import ConfigFigures
from kernlint.model.kernel import Kernel
from kernlint.report.figures import format_floor, format_share
from kernlint.report.html.findings import Flag, Flags
from kernlint.report.html.links import GraphLinks
from kernlint.report.html.registers import Fit, fit_of, pressure
from kernlint.report.kernel_facts import CONDITIONAL, KernelFacts, kernel_facts, why_few_registers
from kernlint.report.summary import graph_label
from kernlint.text import format_bytes, format_time, plural

_MOST_LINES = 5


class KernelRow(NamedTuple):
    kernel: Kernel
    links: GraphLinks
    address: str
    graph: str
    facts: KernelFacts
    fit: Fit
    pressure: float | None
    flags: list[Flag]

    @property
    def keywords(self) -> str:
        """What a search matches beside the text of the row."""
        return search_words(self.links.analysis, self.kernel)

    @property
    def few_registers(self) -> str | None:
        why = why_few_registers(self.facts.likely)
        return why and f"{why[0].upper()}{why[1:]}."


def search_words(analysis: GraphAnalysis, kernel: Kernel) -> str:
    lines = (f"{at} {(at.code or '').strip()}" for at in every_line(analysis, kernel))
    return " ".join([*kernel.source_ops, *lines])


def kernel_rows(links: GraphLinks, flags: Flags) -> Iterator[KernelRow]:
    graph = links.graph
    for kernel in graph.kernels:
        facts = kernel_facts(links.analysis, kernel)
        yield KernelRow(
            kernel,
            links,
            links.kernel(kernel.name),
            graph_label(graph),
            facts,
            fit_of(facts.likely),
            pressure(facts.likely),
            flags.on(graph.id, kernel.name),
        )


def kernel_data(row: KernelRow) -> dict[str, Any]:
    """What static/kernel.js draws. Lines of the source are named by their index."""
    kernel, links = row.kernel, row.links
    source = source_data(kernel)
    loop, run, prediction = kernel.rsplit_loop, links.graph.run, row.facts.prediction
    return source | {
        "name": kernel.name,
        "kind": kernel.kind,
        "graph": row.graph,
        "memory": links.memory,
        "location": str(kernel.location),
        "line": kernel.location.line,
        "facts": list(_facts(row)),
        "flags": [flag.to_data() for flag in row.flags],
        "configs": [
            _config(figures, remark, row, len(source["source"])) for figures, remark in _configs(row)
        ],
        "fewRegisters": row.few_registers,
        "limit": prediction and f"Limited by {prediction.limited_by}: {prediction.reason.rstrip('.')}.",
        "limitLines": prediction
        and [kernel.location_of(index).line for index in prediction.lines[:_MOST_LINES]],
        "noEstimate": _why_no_estimate(links.analysis, kernel),
        "loop": loop and [loop.line, loop.last_line],
        "loads": loop and [load.line for load in kernel.loads if load.op in loop.ops],
        "ops": kernel.source_ops,
        "nodes": kernel.source_nodes,
        "userLines": [[str(at), at.code] for at in (run.user_lines.get(kernel.name, ()) if run else ())],
        "launches": [links.stop_at(index) for index in links.analysis.launches_of(kernel)]
        if links.graph.has_wrapper
        else None,
    }


def source_data(kernel: Kernel) -> dict[str, Any]:
    source = kernel.source.rstrip("\n").split("\n")
    return {"source": source, "lines": list(kernel.lines[: len(source)])}


def _facts(row: KernelRow) -> Iterator[tuple[str, str, str | None]]:
    """A label, a figure and its evidence, which a count from the text does not need."""
    facts, kernel = row.facts, row.kernel
    yield "Launches a call", "unknown" if facts.launches is None else str(facts.launches), None
    yield "Moves a launch", format_bytes(facts.bytes_moved), "estimated"
    yield "Floor", format_floor(facts.floor_us), "estimated"
    yield "Predicted time", format_time(facts.predicted_us), facts.prediction and facts.prediction.evidence
    if row.links.analysis.profile:
        yield "Time a launch", format_time(facts.measured_us), "measured"
        yield "Of peak bandwidth", format_share(facts.bandwidth_share), "by the measured time"
    if kernel.rsplit_loop:
        yield "RSPLIT loop loads", str(kernel.rsplit_loop_loads), None
        yield "Accumulators", str(len(kernel.accumulators)), None
    elif kernel.load_count is not None:
        yield "Loads", str(kernel.load_count), None


def _why_no_estimate(analysis: GraphAnalysis, kernel: Kernel) -> str | None:
    if kernel.kind == "cpp":
        return "A C++ kernel has no launch config and no register budget."
    if analysis.card is None:
        return "Registers are not estimated: the dump names no NVIDIA card. Name one with --gpu."
    return f"Registers are not estimated: {kernel.opaque}." if kernel.opaque else None


def _configs(row: KernelRow) -> Iterator[tuple[ConfigFigures, str]]:
    """Inductor's candidates, then the configs that findings offer in their place."""
    analysis = row.links.analysis
    candidates = analysis.configs(row.kernel)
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
            yield (
                figures_for(row.kernel, config, analysis.card, analysis.resources),
                "remedy, not a candidate",
            )


def _config(figures: ConfigFigures, remark: str, row: KernelRow, lines: int) -> dict[str, Any]:
    demand, fit = figures.register_demand, fit_of(figures)
    live = live_registers_by_line(row.kernel, figures.config) if demand else None
    return {
        "name": describe(figures.config),
        "remark": remark,
        "likely": figures is row.facts.likely,
        "threads": plural(figures.threads, "thread"),
        "budget": figures.register_budget,
        "demand": demand and f"{demand.value} ({demand.low} to {demand.high})",
        "registers": figures.registers,
        "fewRegisters": bool(why_few_registers(figures)) or None,
        "shared": format_bytes(figures.shared_bytes),
        "occupancy": format_share(figures.occupancy),
        "evidence": None if figures.registers is None and figures.occupancy is None else figures.evidence,
        "fit": [fit.tone, fit.text, fit.evidence],
        "live": [live.get(index) for index in range(lines)] if live else None,
    }
