"""Which changes have done well enough, where they were measured, to be written without a measurement.

The measurements are those in fixtures/fleet/results.tsv and beside the dumps in fixtures/dumps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernlint.analysis.program import ProgramAnalysis
from kernlint.inductor import settings
from kernlint.model.finding import Cost, Finding
from kernlint.probe.changes.change import Change


class LeastGain(NamedTuple):
    """The share of the step's time, or of its peak, that it must affect. Either is enough."""

    time: float
    memory: float


_ANY = LeastGain(0, 0)
# They change all of the graph, which moved the time by up to 2% where little was to be gained.
_THRESHOLD = LeastGain(0.03, 0.1)
# A quarter of the memory cost 23% more time.
_LESS_FUSION = LeastGain(1, 0.25)

# A setting that is not here has lost more often than it won, or was never measured.
_GOOD_RECORD = {
    settings.MAX_READS: _ANY,
    settings.SPLIT_SIZE: LeastGain(0.01, 0.1),
    settings.MIX_ORDER: LeastGain(0.25, 1),  # turning it off beat only the worst spills
    settings.CUDA_GRAPHS: LeastGain(0.25, 1),  # replays cost up to 3% of the GPU's time
    settings.COORDINATE_DESCENT: _ANY,  # it keeps a config only if that is faster
    "max_autotune_pointwise": _ANY,
    "realize_reads_threshold": _THRESHOLD,
    "realize_acc_reads_threshold": _THRESHOLD,
    "realize_opcount_threshold": _THRESHOLD,
    "realize_acc_reads_size_threshold": _LESS_FUSION,
    "max_fusion_size": _LESS_FUSION,
    "auto_chunker.enable": LeastGain(1, 0.25),  # a third of the memory cost 4% more time
    "auto_chunker.num_chunk": LeastGain(1, 0.25),
}


def has_good_record(change: Change) -> bool:
    return all(edit.has_good_record for edit in change) and _GOOD_RECORD.keys() >= set(_departures(change))


def why_measure_first(
    change: Change, cured: Sequence[Finding], gain: Cost, program: ProgramAnalysis
) -> str | None:
    """The rest of a sentence about `change`, or None if it is predicted to pay and has a good record."""
    if any(finding.reaches("error") for finding in cured):
        return None  # the program would not run at all, or would be wrong
    if change.options.get(settings.COORDINATE_DESCENT) and _multiplies_vectors(program):
        return "also turns each matmul with one row or column into a reduction, untimed, so measure it first"
    if not has_good_record(change):
        return "has lost on other models or has no record, so measure it first"
    warns = cured[0].reaches("warning")
    if gain.time_us is None and gain.memory_bytes is None and warns:
        return None  # with an unknown card there are no times, and the warning alone says that it matters
    time, memory = shares(gain, program)
    needed = (_GOOD_RECORD[name] for name in _departures(change))
    if not (time or memory or warns) or any(time < least.time and memory < least.memory for least in needed):
        return "is predicted to gain too little for what else it changes"
    return None


def shares(gain: Cost, program: ProgramAnalysis) -> tuple[float, float]:
    """Of the step's time, waiting for the host included, and of its peak."""
    time, peak = program.step.wall_us, program.step.peak_bytes
    return (gain.time_us or 0) / time if time else 0, (gain.memory_bytes or 0) / peak if peak else 0


def _multiplies_vectors(program: ProgramAnalysis) -> bool:
    calls = (call for analysis in program.analyses for call in analysis.graph.calls)
    products = (call.writes[0] for call in calls if call.target in ("mm", "addmm", "bmm") and call.writes)
    return any(product.shape and 1 in product.shape[-2:] for product in products)


def _departures(change: Change) -> list[str]:
    """The settings that need a record. One that kernlint does not know is left to the rule that offers it."""
    return [
        name
        for name, value in change.options.items()
        if name in settings.SETTINGS
        and not (name in _GOOD_RECORD and value == settings.SETTINGS[name].default)
    ]
