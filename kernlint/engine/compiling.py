"""Decides what `--compile` compiles, round by round: each result may call for another config."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernlint.analysis.fitting_configs import configs_to_compile
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.resources import config_resources, contenders, spilling, worth_compiling
from kernlint.errors import KernlintError
from kernlint.inductor.launch_configs import describe
from kernlint.model.config import LaunchConfig, Resources
from kernlint.model.device import Card
from kernlint.model.graph import Graph
from kernlint.model.kernel import TILED_KINDS, Kernel
from kernlint.model.source import Skipped
from kernlint.runtime.compile.batch import Key, compile_configs

# Compiling a kernel can change what a report says of it from this share of its graph's time.
_WORTH_COMPILING = 0.02


@dataclass
class Compilation:
    resources: dict[int, dict[Key, Resources]] = field(default_factory=lambda: defaultdict(dict))  # by cc
    skipped: list[Skipped] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


def compile_graphs(
    graphs: Sequence[Graph],
    cards: Mapping[str, Card | None],
    everything: bool,
    python: str | None,
    use_cache: bool,
) -> Compilation:
    done = Compilation()
    by_cc: dict[int, list[GraphAnalysis]] = defaultdict(list)
    for graph in graphs:
        if card := cards[graph.id]:
            by_cc[card.cc].append(GraphAnalysis(graph, card))
    if not by_cc:
        done.assumptions.append("nothing was compiled: that needs kernels for a known NVIDIA card")
    for cc, members in by_cc.items():
        known, tried = done.resources[cc], set[Key]()
        jobs = _next_jobs(members, known, tried, everything)
        while True:  # once at least, so that a missing Triton is reported even with nothing to compile
            compiled = compile_configs(list(jobs.values()), cc, python=python, use_cache=use_cache)
            known.update(compiled.resources)
            tried.update(jobs)
            for key, (kernel, config) in jobs.items():
                if key in compiled.failures:
                    reason = (
                        f"{kernel.name} was not compiled with {describe(config)}: {compiled.failures[key]}"
                    )
                    done.skipped.append(Skipped(kernel.location, reason))
            if not (jobs := _next_jobs(members, known, tried, everything)):
                break
        done.assumptions += filter(None, (compiled.toolchain.mismatch(each.release) for each in members))
    return done


def compile_spilling(
    graphs: Sequence[Graph], cards: Mapping[str, Card | None], python: str | None, use_cache: bool
) -> Compilation:
    """Only the configs that are estimated to spill, which can take many times their estimated time."""
    done = Compilation()
    jobs: dict[int, list[tuple[Kernel, LaunchConfig]]] = defaultdict(list)
    for graph in graphs:
        for kernel in graph.kernels:
            if (card := cards[graph.id]) and (
                found := spilling(config_resources(kernel, graph.release, card))
            ):
                jobs[card.cc].append((kernel, found.config))
    for cc, own in jobs.items():
        try:
            done.resources[cc].update(compile_configs(own, cc, python=python, use_cache=use_cache).resources)
        except KernlintError as error:
            done.assumptions.append(f"kernels that spill may take far longer than is estimated, as {error}")
    return done


def _next_jobs(
    members: list[GraphAnalysis], known: Mapping[Key, Resources], tried: set[Key], everything: bool
) -> dict[Key, tuple[Kernel, LaunchConfig]]:
    """`members` are analysed from the text alone."""
    jobs = {}
    for analysis in members:
        graph, card = analysis.graph, analysis.card
        for kernel in graph.kernels:
            chosen = graph.run.chosen.get(kernel.name) if graph.run else None
            resources = config_resources(kernel, graph.release, card, known, chosen)
            waste = sum(time.waste_us or 0 for time in analysis.kernel_times(kernel))
            is_slow = kernel.kind in TILED_KINDS and waste >= _WORTH_COMPILING * analysis.time_us > 0
            wanted = [
                each.config
                for each in (resources if everything else contenders(resources) if is_slow else ())
            ]
            for config in (
                *wanted,
                *worth_compiling(kernel, resources),
                *configs_to_compile(kernel, resources, card, known),
            ):
                if (kernel.digest, config) not in tried:
                    jobs[kernel.digest, config] = kernel, config
    return jobs
