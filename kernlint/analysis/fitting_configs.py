"""The nearest configs under which a kernel fits the card: no spill, and its shared memory available."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from kernlint.analysis.resources import NOTHING_KNOWN, Known, launchable, resources_for, running, would_spill
from kernlint.inductor.config_space import neighbours
from kernlint.model.config import ConfigResources, LaunchConfig
from kernlint.model.device import Card
from kernlint.model.kernel import Kernel

_MOST_OFFERED = 3
_MOST_COMPILES = 12
_WITH_ROOM = 0.8  # of the budget. docs/measurements.md has how often an estimate on each side of this spills


def fitting_configs(
    kernel: Kernel, config: LaunchConfig, card: Card, known: Known = NOTHING_KNOWN
) -> tuple[ConfigResources, ...]:
    """Up to three configs near `config` that do not spill, the one with most room first.

    Compiled ones displace estimated ones.
    """
    nearby = list(neighbours(kernel, config))
    for pool in ([near for near in nearby if (kernel.digest, near) in known], nearby):
        resources = (resources_for(kernel, near, card, known) for near in pool)
        if fitting := _nearest(filter(avoids_spill, resources)):
            return tuple(sorted(fitting, key=budget_share)[:_MOST_OFFERED])
    return ()


def configs_to_compile(
    kernel: Kernel, every: Sequence[ConfigResources], card: Card | None, known: Known
) -> tuple[LaunchConfig, ...]:
    """What to compile next in search of one that fits; nothing once it is found, or if none is needed.

    A config that failed to compile is named again, so leave out those that were tried.
    """
    current = running(every)
    if current is None or card is None or (launchable(current) and not current.spills):
        return ()
    nearby = list(neighbours(kernel, current.config))
    if sum((kernel.digest, near) in known for near in nearby) >= _MOST_COMPILES:
        return ()
    hopeful = filter(_may_fit, (resources_for(kernel, near, card, known) for near in nearby))
    return tuple(resources.config for resources in _nearest(hopeful) if resources.evidence == "estimated")


def fits(resources: ConfigResources) -> bool:
    """With room to spare: near the budget, an estimate or another release of Triton may well spill."""
    return avoids_spill(resources) and budget_share(resources) <= _WITH_ROOM


def verdict(resources: ConfigResources) -> str:
    """Of a config that does not spill, in the words that every report uses."""
    if fits(resources):
        return "fits"
    return "may fit" if resources.evidence == "estimated" else "just fits"


def avoids_spill(resources: ConfigResources) -> bool:
    """An estimate must be within the budget itself: the few words that pass as no spill are its margin."""
    in_margin = resources.evidence == "estimated" and bool(resources.spill_words)
    return resources.spills is False and not in_margin and launchable(resources)


def registers_needed(resources: ConfigResources) -> int | None:
    """The compiler's count, or else the estimate."""
    demand = resources.register_demand
    return demand.value if demand and resources.evidence == "estimated" else resources.registers


def budget_share(resources: ConfigResources) -> float:
    needed, budget = registers_needed(resources), resources.register_budget
    return needed / budget if needed and budget else 1


def _nearest(hopeful: Iterable[ConfigResources]) -> list[ConfigResources]:
    """The first three; and if none of them has room, the first that does."""
    rest = iter(hopeful)
    first = list(islice(rest, _MOST_OFFERED))
    return first if any(map(fits, first)) else [*first, *islice(filter(fits, rest), 1)]


def _may_fit(resources: ConfigResources) -> bool:
    demand, budget = resources.register_demand, resources.register_budget
    if resources.evidence != "estimated":
        return avoids_spill(resources)
    return launchable(resources) and not (demand and budget and would_spill(demand.low, budget))
