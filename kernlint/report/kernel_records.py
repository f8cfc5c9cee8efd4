"""Builds the record of a kernel, with those of its configs."""

from __future__ import annotations

from collections.abc import Sequence

from kernlint.analysis.fitting_configs import fits, verdict
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.resources import launchable, running
from kernlint.model.config import ConfigResources
from kernlint.model.kernel import Kernel
from kernlint.report.json_fields import pick
from kernlint.report.records import Fit, ReportedConfig, ReportedEstimate, ReportedKernel, copied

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
    )


def _mean(values: Sequence[float | None]) -> float | None:
    return None if not values or None in values else sum(filter(None, values)) / len(values)


def reported_config(figures: ConfigResources) -> ReportedConfig:
    return copied(
        ReportedConfig,
        figures,
        **pick(figures.config, "blocks", "num_warps", "num_stages", "options"),
        register_demand=figures.register_demand and copied(ReportedEstimate, figures.register_demand),
        fit=_fit(figures),
        why_few_registers=_why_few_registers(figures),
    )


def _fit(figures: ConfigResources) -> Fit:
    if not launchable(figures):
        return Fit(4, "bad", "cannot launch", figures.evidence)
    if figures.spills is None:
        return UNKNOWN_FIT
    words = figures.spill_words
    # A trace gives registers but no spills, which are then inferred from the estimate.
    evidence = "estimated" if words is None else figures.evidence
    if figures.spills:
        return Fit(3, "bad", "spills" if words is None else f"spills {words} words", evidence)
    is_sure = fits(figures) or evidence != "estimated"
    # With a trace, the registers are measured and the spill is not.
    text = verdict(figures) if is_sure or figures.evidence == "estimated" else "may fit"
    return Fit(1, "good", text, evidence) if is_sure else Fit(2, "doubt", text, evidence)


def _why_few_registers(figures: ConfigResources) -> str | None:
    """For a kernel that spills nearly everything, whose registers and occupancy look like a healthy one's."""
    if not figures.spills or not figures.registers or not figures.register_budget:
        return None
    if figures.registers > figures.register_budget // 2:
        return None
    return (
        f"it needs so much more than its budget of {figures.register_budget} that the compiler gave up: "
        f"it keeps {figures.registers} registers and spills the rest, so its occupancy only looks good"
    )
