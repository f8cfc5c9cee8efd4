"""The launch configs that are worth timing against Inductor's own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from kernlint.analysis.resources import launchable, resources_for
from kernlint.inductor.config_space import distance, neighbours, scaled
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Card
from kernlint.model.kernel import Kernel
from kernlint.remedy.fixes import pin


def configs_to_try(
    kernel: Kernel,
    defaults: Sequence[LaunchConfig],
    suggested: Sequence[LaunchConfig],
    card: Card | None,
    count: int,
) -> list[LaunchConfig]:
    """What the rules suggest, then the nearest configs, those that are expected to spill last."""
    start = defaults[0]
    nearby = [*scaled(kernel, start), *itertools.islice(neighbours(kernel, start), 4 * count)]

    def rank(config: LaunchConfig) -> tuple[bool, float]:
        figures = resources_for(kernel, config, card)
        return bool(figures.spills) or not launchable(figures), distance(start, config)

    ordered = dict.fromkeys([*suggested, *sorted(nearby, key=rank)])
    return [config for config in ordered if config not in defaults and pin(kernel, config)][:count]
