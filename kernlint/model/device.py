"""The device and the torch release that a dump was generated for."""

from __future__ import annotations

from dataclasses import dataclass

Version = tuple[int, int]
OLDEST_KNOWN: Version = (2, 0)
NEWEST_KNOWN: Version = (2, 16)


@dataclass(frozen=True, slots=True)
class Device:
    """What the dump itself says. Older releases say less."""

    type: str  # cuda, hip, xpu, cpu, mps, mtia
    cc: int | str | None = None  # 90, or "gfx90a" on ROCm
    multi_processor_count: int | None = None
    regs_per_multiprocessor: int | None = None
    max_threads_per_multi_processor: int | None = None
    max_threads_per_block: int | None = None
    warp_size: int | None = None


@dataclass(frozen=True, slots=True)
class Release:
    """The span of torch releases that could have written a dump."""

    oldest: Version
    newest: Version
    stated: bool = False  # from a capture or the user, not from markers

    def __str__(self) -> str:
        oldest, newest = ("{}.{}".format(*version) for version in (self.oldest, self.newest))
        return oldest if oldest == newest else f"{oldest} to {newest}"
