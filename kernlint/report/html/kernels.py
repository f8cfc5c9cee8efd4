"""A kernel's row in the tables and the register chart, and the data behind its own view."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.registers import live_registers_by_line
from kernlint.analysis.resources import resources_for
from kernlint.analysis.source_lines import every_line
from kernlint.inductor.launch_configs import describe
from kernlint.model.kernel import Kernel
from kernlint.report.formats import CONDITIONAL, FORMATS, KernelColumn, format_share, kernel_columns
from kernlint.report.html.links import GraphLinks
from kernlint.report.kernel_records import UNKNOWN_FIT, reported_config
from kernlint.report.records import ReportedConfig, ReportedKernel
from kernlint.text import format_bytes, plural

_MOST_LINES = 5
_NARROWEST_AXIS = 1.5  # in budgets
_WIDEST_AXIS = 3.0


class KernelView:
    def __init__(self, facts: ReportedKernel, links: GraphLinks) -> None:
        self.facts, self.links, likely = facts, links, facts.likely
        self.address = links.kernel(facts.name)
        self.flags = links.flags_on(facts.name)
        self.keywords = search_words(links.analysis, facts.original)
        self.fit = likely.fit if likely else UNKNOWN_FIT
        self.pressure = _pressure(likely) if likely else None
        why = likely and likely.why_few_registers
        self.few_registers = why and f"{why[0].upper()}{why[1:]}."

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


def _pressure(likely: ReportedConfig) -> float | None:
    """Registers needed over registers allowed. None where there is nothing to draw."""
    needed = likely.register_demand.value if likely.register_demand else likely.registers
    return needed / likely.register_budget if needed is not None and likely.register_budget else None


class RegisterAxis:
    """Each kernel's demand is drawn as a share of its own budget, so that one line serves all."""

    def __init__(self, configs: Sequence[ReportedConfig]) -> None:
        highs = (
            each.register_demand.high / each.register_budget
            for each in configs
            if each.register_demand and each.register_budget
        )
        self.end = min(max(math.ceil(max(highs, default=0) * 2) / 2, _NARROWEST_AXIS), _WIDEST_AXIS)
        step = 0.5 if self.end <= 2 else 1
        self.ticks = [step * count for count in range(int(self.end / step) + 1)]

    def at(self, registers: float, budget: float) -> float:
        return min(registers / budget / self.end, 1)


def search_words(analysis: GraphAnalysis, kernel: Kernel) -> str:
    """What a search matches beside the text of a row."""
    lines = (f"{at} {(at.code or '').strip()}" for at in every_line(analysis, kernel))
    return " ".join([*kernel.source_ops, *lines])


def kernel_data(row: KernelView) -> dict[str, Any]:
    """What static/kernel.js draws. Lines of the source are named by their index."""
    facts, kernel, links = row.facts, row.facts.original, row.links
    source = source_data(kernel)
    loop, run, prediction = kernel.rsplit_loop, links.graph.run, facts.prediction
    limiting = prediction.lines[:_MOST_LINES] if prediction else ()
    launches = [links.stop_at(index) for index in links.analysis.launches_of(kernel)]
    return source | {
        "graph": links.label,
        "memory": links.memory,
        "line": facts.location.line,
        "facts": list(_tiles(row)),
        "flags": [flag.to_data() for flag in row.flags],
        "configs": [_config(each, remark, facts, len(source["source"])) for each, remark in _configs(row)],
        "fewRegisters": row.few_registers,
        "limit": prediction and f"Limited by {facts.limited_by}: {prediction.reason.rstrip('.')}.",
        "limitLines": [kernel.location_of(index).line for index in limiting],
        "noEstimate": _why_no_estimate(links.analysis, facts),
        "loop": loop and [loop.line, loop.last_line],
        "loads": loop and [load.line for load in kernel.loads if load.op in loop.ops],
        "nodes": kernel.source_nodes,
        "userLines": [[str(at), at.code] for at in (run.user_lines.get(kernel.name, ()) if run else ())],
        "launches": launches if links.graph.has_wrapper else None,
    }


def source_data(kernel: Kernel) -> dict[str, Any]:
    source = kernel.source.rstrip("\n").split("\n")
    listing = {"source": source, "lines": list(kernel.lines[: len(source)]), "location": str(kernel.location)}
    return {"name": kernel.name, "kind": kernel.kind, "ops": kernel.source_ops, **listing}


def _tiles(row: KernelView) -> Iterator[tuple[str, str, str | None]]:
    """A label, a figure and its evidence, which a count from the text does not need."""
    columns = kernel_columns(row.links.analysis.profile is not None)
    yield from ((column.tile, row.shown(column), column.note) for column in columns if column.tile)
    if row.facts.rsplit_loop_loads is not None:
        yield "RSPLIT loop loads", str(row.facts.rsplit_loop_loads), None
        yield "Accumulators", str(len(row.facts.original.accumulators)), None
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
    for candidate in candidates:
        remark = CONDITIONAL if candidate.conditional else "the only candidate" * (len(candidates) == 1)
        yield candidate, "ran" if candidate.chosen else remark
    remedies = (remedy for flag in row.flags for remedy in flag.finding.original.remedies)
    for config in dict.fromkeys(remedy.config for remedy in remedies if remedy.config):
        if all(config != candidate.config for candidate in candidates):
            other = resources_for(row.facts.original, config, analysis.card, analysis.resources)
            yield reported_config(other), "remedy, not a candidate"


def _config(candidate: ReportedConfig, remark: str, kernel: ReportedKernel, lines: int) -> dict[str, Any]:
    demand, fit = candidate.register_demand, candidate.fit
    live = live_registers_by_line(kernel.original, candidate.config) if demand else None
    is_known = candidate.registers is not None or candidate.occupancy is not None
    return {
        "name": describe(candidate.config),
        "remark": remark,
        "likely": candidate is kernel.likely,
        "threads": plural(candidate.threads, "thread"),
        "budget": candidate.register_budget,
        "demand": demand and str(demand),
        "registers": candidate.registers,
        "fewRegisters": bool(candidate.why_few_registers) or None,
        "shared": format_bytes(candidate.shared_bytes),
        "occupancy": format_share(candidate.occupancy),
        "evidence": candidate.evidence if is_known else None,
        "fit": [fit.tone, fit.text, fit.evidence],
        "live": [live.get(index) for index in range(lines)] if live else None,
    }
