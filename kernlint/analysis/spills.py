"""A kernel that spills under the config that runs: how sure that is, and what it costs."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from kernlint.analysis.cost.prediction import Limit
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import grouped
from kernlint.analysis.registers import giving_up, spill_words
from kernlint.analysis.resources import config_resources, contenders, would_spill
from kernlint.analysis.traffic import launch_key
from kernlint.inductor.features import STEADY_SPILLS
from kernlint.inductor.metadata import metadata
from kernlint.model.config import ConfigResources, Evidence
from kernlint.model.finding import Confidence, Cost
from kernlint.model.kernel import TILED_KINDS, Kernel

# Confidence follows how far the estimate could shrink and still spill.
_CLEARLY_OVER, _JUST_OVER = 0.8, 0.92
FAR_OVER = 1.35  # times the budget. From here on, ptxas gives up on about one kernel in five


class Spill(NamedTuple):
    analysis: GraphAnalysis
    kernel: Kernel
    resources: ConfigResources

    @property
    def evidence(self) -> Evidence:
        """A trace measures registers and not spills, so the spill itself is then still an estimate."""
        return "estimated" if self.resources.spill_words is None else self.resources.evidence

    @property
    def still_tuned(self) -> bool:
        """Whether Inductor goes on from this config to its neighbours, and may get away from the fault."""
        return metadata(self.kernel).coordinate_descent and not self.resources.chosen

    @property
    def is_far_over(self) -> bool:
        demand, budget = self.resources.register_demand, self.resources.register_budget
        return bool(demand and budget and demand.value > FAR_OVER * budget)

    @property
    def chance_of_giving_up(self) -> float:
        """That the compiler spills nearly everything, as far as its cost allows for that."""
        is_steady = STEADY_SPILLS.surely_in(self.analysis.release)
        return 0 if is_steady else giving_up(self.kernel, self.resources)[0]

    @property
    def confidence(self) -> Confidence:
        demand, budget = self.resources.register_demand, self.resources.register_budget
        if self.still_tuned:
            return "low"
        if self.evidence != "estimated" or not demand or not budget:
            return "high"
        if would_spill(round(demand.value * _CLEARLY_OVER), budget):
            return "high"
        return "medium" if would_spill(round(demand.value * _JUST_OVER), budget) else "low"

    @property
    def cost(self) -> Cost:
        """What a trace shows it to lose, or else what the cost model puts down to the spill."""
        analysis, kernel, resources = self
        if (measured := time_over_healthy(analysis, kernel)) is not None:
            return Cost(measured, evidence="measured")
        demand, budget = resources.register_demand, resources.register_budget
        if resources.spill_words is None and demand and budget:
            resources = replace(resources, spill_words=spill_words(demand.value, budget))
        gain = predicted_gain(analysis, kernel, resources, resources, without="spills")
        return gain if gain.time_us else Cost()  # no spill is free, though another limit may hide it


def running_as(analysis: GraphAnalysis, changed: Kernel) -> tuple[ConfigResources, ...]:
    """What would run if a setting changed a kernel's metadata, and left its body alone."""
    return contenders(config_resources(changed, analysis.release, analysis.card, analysis.resources))


def time_over_healthy(analysis: GraphAnalysis, kernel: Kernel) -> float | None:
    """How much longer a trace shows a tiled kernel to take, in one call, than moving its bytes should."""
    measured = (time.waste_us for time in analysis.kernel_times(kernel) if time.measured_us is not None)
    over = [waste for waste in measured if waste is not None]
    return sum(over) if over and analysis.rates.known and kernel.kind in TILED_KINDS else None


def predicted_gain(
    analysis: GraphAnalysis,
    kernel: Kernel,
    now: ConfigResources,
    then: ConfigResources,
    without: Limit | None = None,
) -> Cost:
    """What a call would save if a tiled kernel ran as `then`, with one limit taken away."""
    if kernel.kind not in TILED_KINDS:
        return Cost()
    launches = [*analysis.launches_of(kernel).values()] if analysis.graph.has_wrapper else [None]
    saved = 0.0
    for launch, *alike in grouped(launches, lambda each: launch_key(kernel, each)).values():
        before = analysis.cost.kernel(kernel, launch, now)
        after = analysis.cost.kernel(kernel, launch, then, without)
        if before is None or after is None:
            return Cost()
        saved += max(before.us - after.us, 0) * (1 + len(alike))
    return Cost(saved, evidence="estimated" if now.evidence == "estimated" else "compiled")
