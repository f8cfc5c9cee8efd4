"""What a whole program proposes, whether or not any one kernel of it is slow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from heapq import nsmallest
from itertools import islice
from typing import Any

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.resources import resources_for, running
from kernlint.inductor import settings
from kernlint.inductor.config_space import distance, scaled
from kernlint.inductor.launch_configs import tile_shape
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.model.verification import Aim
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import PIN_CAVEAT, pin
from kernlint.remedy.proposals.kernel import layout_off
from kernlint.remedy.proposals.proposal import Proposal
from kernlint.remedy.safety import why_unsafe

_LEAST_WAITING = 0.05  # of the step, for CUDA graphs to be worth a trial
_FAR_OFF = 4  # times a healthy time, for a library to have chosen a poor kernel
_NEAREST_CONFIGS = 24
# The cost model was fitted on configs that give a thread between so many elements.
_FEWEST_ELEMENTS = 2
_MOST_ELEMENTS = 64
_LEAST_SPEEDUP = 1.25  # predicted, for a launch config: the model is no more exact than that
_LEAST_SAVING = 0.005  # of the step: a trial could not tell less from no change
_MORE_INLINING = {"realize_reads_threshold": 8, "realize_opcount_threshold": 100}


def for_program(program: ProgramAnalysis, goal: Aim, waits_on_host: bool | None) -> Iterator[Proposal]:
    live = [analysis for analysis in program.analyses if program.step.calls(analysis.graph.id)]
    step = program.step
    share = {kind: us / (step.wall_us or 1) for kind, us in step.by_kind.items()}
    generated, library = share["generated"], share["matmul"] + share["convolution"]
    trains = any(analysis.graph.phase in ("forward", "backward") for analysis in live)
    setting = partial(_setting, [analysis.graph for analysis in live])

    if goal == "memory" and trains:
        for budget, probability in ((0.5, 0.6), (0.2, 0.4), (0.75, 0.2)):
            yield from setting({settings.MEMORY_BUDGET: budget}, "saves fewer activations", 0.5, probability)
    if layout := next(filter(None, map(layout_off, live)), None):
        yield Proposal(layout.change, layout.summary, layout.caveat, (), generated, 0.02 if trains else 0.1)
    yield from setting(_MORE_INLINING, "recomputes values that would be stored", generated, 0.04)
    if goal == "memory":
        return
    issuing = sum(step.call_count(analysis.graph.id) * analysis.issuing_us for analysis in live)
    waiting = min(step.waiting_us, issuing) / (step.wall_us or 1)  # the rest is for eager code
    if waits_on_host or (waits_on_host is None and waiting >= _LEAST_WAITING):
        affected = max(waiting, 0.5 if waits_on_host else 0)
        if not all(analysis.replayed for analysis in live):
            yield from setting({settings.CUDA_GRAPHS: True}, "launches a whole graph at once", affected, 0.9)
    yield from _launch_configs(program)
    # These two compile several times as long, so they wait their turn unless a library's kernel is far off.
    far_off = _library_waste(program) / (step.wall_us or 1)
    probability = 0.002 + (0.2 * far_off / library if library else 0)
    yield from setting(
        {"max_autotune_gemm": True}, "times other matmuls and convolutions", library, probability
    )
    yield from setting({settings.COORDINATE_DESCENT: True}, "times other launch configs", generated, 0.002)


def may_gain_from_freezing(program: ProgramAnalysis) -> bool:
    """It is never proposed: weights that change later, as when a checkpoint is loaded, would be ignored."""
    live = [analysis.graph for analysis in program.analyses if program.step.calls(analysis.graph.id)]
    return (
        bool(program.step.by_kind["matmul"] or program.step.by_kind["convolution"])
        and all(
            graph.phase == "inference" and not settings.stated(settings.FREEZING, graph) for graph in live
        )
        and not why_unsafe({settings.FREEZING: True}, program)
    )


def _setting(
    graphs: Sequence[Graph], options: Mapping[str, Any], effect: str, affected: float, probability: float
) -> Iterator[Proposal]:
    is_new = any(settings.in_force(name, g) != value for g in graphs for name, value in options.items())
    if affected and is_new and all(settings.can_set(options, graph) for graph in graphs):
        change = Change(options)
        yield Proposal(change, f"{change} {effect}", settings.affects(options), (), affected, probability)


def _library_waste(program: ProgramAnalysis) -> float:
    return sum(
        (time.waste_us or 0) * program.step.calls(analysis.graph.id)
        for analysis in program.analyses
        for time in analysis.every_time
        if time.kind in ("matmul", "convolution") and time.us > _FAR_OFF * time.healthy_us
    )


def _launch_configs(program: ProgramAnalysis) -> Iterator[Proposal]:
    """One trial for all the slow kernels, as a config touches only its own."""
    change, saved = Change(), 0.0
    for gain in islice(program.gains, 8):
        faster, speedup = _best_config(gain.analysis, gain.kernel)
        if faster and speedup >= _LEAST_SPEEDUP:
            change, saved = change | faster, saved + gain.us * gain.launches * (1 - 1 / speedup)
    if saved > _LEAST_SAVING * program.step.wall_us:
        summary = "the launch configs that the cost model predicts to be fastest"
        yield Proposal(change, summary, PIN_CAVEAT, (), saved / program.step.wall_us, 0.2)


def _best_config(analysis: GraphAnalysis, kernel: Kernel) -> tuple[Change, float]:
    now = running(analysis.configs(kernel))
    launch = next(iter(analysis.launches_of(kernel).values()), None)
    before = now and launch and analysis.cost.kernel(kernel, launch, now)
    best = Change(), 1.0
    if not (now and launch and before):
        return best
    for config in nsmallest(_NEAREST_CONFIGS, scaled(kernel, now.config), partial(distance, now.config)):
        resources = resources_for(kernel, config, analysis.card)
        share = math.prod(tile_shape(kernel, config).values()) / resources.threads
        sensible = not resources.spills and _FEWEST_ELEMENTS <= share <= _MOST_ELEMENTS
        after = analysis.cost.kernel(kernel, launch, resources) if sensible else None
        if after and before.us > best[1] * after.us and (change := pin(kernel, config)):
            best = change, before.us / after.us
    return best
