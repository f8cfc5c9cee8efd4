"""What a finding's cost is worth beside the step that it is part of."""

from __future__ import annotations

from collections.abc import Mapping

from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.finding import MATERIAL_BYTES, MATERIAL_SHARE, MATERIAL_TIME_US, Cost

# On a card of unknown speed, a time is that of some other card.
_MARGIN_FOR_AN_UNKNOWN_CARD = 10
_NIL_TIME_US = 0.5


def is_nil(cost: Cost) -> bool:
    """Known to be nothing, which an unknown cost is not."""
    is_known = cost.time_us is not None or cost.memory_bytes is not None
    return is_known and (cost.time_us or 0) < _NIL_TIME_US and (cost.memory_bytes or 0) <= 0


def matters(costs: Mapping[str, Cost], program: ProgramAnalysis, share: float = MATERIAL_SHARE) -> bool:
    """Whether these costs of one call, by graph, together reach `share` of a step's time or peak memory.

    What lies in no graph is costed for a step, and held against its time with the wait for the host.
    """
    for graph, cost in costs.items():
        step = program.step_of(graph)
        if (cost.memory_bytes or 0) >= max(share * (step.peak_bytes or float("inf")), MATERIAL_BYTES):
            return True
        lost = sum((each.time_us or 0) * step.calls(at) for at, each in costs.items())
        is_known = program[graph].rates.known if graph else step.has_known_card
        margin = 1 if is_known or cost.evidence == "measured" else _MARGIN_FOR_AN_UNKNOWN_CARD
        if lost >= max(share * (step.gpu_us if graph else step.wall_us), MATERIAL_TIME_US * margin):
            return True
    return False
