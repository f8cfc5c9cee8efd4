"""Finds streaming kernels that are a few registers over the count at which one more block fits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kernlint.analysis.fitting_configs import avoids_spill
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.occupancy import occupancy, register_budget, resident_blocks
from kernlint.analysis.resources import contenders, resources_for
from kernlint.analysis.traffic import launch_values
from kernlint.inductor.config_space import neighbours
from kernlint.inductor.grid import tile_count
from kernlint.model.config import ConfigResources
from kernlint.model.device import Card
from kernlint.model.kernel import TILED_KINDS, Kernel

_LEAST_GAIN = 1.5
_ENOUGH_OCCUPANCY = 0.5
_SHORTEST = 10  # times an empty launch. A kernel with fewer bytes to move is mostly ramping up and down


class Cliff(NamedTuple):
    kernel: Kernel
    figures: ConfigResources
    blocks: int
    edge: ConfigResources  # with the most registers at which one more block fits
    blocks_at_edge: int


def find_cliffs(analysis: GraphAnalysis, few: float) -> Iterator[Cliff]:
    """The kernels that are at most `few` registers over an edge, under every config that may run."""
    card = analysis.card
    for kernel in analysis.graph.kernels:
        if card and kernel.kind in TILED_KINDS:
            cliffs = [_cliff(card, kernel, figures, few) for figures in contenders(analysis.configs(kernel))]
            if cliffs and cliffs[0] and all(cliffs) and _streams(analysis, card, cliffs[0]):
                yield cliffs[0]


def roomier(analysis: GraphAnalysis, cliff: Cliff) -> ConfigResources | None:
    """The nearest config that does not spill, and is clear of the cliff."""
    nearby = neighbours(cliff.kernel, cliff.figures.config)
    figures = (resources_for(cliff.kernel, config, analysis.card, analysis.resources) for config in nearby)
    least = _LEAST_GAIN * (cliff.figures.occupancy or 0)
    return next((near for near in figures if avoids_spill(near) and (near.occupancy or 0) >= least), None)


def _cliff(card: Card, kernel: Kernel, figures: ConfigResources, few: float) -> Cliff | None:
    if figures.evidence == "estimated" or not figures.registers or figures.spills:
        return None
    threads, shared = figures.threads, figures.shared_bytes or 0
    blocks = resident_blocks(card, threads, figures.registers, shared)
    edge = register_budget(card, threads, blocks + 1)
    more = resident_blocks(card, threads, edge, shared)
    is_steep = 0 < blocks * _LEAST_GAIN <= more and (figures.occupancy or 0) < _ENOUGH_OCCUPANCY
    if not is_steep or not 0 < figures.registers - edge <= few:
        return None
    at_edge = replace(figures, registers=edge, occupancy=occupancy(card, threads, edge, shared))
    return Cliff(kernel, figures, blocks, at_edge, more)


def _streams(analysis: GraphAnalysis, card: Card, cliff: Cliff) -> bool:
    """Whether it moves enough bytes to matter, in more blocks than the card holds at once."""
    kernel, config = cliff.kernel, cliff.figures.config
    launch = next(iter(analysis.launches_of(kernel).values()), None)
    blocks = tile_count(kernel, launch_values(kernel, launch), config, reduced=False)
    if split := config.blocks.get("RSPLIT_SIZE"):
        blocks = blocks * config.blocks.get("XBLOCK", 1) // split
    shortest = _SHORTEST * analysis.cost.pass_over(0)
    long_enough = any((time.roofline_us or 0) >= shortest for time in analysis.kernel_times(kernel))
    is_matmul = any(op.opcode == "dot" for op in kernel.ops)
    return long_enough and blocks > cliff.blocks * (card.sms or 1) and not is_matmul
