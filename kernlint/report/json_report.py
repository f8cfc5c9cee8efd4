"""The JSON report. docs/json.md describes it; fields may be added, and never change or go."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernlint._version import __version__
from kernlint.analysis.cost.split import Gain
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.trace.join import Profile
from kernlint.engine.result import Report
from kernlint.model.config import ConfigFigures
from kernlint.model.finding import Finding
from kernlint.model.graph import Buffer
from kernlint.model.kernel import Kernel
from kernlint.report.json_fields import Json, json_text, pick, plain, rounded
from kernlint.report.kernel_facts import kernel_facts
from kernlint.report.overview import is_timed, times_by_kind

if TYPE_CHECKING:
    from kernlint.analysis.step.whole import WholeStep

SCHEMA_VERSION = 1
_MOST_GAINS = 10


def render_json(report: Report) -> str:
    return json_text(report_to_json(report))


def report_to_json(report: Report) -> Json:
    program = report.program
    return {
        "schema_version": SCHEMA_VERSION,
        "kernlint_version": __version__,
        "complete": report.complete,
        **_step(None if report.programs else program),
        "programs": [
            {"name": name, "graphs": [analysis.graph.id for analysis in each.analyses], **_step(each)}
            for name, each in report.programs.items()
        ],
        "graphs": [_graph(analysis) for analysis in report.analyses],
        "steps": [
            {"graphs": step.graphs, "peak_bytes": pick(step, "low", "high"), "evidence": "estimated"}
            for step in program.steps
        ],
        "profile": program.profile and _profile(program.profile),
        "findings": [finding_to_json(finding) for finding in report.findings],
        "skipped": [pick(item, "location", "reason", "loss") for item in report.skipped],
        "assumptions": report.assumptions,
    }


def _step(program: ProgramAnalysis | None) -> Json:
    timed = program if program and is_timed(program) else None
    return {
        "step_time": timed and _step_time(timed),
        "most_to_gain": [*map(_gain, timed.gains[:_MOST_GAINS])] if timed else [],
        "whole_step": _whole_step(program.whole_step) if program and program.whole_step else None,
    }


def _step_time(program: ProgramAnalysis) -> Json:
    split = program.split
    return {
        "total_us": rounded(split.total_us),
        "gpu_us": rounded(split.gpu_us),
        "split_us": {kind: rounded(us) for kind, us in times_by_kind(split).items()},
        **pick(split, "evidence", "untimed"),
    }


def _gain(gain: Gain) -> Json:
    return {
        **pick(gain.analysis.at(gain.kernel), "graph", "kernel", "location", "user_line"),
        "launches": gain.launches,
        "time_us": rounded(gain.us),
        "floor_us": rounded(gain.floor_us),
        "gain_us": rounded(gain.waste_us),
        "share": rounded(gain.share, 4),
        **pick(gain, "limited_by", "reason", "evidence"),
    }


def _whole_step(whole: WholeStep) -> Json:
    times = {kind: rounded(us) for kind, us in whole.time.items()}
    return {"time_us": times, **pick(whole, "memory", "by_module", "by_line", "eager_ops", "collectives")}


def _buffer(analysis: GraphAnalysis, buffer: Buffer) -> Json:
    known_as = plain(analysis.name_of(buffer))
    return pick(buffer, "name", "dtype", "shape", "bytes", "origin") | {"known_as": known_as}


def _graph(analysis: GraphAnalysis) -> Json:
    graph, memory, card = analysis.graph, analysis.memory, analysis.card
    buffers = {(buffer.name, buffer.dtype, buffer.shape): buffer for buffer in graph.buffers if buffer.name}
    is_known = analysis.rates.known and graph.complete
    peak = (memory.at_least or memory.peak_bytes) if memory else None  # a lower bound of 0 says nothing
    alive = memory.alive_at(memory.peak_step) if memory else ()
    return {
        **pick(graph, "id", "compile_id", "phase", "ranks", "location"),
        "compile_site": plain(graph.run.compile_site if graph.run else None),
        "torch": str(graph.release),
        "device": graph.device.type if graph.device else None,
        "gpu": card.name if card else None,
        "example_sizes": graph.example_sizes,
        "calls_per_step": graph.run.calls_per_step if graph.run else None,
        "calls_in_trace": analysis.profile.calls if analysis.profile else None,
        "time_us": rounded(analysis.time_us) if is_known else None,
        "predicted_us": rounded(analysis.predicted_us) if is_known else None,
        "untimed": len(analysis.untimed),
        "compile_seconds": rounded(graph.run.compile_seconds) if graph.run else None,
        "peak_bytes": peak,
        "peak_is_lower_bound": None if memory is None or peak is None else memory.peak_bytes is None,
        "alive_at_peak": [{"buffer": graph.buffers[life.buffer].name, "bytes": life.bytes} for life in alive]
        if peak is not None
        else None,
        "kernels": [_kernel(analysis, kernel) for kernel in graph.kernels],
        "buffers": [_buffer(analysis, buffer) for buffer in buffers.values()],
    }


def _kernel(analysis: GraphAnalysis, kernel: Kernel) -> Json:
    facts = kernel_facts(analysis, kernel)
    return {
        **pick(kernel, "name", "kind", "location"),
        "user_line": plain(analysis.at(kernel).user_line),
        "source_ops": kernel.source_ops,
        "launches": facts.launches,
        "loads": kernel.load_count,
        "rsplit_loop_loads": kernel.rsplit_loop_loads,
        "accumulators": None if kernel.opaque else len(kernel.accumulators),
        "bytes_moved": facts.bytes_moved,
        "floor_us": rounded(facts.floor_us),
        "predicted_us": rounded(facts.predicted_us),
        "limited_by": facts.prediction and facts.prediction.limited_by,
        "measured_us": rounded(facts.measured_us),
        "bandwidth_share": rounded(facts.bandwidth_share, 3),
        "not_estimated": kernel.opaque,
        "configs": [_figures(figures) for figures in analysis.configs(kernel)],
    }


def _figures(figures: ConfigFigures) -> Json:
    return {
        **plain(figures.config),
        **pick(figures, "threads", "register_budget", "register_demand"),
        **pick(figures, "registers", "spill_words", "spills", "shared_bytes"),
        "occupancy": rounded(figures.occupancy, 4),
        **pick(figures, "evidence", "conditional", "chosen"),
    }


def finding_to_json(finding: Finding) -> Json:
    places = [
        pick(place, "graph", "kernel", "buffer", "location", "user_line") for place in finding.occurrences
    ]
    return {
        **pick(finding, "rule", "severity", "confidence", "evidence", "message", "details", "fingerprint"),
        **places[0],
        "occurrences": places,
        **pick(finding, "cost"),
        "remedies": [
            {
                **pick(r, "kind", "summary", "options", "config", "caveat"),
                "lowering": r.lowering and vars(r.lowering),
                "code": r.code,
            }
            for r in finding.remedies
        ],
        **pick(finding, "not_remedies"),
        "data": dict(finding.data),
    }


def _profile(profile: Profile) -> Json:
    return {
        **pick(profile.trace, "path", "steps"),
        "gpu_time_us": rounded(profile.total_us),
        "generated_us": rounded(profile.generated_us),
        "outside_generated_us": rounded(profile.total_us - profile.generated_us),
        "unattributed_us": rounded(profile.unattributed_us),
        "other": [{**work._asdict(), "time_us": rounded(work.time_us)} for work in profile.other],
    }
