"""What a card can do in one microsecond, from its data sheet."""

from __future__ import annotations

from typing import NamedTuple

from kernlint.model.device import Card
from kernlint.model.dtypes import HALF_PRECISION, item_bytes

_KEPT_SHARE = 0.5  # of L2: large cards hold a copy of a line in each of two partitions
_AMPERE_BYTES = 4096  # operations that an SM of an A100 does a cycle, times the width of their type
# For a card that a configuration describes only in part.
_USUAL_SMS, _USUAL_HERTZ, _USUAL_L2_BYTES = 100, 1.7e9, 40 << 20


class Machine(NamedTuple):
    card: Card
    sms: int
    cycles: float  # of one SM
    memory_bytes: float
    fp32_lanes: int  # of one SM
    fp64_lanes: float
    l1_kept: float  # bytes that stay in one SM's cache
    l2_kept: float

    @staticmethod
    def of(card: Card) -> Machine:
        sms, lanes = card.sms or _USUAL_SMS, 64 if card.cc <= 80 else 128
        fp32 = card.fp32_flops or 2 * lanes * sms * _USUAL_HERTZ
        return Machine(
            card,
            sms,
            cycles=fp32 / 1e6 / (2 * lanes * sms),  # a peak counts a fused multiply-add as two
            memory_bytes=(card.bandwidth or 1) / 1e6,
            fp32_lanes=lanes,
            fp64_lanes=lanes * (card.fp64_flops or fp32 / 64) / fp32,
            l1_kept=card.shared_per_sm,  # the same memory serves as both
            l2_kept=_KEPT_SHARE * (card.l2_bytes or _USUAL_L2_BYTES),
        )

    def matmul_peak(self, dtype: str | None, tf32: bool) -> float:
        """Operations a microsecond."""
        card = self.card
        if dtype in HALF_PRECISION:
            rate = card.half_flops
        elif dtype == "float32":
            rate = card.tf32_flops if tf32 else None
        elif dtype == "float64":
            rate = card.fp64_flops and card.fp64_flops * (2 if card.cc in (80, 90) else 1)  # on tensor cores
        else:
            rate = card.fp8_flops or (card.half_flops and 2 * card.half_flops)
        return rate / 1e6 if rate else 2 * self.fp32_lanes * self.sms * self.cycles

    def older_peak(self, dtype: str | None) -> float:
        """For kernels that were written for Ampere, whose instructions do no more a cycle on later cards."""
        each = _AMPERE_BYTES / (item_bytes(dtype) or 2)
        return min(self.matmul_peak(dtype, True), each * self.sms * self.cycles)
