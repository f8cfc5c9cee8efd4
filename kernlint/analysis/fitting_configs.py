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
        figures = (resources_for(kernel, near, card, known) for near in pool)
        if fitting := _nearest(filter(avoids_spill, figures)):
            return tuple(sorted(fitting, key=budget_share)[:_MOST_OFFERED])
    return ()


def configs_to_compile(
    kernel: Kernel, every: Sequence[ConfigResources], card: Card | None, known: Known
) -> tuple[LaunchConfig, ...]:
    """What to compile next in search of a cure; nothing once it is found, or if none is needed.

    A config that failed to compile is named again, so leave out those that were tried.
    """
    ailing = running(every)
    if ailing is None or card is None or (launchable(ailing) and not ailing.spills):
        return ()
    nearby = list(neighbours(kernel, ailing.config))
    if sum((kernel.digest, near) in known for near in nearby) >= _MOST_COMPILES:
        return ()
    hopeful = filter(_may_fit, (resources_for(kernel, near, card, known) for near in nearby))
    return tuple(figures.config for figures in _nearest(hopeful) if figures.evidence == "estimated")


def fits(figures: ConfigResources) -> bool:
    """With room to spare: near the budget, an estimate or another release of Triton may well spill."""
    return avoids_spill(figures) and budget_share(figures) <= _WITH_ROOM


def verdict(figures: ConfigResources) -> str:
    """Of a config that does not spill, in the words that every report uses."""
    if fits(figures):
        return "fits"
    return "may fit" if figures.evidence == "estimated" else "just fits"


def avoids_spill(figures: ConfigResources) -> bool:
    """An estimate must be within the budget itself: the few words that pass as no spill are its margin."""
    in_margin = figures.evidence == "estimated" and bool(figures.spill_words)
    return figures.spills is False and not in_margin and launchable(figures)


def registers_needed(figures: ConfigResources) -> int | None:
    """The compiler's count, or else the estimate."""
    demand = figures.register_demand
    return demand.value if demand and figures.evidence == "estimated" else figures.registers


def budget_share(figures: ConfigResources) -> float:
    needed, budget = registers_needed(figures), figures.register_budget
    return needed / budget if needed and budget else 1


def _nearest(hopeful: Iterable[ConfigResources]) -> list[ConfigResources]:
    """The first three; and if none of them has room, the first that does."""
    rest = iter(hopeful)
    first = list(islice(rest, _MOST_OFFERED))
    return first if any(map(fits, first)) else [*first, *islice(filter(fits, rest), 1)]


def _may_fit(figures: ConfigResources) -> bool:
    demand, budget = figures.register_demand, figures.register_budget
    if figures.evidence != "estimated":
        return avoids_spill(figures)
    return launchable(figures) and not (demand and budget and would_spill(demand.low, budget))
