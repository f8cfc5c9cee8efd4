"""Remedies that several rules share. Most make a kernel ask less of the card."""

from collections.abc import Iterator

from kernlint.analysis.fitting_configs import avoids_spill, fits, fitting_configs, registers_needed, verdict
from kernlint.analysis.spills import Spill, running_as
from kernlint.inductor import settings
from kernlint.inductor.launch_configs import describe
from kernlint.inductor.metadata import metadata, with_split_size
from kernlint.model.config import LaunchConfig
from kernlint.model.finding import Offer, Refusal
from kernlint.model.kernel import Kernel
from kernlint.remedy import knobs
from kernlint.rule import GraphAnalysis, Remedy

_SPLIT_SIZES = (256, 128, 64, 32)  # each gives its own XBLOCK
_TF32 = 'torch.set_float32_matmul_precision("high")'
ALLOW_TF32 = Remedy("source", f"{_TF32}, if TF32 is precise enough", code=_TF32)


def setting(analysis: GraphAnalysis, name: str, value: object, effect: str) -> Offer:
    return knobs.offer({name: value}, f"{name}={value} {effect}", analysis.release)


def config_remedies(analysis: GraphAnalysis, kernel: Kernel, config: LaunchConfig) -> Iterator[Remedy]:
    for fit in fitting_configs(kernel, config, analysis.card, analysis.resources) if analysis.card else ():
        count = f"{'about ' * (fit.evidence == 'estimated')}{registers_needed(fit)} of {fit.register_budget}"
        summary = f"{describe(fit.config)} {verdict(fit)}: {count} registers ({fit.evidence})"
        if kernel.kind == "user":
            yield Remedy("source", f"in the kernel's own configs, {summary}")
        else:
            yield Remedy("launch_config", summary, config=fit.config)


def search_nearby(analysis: GraphAnalysis, kernel: Kernel) -> Offer | None:
    offer = setting(analysis, settings.COORDINATE_DESCENT, True, "lets Inductor search nearby configs")
    return None if metadata(kernel).coordinate_descent else offer


def inline_thin_bmm(analysis: GraphAnalysis) -> Offer:
    """It follows the advice to write a `bmm` with one row or column as a multiply and a sum."""
    return setting(analysis, settings.COORDINATE_DESCENT, True, "has Inductor do that")


def unfuse(analysis: GraphAnalysis) -> Offer:
    return setting(analysis, settings.MIX_ORDER, False, "runs the reductions as separate kernels")


def smaller_split(spill: Spill) -> Offer | None:
    analysis, kernel, resources = spill
    split, height = (resources.config.blocks.get(name) for name in ("RSPLIT_SIZE", "XBLOCK"))
    if split is None or height is None or metadata(kernel).fixed_config:
        return None
    tried = {
        size: running_as(analysis, with_split_size(kernel, size)) for size in _SPLIT_SIZES if size < split
    }
    lower = {
        size: after[0] for size, after in tried.items() if after and after[0].config.blocks["XBLOCK"] < height
    }
    if not lower:
        return Refusal(f"a smaller mix_order_reduction_split_size leaves XBLOCK at {height}")
    clean = [size for size, after in lower.items() if avoids_spill(after)]
    if not clean:
        least = lower[min(lower)].config.blocks["XBLOCK"]
        return Refusal(f"no mix_order_reduction_split_size is enough: even XBLOCK={least} spills")
    size = next((size for size in clean if fits(lower[size])), clean[-1])
    summary = f"gives XBLOCK={lower[size].config.blocks['XBLOCK']}, which {verdict(lower[size])}"
    return setting(analysis, settings.SPLIT_SIZE, size, summary)


def fewer_reads(analysis: GraphAnalysis, kernel: Kernel, at_most: int) -> tuple[Offer, dict[str, int]]:
    """A read limit that may split a mix-order kernel, or why none would; and that limit as data."""
    reads = len({load.pointer for load in kernel.loads})
    along_rows = sum(reduction.axis != 0 for reduction in kernel.reductions)
    in_force = settings.stated(settings.MAX_READS, analysis.graph)
    if (along_rows <= 1 and len(kernel.accumulators) <= 1) or reads < 2:
        reason = "it never splits a single pair of reductions"
    elif isinstance(in_force, int) and 0 < in_force < reads:
        reason = f"this kernel's {reads} reads were fused in one step, in spite of the limit of {in_force}"
    else:
        limit, effect = min(at_most, reads - 1), "splits the kernel, if it grew from a smaller one"
        return setting(analysis, settings.MAX_READS, limit, effect), {"max_reads": limit}
    missing = knobs.why_unavailable(settings.MAX_READS, analysis.release)
    return Refusal(
        f"{missing}. Even there, {reason}" if missing else f"mix_order_reduction_max_reads: {reason}"
    ), {}
