"""The fix that is in force, which every wrapper reads, and what it has changed so far."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Effect:
    """A hit in one of torch's caches adds nothing here."""

    pinned: dict[str, int] = field(default_factory=dict)  # by kernel key, how many kernels took its config
    refused: dict[str, str] = field(default_factory=dict)  # by kernel key, why it was left as it was
    lowered: dict[str, int] = field(default_factory=dict)  # by "store=OP" or "aten=OP", the uses changed


@dataclass(frozen=True)
class Patches:
    """The part of a fix that torch has no setting for."""

    max_reads: int = 0
    launch_configs: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    aten: tuple[str, ...] = ()
    store: tuple[str, ...] = ()
    safeguards: bool = False


patches = Patches()
effect = Effect()
