"""Which kernels `tune` takes, and which launch configs it times against Inductor's own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.resources import launchable, resources_for
from kernlint.errors import KernlintError
from kernlint.inductor.config_space import distance, neighbours, scaled
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Card
from kernlint.model.finding import Finding
from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.probe.changes.launch_config import kernel_key
from kernlint.remedy.fixes import pin

# A finding with one of these in its data is worth timing even where the estimate finds no config that fits.
_RESOURCES = frozenset({"registers", "shared_limit"})


@dataclass(frozen=True, slots=True)
class Target:
    graph: Graph
    kernel: Kernel
    card: Card | None
    suggested: tuple[LaunchConfig, ...] = ()  # by the findings


def choose_targets(
    analyses: Sequence[GraphAnalysis], findings: Sequence[Finding], patterns: Sequence[str] = ()
) -> list[Target]:
    """The kernels that `patterns` name, or else those flagged. One stands for all its copies."""
    suggested: dict[tuple[str, str | None], list[LaunchConfig]] = {}
    for finding in findings:
        configs = [remedy.config for remedy in finding.remedies if remedy.config is not None]
        for occurrence in finding.occurrences if configs or _RESOURCES & finding.data.keys() else ():
            suggested.setdefault((occurrence.graph, occurrence.kernel), []).extend(configs)
    names = [kernel.name for analysis in analyses for kernel in analysis.graph.kernels]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise KernlintError(f"no kernel is called {pattern}; `kernlint kernels` lists them")
    targets: dict[str, Target] = {}
    for analysis in analyses:
        for kernel in analysis.graph.kernels:
            place = (analysis.graph.id, kernel.name)
            is_named = any(fnmatchcase(kernel.name, pattern) for pattern in patterns)
            if is_named or (place in suggested and not patterns):
                target = Target(analysis.graph, kernel, analysis.card, tuple(suggested.get(place, ())))
                targets.setdefault(kernel_key(kernel.source) or kernel.digest, target)
    return list(targets.values())


def configs_to_try(target: Target, defaults: Sequence[LaunchConfig], count: int) -> list[LaunchConfig]:
    """What the rules suggest, then the nearest configs, those that are expected to spill last."""
    kernel, start = target.kernel, defaults[0]
    nearby = [*scaled(kernel, start), *itertools.islice(neighbours(kernel, start), 4 * count)]

    def rank(config: LaunchConfig) -> tuple[bool, float]:
        resources = resources_for(kernel, config, target.card)
        return bool(resources.spills) or not launchable(resources), distance(start, config)

    ordered = dict.fromkeys([*target.suggested, *sorted(nearby, key=rank)])
    return [config for config in ordered if config not in defaults and pin(kernel, config)][:count]
