"""How the rules on launch configs word what they find."""

from collections.abc import Iterable, Iterator, Mapping

from kernlint.analysis.launches import origin_line
from kernlint.analysis.resources import launchable
from kernlint.analysis.spills import Spill
from kernlint.analysis.structure import structure
from kernlint.inductor.launch_configs import describe, tile_shape
from kernlint.model.config import LaunchConfig
from kernlint.model.finding import Offer
from kernlint.model.kernel import TILED_KINDS, Kernel
from kernlint.rule import Finding, GraphAnalysis, finding
from kernlint.text import format_bytes
from kernlint_rules._remedies import config_remedies


def subject(analysis: GraphAnalysis) -> str:
    return f"{analysis.graph.phase} kernel" if analysis.graph.phase in ("forward", "backward") else "kernel"


def cause(kernel: Kernel, config: LaunchConfig) -> str:
    """Kernels that share it take the same launch config as their remedy."""
    blocks = sorted({**config.blocks, **tile_shape(kernel, config)}.items())
    return f"{structure(kernel)} {blocks} {config.num_warps}"


def explain(spill: Spill, body: str, offers: Iterable[Offer | None], data: Mapping[str, object]) -> Finding:
    """`body` says what the kernel holds. `offers` follow the launch configs that fit."""
    analysis, kernel, resources = spill
    demand, budget = resources.register_demand, resources.register_budget
    fault = f"spills {resources.spill_words} words a thread to local memory"
    if spill.evidence == "estimated" and demand:
        fault = f"needs about {demand.value} registers a thread; {budget} fit"
    shape = " x ".join(map(str, tile_shape(kernel, resources.config).values()))
    values = f"{shape} values over " if shape and kernel.kind in TILED_KINDS else ""
    return finding(
        "note" if spill.still_tuned else "warning",
        spill.confidence,
        f"{subject(analysis)} {fault}",
        evidence=spill.evidence,
        cause=cause(kernel, resources.config),
        at=analysis.at(kernel),
        cost=spill.cost,
        details=(
            f"{body}, {values}{resources.threads} threads",
            *_lines(spill),
            origin_line(analysis, kernel),
        ),
        offers=(*config_remedies(analysis, kernel, resources.config), *offers),
        data={
            "loads": kernel.load_count,
            "accumulators": len(kernel.accumulators),
            "threads": resources.threads,
            "register_budget": budget,
            "register_demand": demand and demand.value,
            "registers": resources.registers,
            "spill_words": resources.spill_words,
            **data,
        },
    )


def _lines(spill: Spill) -> Iterator[str]:
    analysis, kernel, resources = spill
    first, every = analysis.configs(kernel)[0], [*filter(launchable, analysis.configs(kernel))]
    parts = [f"budget {resources.register_budget}"] if resources.register_budget else []
    if demand := resources.register_demand:
        parts.append(f"needed {demand.low} to {demand.high} (estimated)")
    if resources.evidence != "estimated":
        parts.append(f"assigned {resources.registers} ({resources.evidence})")
    yield f"registers a thread with {describe(resources.config)}: {', '.join(parts)}"
    if (chance := spill.chance_of_giving_up) >= 0.1:
        yield f"the cost allows for a {chance:.0%} chance that nearly everything spills; --compile tells"
    elif resources.evidence == "estimated" and spill.is_far_over:
        yield "this far over, the compiler may spill nearly everything, at many times the estimated cost"
    if spill.still_tuned:
        yield "coordinate descent tuning starts from this config, and may find one that fits"
    elif len(every) > 1 and all(other.spills for other in every) and not resources.chosen:
        yield f"all {len(every)} candidate configs spill"
    if kernel.kind == "mix_order" and resources.conditional and not launchable(first):
        needed = f"{format_bytes(first.shared_bytes)} of shared memory ({first.evidence})"
        yield f"Inductor falls back to this config, since {describe(first.config)} needs {needed}"
