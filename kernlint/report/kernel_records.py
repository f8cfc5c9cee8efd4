"""Builds the record of a kernel, with those of its configs."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import asdict

from kernlint.analysis.fitting_configs import fits, verdict
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.resources import launchable, running
from kernlint.model.config import ConfigResources
from kernlint.model.kernel import Kernel
from kernlint.report import records
from kernlint.report.formats import total
from kernlint.report.records import Fit, ReportedConfig, ReportedKernel, copied

UNKNOWN_FIT = Fit(0, "unknown", "unknown", None)


def reported_kernel(analysis: GraphAnalysis, kernel: Kernel) -> ReportedKernel:
    times, candidates = analysis.kernel_times(kernel), analysis.configs(kernel)
    rated = times if analysis.rates.known else ()
    moved = _mean([time.bytes_moved for time in times])
    roofline = _mean([time.roofline_us for time in rated])
    measured = _mean([time.measured_us for time in times])
    longest = max((time.prediction for time in rated if time.prediction), key=lambda p: p.us, default=None)
    configs, likely = [*map(reported_config, candidates)], running(candidates)
    return copied(
        ReportedKernel,
        kernel,
        user_line=analysis.at(kernel).user_line,
        launches=len(times) if analysis.graph.has_wrapper else None,
        loads=kernel.load_count,
        accumulators=None if kernel.opaque else len(kernel.accumulators),
        bytes_moved=None if moved is None else round(moved),
        floor_us=roofline,
        predicted_us=_mean([time.predicted_us for time in rated]),
        limited_by=longest and longest.limited_by,
        measured_us=measured,
        bandwidth_share=roofline / measured if roofline is not None and measured else None,
        not_estimated=kernel.opaque,
        configs=configs,
        likely=likely and configs[candidates.index(likely)],
        prediction=longest,
        original=kernel,
    )


def _mean(values: Sequence[float | None]) -> float | None:
    return None if not values or (whole := total(values)) is None else whole / len(values)


def reported_config(candidate: ConfigResources) -> ReportedConfig:
    demand = candidate.register_demand
    return copied(
        ReportedConfig,
        candidate,
        **asdict(copied(records.ReportedLaunchConfig, candidate.config)),
        register_demand=demand and copied(records.ReportedEstimate, demand),
        fit=_fit(candidate),
        why_few_registers=_why_few_registers(candidate),
    )


def _fit(candidate: ConfigResources) -> Fit:
    if not launchable(candidate):
        return Fit(4, "bad", "cannot launch", candidate.evidence)
    if candidate.spills is None:
        return UNKNOWN_FIT
    words = candidate.spill_words
    # A trace gives registers but no spills, which are then inferred from the estimate.
    evidence = "estimated" if words is None else candidate.evidence
    if candidate.spills:
        return Fit(3, "bad", "spills" if words is None else f"spills {words} words", evidence)
    is_sure = fits(candidate) or evidence != "estimated"
    # With a trace, the registers are measured and the spill is not.
    text = verdict(candidate) if is_sure or candidate.evidence == "estimated" else "may fit"
    return Fit(1, "good", text, evidence) if is_sure else Fit(2, "doubt", text, evidence)


def _why_few_registers(candidate: ConfigResources) -> str | None:
    """For a kernel that spills nearly everything, whose registers and occupancy look like a healthy one's."""
    kept, budget = candidate.registers, candidate.register_budget
    if not (candidate.spills and kept and budget and kept <= budget // 2):
        return None
    return (
        f"it needs so much more than its budget of {budget} that the compiler gave up: "
        f"it keeps {kept} registers and spills the rest, so its occupancy only looks good"
    )
