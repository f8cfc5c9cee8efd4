"""Launch configs, and what each asks of a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Evidence = Literal["estimated", "compiled", "measured"]

# Inductor's own `spill_threshold`. Less than this is ordinary stack use, as in `sin` and `cos`.
SPILL_THRESHOLD_WORDS = 16


@dataclass(frozen=True, slots=True)
class LaunchConfig:
    blocks: Mapping[str, int]  # the constexpr arguments: XBLOCK, R0_BLOCK, RSPLIT_SIZE, NUM_STAGES
    num_warps: int
    num_stages: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)  # what else a user's config gives the compiler

    def __hash__(self) -> int:
        return hash((frozenset(self.blocks.items()), self.num_warps, self.num_stages))

    @property
    def register_cap(self) -> int | None:
        return self.options.get("maxnreg")


@dataclass(frozen=True, slots=True)
class Range:
    low: int
    value: int
    high: int


@dataclass(frozen=True, slots=True)
class Instructions:
    """What one thread runs, by unit: `straight` once, and `looped` for each pass through the kernel's loops.

    The units are fp32, fp64, half, integer, special, convert, tensor, load, store, atomic, shared, shuffle,
    barrier, local_load, local_store, branch and other. A unit that is not used is absent.
    """

    straight: Mapping[str, float]
    looped: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Resources:
    """What one kernel uses under one config, and how that is known. None is unknown."""

    registers: int | None = None  # a thread's
    spill_words: int | None = None  # a thread's local memory, in words of 4 bytes
    shared_bytes: int | None = None  # a block's
    evidence: Evidence = "estimated"
    instructions: Instructions | None = field(default=None, compare=False)  # only a compiler tells

    @property
    def spills(self) -> bool | None:
        return None if self.spill_words is None else self.spill_words > SPILL_THRESHOLD_WORDS


@dataclass(frozen=True, slots=True)
class ConfigResources:
    """One candidate config: its `resources`, field by field, and what they come to on a card."""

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
    instructions: Instructions | None = field(default=None, compare=False)

    @property
    def resources(self) -> Resources:
        return Resources(
            self.registers, self.spill_words, self.shared_bytes, self.evidence, self.instructions
        )
