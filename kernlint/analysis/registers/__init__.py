"""How many registers a thread needs, estimated from a kernel's text. docs/registers.md has the model."""

from __future__ import annotations

import math

from kernlint.model.config import LaunchConfig, Range
from kernlint.model.kernel import Kernel


def estimate_registers(kernel: Kernel, config: LaunchConfig) -> Range | None:
    """Registers a thread needs to run with no spill."""
    if kernel.opaque or kernel.kind in ("template", "cpp", "unknown"):
        return None
    sizes = {**kernel.constants, **config.blocks}
    block = math.prod(n for name, n in sizes.items() if name.endswith("BLOCK") and name != "RBLOCK")
    elements = max(1, block // (32 * config.num_warps))
    demand = round(16 + elements * (1.5 + 0.25 * len(kernel.loads) + 0.25 * len(kernel.accumulators)))
    return Range(round(demand * 0.8), demand, round(demand * 1.25))


def assigned_registers(demand: int, budget: int) -> int:
    return min(budget, round(demand * 1.2))


def spill_words(demand: int, budget: int) -> int:
    return max(0, demand - budget)
