"""Launch configs, and what each asks of a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Evidence = Literal["estimated", "compiled", "measured"]

# Inductor's own `spill_threshold`. Less than this is ordinary stack use, as in `sin` and `cos`.
SPILL_THRESHOLD_WORDS = 16


@dataclass(frozen=True, slots=True)
class LaunchConfig:
    blocks: Mapping[str, int]  # the constexpr arguments: XBLOCK, R0_BLOCK, RSPLIT_SIZE, NUM_STAGES
    num_warps: int
    num_stages: int = 1

    def __hash__(self) -> int:
        return hash((frozenset(self.blocks.items()), self.num_warps, self.num_stages))


@dataclass(frozen=True, slots=True)
class Range:
    low: int
    value: int
    high: int


@dataclass(frozen=True, slots=True)
class Resources:
    """What a compiler or a GPU reported for one kernel under one config."""

    registers: int | None
    spill_words: int | None
    shared_bytes: int | None
    evidence: Evidence


@dataclass(frozen=True, slots=True)
class ConfigFigures:
    """One candidate config and its cost. `evidence` covers the fields from `registers` down."""

    config: LaunchConfig
    threads: int
    register_budget: int | None
    register_demand: Range | None  # to run with no spill; always an estimate
    registers: int | None
    spill_words: int | None
    spills: bool | None
    shared_bytes: int | None
    occupancy: float | None
    evidence: Evidence
    conditional: bool = False  # Inductor adds it only after seeing another candidate's registers
    chosen: bool | None = None  # known from a capture or a trace
