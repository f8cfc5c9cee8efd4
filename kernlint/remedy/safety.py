"""Which changes would alter a program's results. Every remedy, proposal and choice passes through here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernlint.analysis.correctness import mix_order
from kernlint.analysis.correctness.randomness import draws_random_numbers
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.inductor import faults, settings
from kernlint.model.device import Release
from kernlint.model.finding import Finding, Refusal
from kernlint.probe.changes.change import Change

_FUSES_MORE = (settings.MIX_ORDER, "triton.mix_order_reduction_non_strict_mode")
_TUNES_THE_SPLIT = (
    settings.COORDINATE_DESCENT,
    "max_autotune",
    "triton.mix_order_reduction_autotune_split_size",
)


def why_unsafe(options: Mapping[str, Any], program: ProgramAnalysis) -> str | None:
    """A setting may reach all that the program compiles, so one graph is enough to rule it out."""
    reasons = (
        f"{name}={value}: {reason}"
        for name, value in options.items()
        for analysis in program.analyses
        if value is not False and settings.stated(name, analysis.graph) != value
        for reason in _hazards(name, value, analysis)
    )
    return next(reasons, None)


def vetted(finding: Finding, program: ProgramAnalysis) -> Finding:
    """Without the settings that are in force, and with the unsafe ones as refusals."""
    graphs = [program[place.graph].graph for place in finding.occurrences if place.graph]
    remedies, refusals = [], []
    for remedy in finding.remedies:
        options = remedy.change.options
        if options and graphs and all(settings.all_stated(options, graph) for graph in graphs):
            continue
        if reason := why_unsafe(options, program):
            refusals.append(Refusal(reason))
        else:
            remedies.append(remedy)
    return replace(finding, remedies=tuple(remedies), not_remedies=(*refusals, *finding.not_remedies))


def with_safeguards(change: Change, release: Release | None) -> Change:
    """With what makes its settings safe at run time, which needs kernlint in the program."""
    tunes = change.options.get("max_autotune") or change.options.get("max_autotune_gemm")
    is_faulty = release is None or faults.CONVOLUTION_TEMPLATE.maybe_in(release)
    is_needed = change.options.get(settings.CUDA_GRAPHS) or (tunes and is_faulty)
    return change | Change(safeguards=bool(is_needed))


def _hazards(name: str, value: Any, analysis: GraphAnalysis) -> Iterator[str]:
    graph, release = analysis.graph, analysis.release
    recomputes = name == settings.MEMORY_BUDGET and value != 1 and graph.phase != "inference"
    if recomputes and draws_random_numbers(graph):
        yield f"the backward could draw other random numbers than the forward ({faults.REDRAWN_RANDOM})"
    elif name == settings.FREEZING and graph.run and graph.run.weights_change:
        yield "the program changes the weights between calls, and frozen ones would stay as they were"
    elif name == settings.CUDA_GRAPHS and graph.run and (line := graph.run.outputs_kept):
        yield f"the next call would overwrite a result of {line} that the program keeps; .clone() it first"
    if faults.UNMASKED_ROWS.maybe_in(release):
        ragged = f"a mix-order kernel could sum rows past its end ({faults.UNMASKED_ROWS})"
        is_uneven = name == settings.SPLIT_SIZE and value and not mix_order.takes_split_size(analysis, value)
        if is_uneven or (name in _TUNES_THE_SPLIT and not mix_order.takes_any_config(analysis)):
            yield ragged
        elif name in _FUSES_MORE:
            for pair in mix_order.unfused_pairs(analysis):
                if pair.feeds_a_cat:
                    yield f"a column sum would not reach the cat that it feeds ({faults.LOST_COLUMN_SUM})"
                elif not pair.divides:
                    yield ragged
