"""The device and the torch release that a dump was generated for."""

from __future__ import annotations

from dataclasses import dataclass

WARP_SIZE = 32
Version = tuple[int, int]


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
class Card:
    """One GPU. What belongs to the product and not the architecture is None for an unlisted one."""

    name: str  # as `--gpu` takes it: "h100"; "sm_89" for an unlisted card
    product: str  # as `torch.cuda.get_device_name()` gives it
    cc: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int
    shared_reserved_per_block: int  # what the driver adds to every block's own
    sms: int | None = None
    l2_bytes: int | None = None
    memory_bytes: int | None = None  # nominal; a little less is usable
    bandwidth: float | None = None  # bytes a second
    half_flops: float | None = None  # a second. None also where the card has no such unit
    fp8_flops: float | None = None
    tf32_flops: float | None = None
    fp32_flops: float | None = None
    fp64_flops: float | None = None  # plain arithmetic, not tensor cores
    # Stated bytes a second, one way. The defaults are PCIe 4 and a network of 100 Gbit/s.
    link_bandwidth: float = 32e9  # to the other cards of its node
    host_bandwidth: float = 32e9
    network_bandwidth: float = 12.5e9  # its share of the node's
    node_size: int = 8
    # Set when the card is a guess from its number of SMs: all those that have as many.
    assumed_among: tuple[str, ...] = ()
    registers_per_sm: int = 65536
    threads_per_block: int = 1024
    shared_per_block: int = 48 * 1024

    @property
    def shared_per_block_optin(self) -> int:
        """The most that a Triton kernel can have."""
        return self.shared_per_sm - self.shared_reserved_per_block

    @property
    def assumed(self) -> bool:
        return bool(self.assumed_among)

    def as_device(self) -> Device:
        """What a dump generated on this card would say."""
        return Device(
            "cuda",
            self.cc,
            self.sms,
            self.registers_per_sm,
            self.threads_per_sm,
            self.threads_per_block,
            WARP_SIZE,
        )


@dataclass(frozen=True, slots=True)
class Release:
    """The span of torch releases that could have written a dump."""

    oldest: Version
    newest: Version
    stated: bool = False  # from a capture or the user, not from markers

    def __str__(self) -> str:
        oldest, newest = ("{}.{}".format(*version) for version in (self.oldest, self.newest))
        return oldest if oldest == newest else f"{oldest} to {newest}"
