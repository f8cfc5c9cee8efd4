"""What Inductor's heuristics are given, with anything malformed read as absent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernlint.inductor.metadata import LARGEST, items, positive
from kernlint.model.device import Version


def block_name(axis: str) -> str:
    return f"{axis.upper()}BLOCK"


def axis_name(block: str) -> str:
    return block.removesuffix("BLOCK").lower()


def is_reduction_block(name: str) -> bool:
    return name.startswith("R") and "BLOCK" in name


@dataclass(frozen=True, slots=True)
class ConfigRequest:
    version: Version
    hints: Mapping[str, int]  # sizes by axis; always has "x"
    meta: Mapping[str, Any]  # `inductor_meta`
    cc: int | None = None
    sms: int | None = None
    reduction_hint: str | None = None
    square: bool = False  # `TileHint.SQUARE`
    min_elements_per_thread: int = 0
    dynamic_sizes: int = 0  # `ks` arguments
    native_matmul: bool = False

    @property
    def reduction_axes(self) -> list[str]:
        return sorted(axis for axis in self.hints if axis.startswith("r"))

    @property
    def tile_axes(self) -> list[str]:
        return sorted(axis for axis in self.hints if not axis.startswith("r"))

    @property
    def rnumel(self) -> int:
        return math.prod(self.hints[axis] for axis in self.reduction_axes)

    @property
    def max_autotune(self) -> bool:
        return bool(self.meta.get("max_autotune") or self.meta.get("max_autotune_pointwise"))

    @property
    def max_autotune_reduction(self) -> bool:
        if "max_autotune_reduction" not in self.meta:
            return self.max_autotune
        return bool(self.meta.get("max_autotune") or self.meta["max_autotune_reduction"])

    @property
    def autotunes(self) -> bool:
        if self.version < (2, 10) and self.meta.get("are_deterministic_algorithms_enabled"):
            return False
        return bool(self.meta.get("autotune_pointwise", True))

    def count(self, key: str) -> int:
        return positive(self.meta.get(key)) or 0

    def hinted(self, name: str) -> bool:
        return name in items(self.meta.get("autotune_hints"))

    def max_block(self, axis: str) -> int:
        if self.version < (2, 1):
            return LARGEST
        if axis == "x":
            return 4096 if self.version >= (2, 6) else 2048
        if axis.startswith("r"):
            return 65536 if axis in ("r", "r0_") else 32768
        return 1024
