"""What each candidate config asks of the card, from the best evidence at hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from kernlint.analysis.occupancy import MOST_REGISTERS, occupancy, register_budget
from kernlint.analysis.registers import assigned_registers, estimate_registers, spill_words
from kernlint.analysis.shared_memory import estimate_shared_bytes
from kernlint.inductor.launch_configs import candidate_configs, halved_config, survivors, unpipelined_config
from kernlint.model.config import SPILL_THRESHOLD_WORDS, ConfigResources, LaunchConfig, Range, Resources
from kernlint.model.device import WARP_SIZE, Card, Release
from kernlint.model.kernel import Kernel
from kernlint.model.run import ChosenConfig

Known = Mapping[tuple[str, LaunchConfig], Resources]  # by a kernel's digest and a config
NOTHING_KNOWN: Known = MappingProxyType({})

# Far over its budget, ptxas may give up: it keeps at most this many registers, and spills the rest.
_KEPT_WHEN_ALL_SPILLS = 64
_REGISTER_FILE = 65536
_SHARED_ON_ANY_CARD = 48 * 1024


def config_resources(
    kernel: Kernel,
    release: Release,
    card: Card | None,
    known: Known = NOTHING_KNOWN,
    chosen: ChosenConfig | None = None,
) -> tuple[ConfigResources, ...]:
    """Every config that `kernel` may run with, in the order in which Inductor tries them."""
    candidates = candidate_configs(kernel, release, card)
    if chosen is not None:
        # A run records a config without the options that it gave the compiler.
        whole = (config for config in candidates if replace(config, options={}) == chosen.config)
        chosen = replace(chosen, config=next(whole, chosen.config))
        if chosen.resources.registers is not None:
            key = kernel.digest, chosen.config
            known = {**known, key: _measured(chosen.resources, known.get(key))}
    every = {config: resources_for(kernel, config, card, known) for config in candidates}
    if card is not None:
        for config in _added_later(kernel, release, card, list(every.values())):
            every.setdefault(config, replace(resources_for(kernel, config, card, known), conditional=True))
    if chosen is None:
        return tuple(every.values())
    if chosen.config not in every:  # tuning moved it
        every[chosen.config] = resources_for(kernel, chosen.config, card, known)
    return tuple(replace(resources, chosen=config == chosen.config) for config, resources in every.items())


def resources_for(
    kernel: Kernel, config: LaunchConfig, card: Card | None, known: Known = NOTHING_KNOWN
) -> ConfigResources:
    """The resources of any one config, candidate or not. Without an NVIDIA card nothing is estimated."""
    found = known.get((kernel.digest, config))
    if card is None:
        lanes = (kernel.device and kernel.device.warp_size) or WARP_SIZE
        threads, budget, demand = config.num_warps * lanes, None, None
        found = found or Resources()
    else:
        threads = config.num_warps * WARP_SIZE
        budget = min(register_budget(card, threads), config.register_cap or MOST_REGISTERS)
        demand = estimate_registers(kernel, config)
        found = found or _estimated(kernel, config, card, demand, budget)
    return ConfigResources(
        config=config,
        threads=threads,
        register_budget=budget,
        register_demand=demand,
        registers=found.registers,
        spill_words=found.spill_words,
        spills=_spills(found, demand, budget),
        shared_bytes=found.shared_bytes,
        occupancy=_occupancy(card, threads, found),
        evidence=found.evidence,
        instructions=found.instructions,
    )


def would_spill(demand: int, budget: int) -> bool:
    return spill_words(demand, budget) > SPILL_THRESHOLD_WORDS


def launchable(resources: ConfigResources) -> bool:
    """False for a config that needs more than the card has."""
    return resources.occupancy != 0


def contenders(every: Sequence[ConfigResources]) -> tuple[ConfigResources, ...]:
    """The configs among which the one that really runs is. Empty if none can be launched."""
    return tuple(resources for resources in every if resources.chosen) or survivors(
        [*filter(launchable, every)]
    )


def running(every: Sequence[ConfigResources]) -> ConfigResources | None:
    """The config that is taken to run: the first contender, or with none the first that Inductor tries."""
    return next(iter(contenders(every) or every), None)


def spilling(every: Sequence[ConfigResources]) -> ConfigResources | None:
    """The config that runs, if it spills."""
    return next((resources for resources in contenders(every) if resources.spills), None)


def worth_compiling(kernel: Kernel, every: Sequence[ConfigResources]) -> tuple[LaunchConfig, ...]:
    """The configs that a rule suspects, or that the estimate leaves in doubt.

    Ask again after compiling these: what they show can bring in a conditional candidate.
    """
    return tuple(
        resources.config
        for resources in every
        if resources.register_budget is not None
        and (resources.evidence == "estimated" or resources.spill_words is None)
        and (kernel.kind == "mix_order" or _in_doubt(resources, resources.register_budget))
    )


def _in_doubt(resources: ConfigResources, budget: int) -> bool:
    if resources.register_demand is None or (resources.shared_bytes or 0) > _SHARED_ON_ANY_CARD:
        return True
    most = resources.register_demand.high
    near_a_cliff = most > 64 and 3 * most * resources.threads > _REGISTER_FILE
    return most > budget or near_a_cliff


def _added_later(
    kernel: Kernel, release: Release, card: Card, first: list[ConfigResources]
) -> list[LaunchConfig]:
    """What Inductor adds on seeing the first candidates compiled. An estimate rules none out."""
    added = []
    for resources in first:
        registers = resources.register_budget if resources.evidence == "estimated" else resources.registers
        added.append(halved_config(kernel, release, card, resources.config, registers or 0))
    if first and not any(map(launchable, first)):
        added.append(unpipelined_config(kernel, release, first[-1].config))
    return [config for config in added if config is not None]


def _estimated(
    kernel: Kernel, config: LaunchConfig, card: Card, demand: Range | None, budget: int
) -> Resources:
    shared_bytes = estimate_shared_bytes(kernel, config, card)
    if demand is None:
        return Resources(shared_bytes=shared_bytes)
    registers = assigned_registers(demand.value, budget, kernel, config)
    return Resources(registers, spill_words(demand.value, budget), shared_bytes)


def _measured(measured: Resources, compiled: Resources | None) -> Resources:
    """A compile that agrees on the registers supplies the instructions, and the spill that a trace lacks."""
    if compiled is None or compiled.registers != measured.registers:
        return measured
    return compiled if measured.spill_words is None else replace(measured, instructions=compiled.instructions)


def _spills(found: Resources, demand: Range | None, budget: int | None) -> bool | None:
    if found.spills is not None or found.registers is None or budget is None or demand is None:
        return found.spills
    gave_up = found.registers <= min(_KEPT_WHEN_ALL_SPILLS, budget // 2)
    return (found.registers >= budget or gave_up) and would_spill(demand.value, budget)


def _occupancy(card: Card | None, threads: int, found: Resources) -> float | None:
    if card is None:
        return None
    share = occupancy(card, threads, found.registers or 0, found.shared_bytes or 0)
    return None if found.registers is None and share else share
