"""What the cost model says of one launch or call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from kernlint.model.config import Evidence

Limit = Literal["bandwidth", "access", "arithmetic", "atomics", "parallelism", "spills", "launch", "transfer"]


class Prediction(NamedTuple):
    us: float
    limited_by: Limit
    reason: str  # one plain sentence, with no times in it
    lines: tuple[int, ...] = ()  # those of `Kernel.source` that cause it, the worst first
    parts: Mapping[Limit, float] = {}  # the microseconds that each limit would take alone
    evidence: Evidence = "estimated"
