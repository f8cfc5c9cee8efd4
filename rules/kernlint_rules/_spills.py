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
    analysis, kernel, figures = spill
    demand, budget = figures.register_demand, figures.register_budget
    fault = f"spills {figures.spill_words} words a thread to local memory"
    if spill.evidence == "estimated" and demand:
        fault = f"needs about {demand.value} registers a thread; {budget} fit"
    shape = " x ".join(map(str, tile_shape(kernel, figures.config).values()))
    values = f"{shape} values over " if shape and kernel.kind in TILED_KINDS else ""
    return finding(
        "note" if spill.still_tuned else "warning",
        spill.confidence,
        f"{subject(analysis)} {fault}",
        evidence=spill.evidence,
        cause=cause(kernel, figures.config),
        at=analysis.at(kernel),
        cost=spill.cost,
        details=(
            f"{body}, {values}{figures.threads} threads",
            *_lines(spill),
            origin_line(analysis, kernel),
        ),
        offers=(*config_remedies(analysis, kernel, figures.config), *offers),
        data={
            "loads": kernel.load_count,
            "accumulators": len(kernel.accumulators),
            "threads": figures.threads,
            "register_budget": budget,
            "register_demand": demand and demand.value,
            "registers": figures.registers,
            "spill_words": figures.spill_words,
            **data,
        },
    )


def _lines(spill: Spill) -> Iterator[str]:
    analysis, kernel, figures = spill
    first, every = analysis.configs(kernel)[0], [*filter(launchable, analysis.configs(kernel))]
    parts = [f"budget {figures.register_budget}"] if figures.register_budget else []
    if demand := figures.register_demand:
        parts.append(f"needed {demand.low} to {demand.high} (estimated)")
    if figures.evidence != "estimated":
        parts.append(f"assigned {figures.registers} ({figures.evidence})")
    yield f"registers a thread with {describe(figures.config)}: {', '.join(parts)}"
    if figures.evidence == "estimated" and spill.is_far_over:
        yield "this far over, the compiler may spill nearly everything, at many times the estimated cost"
    if spill.still_tuned:
        yield "coordinate descent tuning starts from this config, and may find one that fits"
    elif len(every) > 1 and all(other.spills for other in every) and not figures.chosen:
        yield f"all {len(every)} candidate configs spill"
    if kernel.kind == "mix_order" and figures.conditional and not launchable(first):
        needed = f"{format_bytes(first.shared_bytes)} of shared memory ({first.evidence})"
        yield f"Inductor falls back to this config, since {describe(first.config)} needs {needed}"
