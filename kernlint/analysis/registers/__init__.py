"""How many registers a thread needs, estimated from a kernel's text. CONTRIBUTING.md has the model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from kernlint.analysis.registers.constants import Calibration, GivingUp
from kernlint.analysis.registers.fitted import FITTED, GIVING_UP
from kernlint.analysis.registers.pressure import Pressure
from kernlint.analysis.registers.spans import pressure_points
from kernlint.inductor.heuristics.tiles import next_power_of_2
from kernlint.inductor.launch_configs import tile_shape
from kernlint.model.config import SPILL_THRESHOLD_WORDS, ConfigResources, LaunchConfig, Range
from kernlint.model.device import WARP_SIZE
from kernlint.model.kernel import PLAIN_KINDS, Kernel

_OTHER_KINDS = ("split_scan", "foreach", "user")  # which the fit has not seen
_WORKING_VALUES, _FIXED_REGISTERS = 1.5, 16  # for each element besides the loaded ones, and for each thread
_KEPT_REGISTERS = 32  # where ptxas gives up
_KERNELS_REMEMBERED = 1024
_pressures: dict[str, Pressure | None] = {}  # by digest


def estimate_registers(
    kernel: Kernel, config: LaunchConfig, calibration: Calibration = FITTED
) -> Range | None:
    """The registers that a thread needs to run with no spill. None where the text does not tell."""
    constants = calibration.of(kernel.kind)
    demand = _peak(kernel, config, constants.weights)
    if demand is None:
        return None
    spread = constants.spread if kernel.kind in PLAIN_KINDS else constants.spread**2
    return Range(math.floor(demand / spread), round(demand), math.ceil(demand * spread))


def estimate_fused(config: LaunchConfig, columns: int, tensors: int, sums: int) -> int:
    """The demand of a mix-order kernel that has no text yet, by its loaded tensors and column sums."""
    held = config.blocks["XBLOCK"] * (tensors + _WORKING_VALUES) + sums
    return round(held * next_power_of_2(columns) / (WARP_SIZE * config.num_warps)) + _FIXED_REGISTERS


def assigned_registers(
    demand: int, budget: int, kernel: Kernel, config: LaunchConfig, calibration: Calibration = FITTED
) -> int:
    """What ptxas is likely to assign: given room, it takes more than it needs."""
    constants = calibration.of(kernel.kind)
    terms = slack_terms(kernel, config, demand)
    wanted = sum(weight * terms[name] for name, weight in constants.slack.items())
    return min(budget, max(demand, round(math.pow(wanted, constants.power))))


def slack_terms(kernel: Kernel, config: LaunchConfig, demand: float) -> dict[str, float]:
    """What ptxas spends spare registers on: loads started early, pointers, and a loop's invariants."""
    pressure = pressure_of(kernel)
    return {
        "demand": demand,
        "in_flight": _peak(kernel, config, {"in_flight": 1}) or 0,
        "access": pressure.most_accesses if pressure else 0,
        "loop": bool(kernel.loops),
    }


def spill_words(demand: int, budget: int) -> int:
    """A lower bound where demand is far over the budget: ptxas may then spill nearly everything."""
    return max(0, demand - budget)


def may_give_up(kernel: Kernel, demand: int, budget: int) -> bool:
    """Under a budget of 64, there is little left to give up."""
    return kernel.kind == "mix_order" and budget > 64 and spill_words(demand, budget) > SPILL_THRESHOLD_WORDS


def rigid_words(kernel: Kernel, config: LaunchConfig) -> dict[str, float]:
    """What a thread holds that ptxas cannot put off, as it can a load."""
    return {
        "tile": math.prod(tile_shape(kernel, config).values()) / (WARP_SIZE * config.num_warps),
        "accumulator": _peak(kernel, config, {"accumulator": 1}) or 0,
        "working": _peak(kernel, config, {"working": 1, "in_order": 1}) or 0,
    }


def giving_up(
    kernel: Kernel, resources: ConfigResources, constants: GivingUp = GIVING_UP
) -> tuple[float, ConfigResources]:
    """The chance that ptxas gives up on a config that was not compiled, and the config's resources then."""
    demand, budget = resources.register_demand, resources.register_budget
    if (
        resources.evidence != "estimated"
        or not demand
        or not budget
        or not may_give_up(kernel, demand.value, budget)
    ):
        return 0, resources
    held = rigid_words(kernel, resources.config)
    odds = constants.bias + sum(weight * held[term] / budget for term, weight in constants.weights.items())
    words = round(constants.words * held["working"])
    return (1 + math.tanh(odds / 2)) / 2, replace(resources, registers=_KEPT_REGISTERS, spill_words=words)


def live_registers_by_line(kernel: Kernel, config: LaunchConfig) -> dict[int, int]:
    """By index into the lines of `kernel.source`. The largest is the estimate; empty without one."""
    demand = estimate_registers(kernel, config)
    if demand is None:
        return {}
    everywhere = Pressure(kernel, range(len(kernel.ops)))
    totals = everywhere.weighted(config, FITTED.of(kernel.kind).weights) or ()
    by_line: dict[int, int] = {}
    for op, total in zip(kernel.ops, totals, strict=False):
        if op.opcode != "arg":
            # Away from the pressure points the compiler reorders work so as to stay under their peak.
            by_line[op.line] = max(by_line.get(op.line, 0), min(round(total), demand.value))
    return by_line


def _peak(kernel: Kernel, config: LaunchConfig, weights: Mapping[str, float]) -> float | None:
    pressure = pressure_of(kernel)
    totals = pressure.weighted(config, weights) if pressure else None
    return max(totals) if totals else None


def pressure_of(kernel: Kernel) -> Pressure | None:
    if kernel.digest not in _pressures:
        if len(_pressures) >= _KERNELS_REMEMBERED:
            _pressures.clear()
        _pressures[kernel.digest] = Pressure(kernel, pressure_points(kernel)) if _is_covered(kernel) else None
    return _pressures.get(kernel.digest)


def _is_covered(kernel: Kernel) -> bool:
    """Matrix products have layouts of their own, and two axes of one size cannot be told apart."""
    if kernel.opaque or kernel.kind not in PLAIN_KINDS + _OTHER_KINDS:
        return False
    for shape in {op.shape for op in kernel.ops}:
        axes = [length for length in shape or () if length != 1]
        if shape is None or len(set(axes)) < len(axes):
            return False
    return not any(op.opcode == "dot" for op in kernel.ops)
