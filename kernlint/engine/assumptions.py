"""Says what an analysis took for granted, and what it could not give."""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.memory.pairs import missing_backward
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.rewritten import LinearLoss, TiledAttention, rewritten_work
from kernlint.inductor.releases import NEWEST_KNOWN
from kernlint.model.finding import MATERIAL_TIME_US
from kernlint.text import first_few

_PLATFORMS = {"hip": "ROCm", "xpu": "XPU", "cpu": "CPU"}
_MOST_SIZES_SHOWN = 6
_MOST_CARDS_SHOWN = 3
_FAR_SLOWER = 1.75


def assumptions(program: ProgramAnalysis) -> Iterator[str]:
    for analysis in program.analyses:
        yield from _about_card(analysis, program)
        graph = analysis.graph
        if graph.release.oldest > NEWEST_KNOWN:
            yield "torch {} is newer than kernlint knows; it is taken to behave like {}.{}".format(
                graph.release, *NEWEST_KNOWN
            )
        if graph.example_sizes:
            sizes = [f"{name}={size}" for name, size in sorted(graph.example_sizes.items())]
            shown = ", ".join(sizes[:_MOST_SIZES_SHOWN] + ["..."] * (len(sizes) > _MOST_SIZES_SHOWN))
            used = (
                "the sizes that steps had" if graph.run and graph.run.inputs else "the dump's example values"
            )
            yield f"sizes are symbolic; figures use {used} ({shown})"
        if any(getattr(action, "conditional", False) for action in graph.actions):
            yield "a graph branches or loops on run-time values; each arm is counted once"
        if graph.kernels and not graph.has_wrapper:
            yield "kernels came without their wrapper, so the rules about buffers and launches did not apply"
        yield from filter(None, (_about_rewritten(rewritten_work(call)) for call in graph.calls))
        yield from graph.run.assumptions if graph.run else ()
    if alone := missing_backward(program.pairs):
        yield (
            f"the forward graph at {alone[0].location} has no backward graph in the input, so that was"
            " not checked; Inductor generates it at the first backward pass"
        )
    profile = program.profile
    has_kernels = any(analysis.graph.kernels for analysis in program.analyses)
    if profile and has_kernels and not any(graph.launches for graph in profile.graphs.values()):
        yield f"no kernel of the input is in {profile.trace.path}: is it of the same program and sizes?"
    elif profile and _all_ran_slowly(program):
        yield (
            f"each large kernel of {profile.trace.path} took about twice its predicted time or more: is it "
            "of the same sizes and card?"
        )


def _about_rewritten(work: TiledAttention | LinearLoss | None) -> str | None:
    if isinstance(work, LinearLoss):
        return "a rewritten loss is taken to ignore no row"
    return "rewritten attention is taken to skip half of its scores" if work and work.skips else None


def _all_ran_slowly(program: ProgramAnalysis) -> bool:
    """Wider rows under the same launch configs show in nothing else."""
    times = [time for analysis in program.analyses if analysis.rates.known for time in analysis.every_time]
    measured = (time for time in times if time.kind == "generated" and time.measured_us)
    large = [time for time in measured if (time.roofline_us or 0) > MATERIAL_TIME_US]
    return len(large) > 1 and all(t.predicted_us and t.us > _FAR_SLOWER * t.predicted_us for t in large)


def _about_card(analysis: GraphAnalysis, program: ProgramAnalysis) -> Iterator[str]:
    card, device = analysis.card, analysis.graph.device
    if device and device.type != "cuda":
        if device.type != "cpu" or not any(other.card for other in program.analyses):
            platform = _PLATFORMS.get(device.type, device.type)
            yield f"register figures and times are not available for {platform} code; the other rules ran"
    elif card is None:
        if device:
            yield "the dump does not name its card, so registers and times are unknown; name it with --gpu"
    elif card.bandwidth is None:
        yield (
            f"kernlint does not know this card's speed ({card.product}), so times are unknown;"
            " name one like it with --gpu, or describe it in the configuration"
        )
    elif card.assumed:
        others = [name for name in card.assumed_among if name != card.name]
        listed = first_few(others, _MOST_CARDS_SHOWN)
        alike = (
            f", which a dump cannot tell from {listed}" if others else ", as guessed from the number of SMs"
        )
        yield f"times are for {card.name}{alike}; name the card with --gpu"
