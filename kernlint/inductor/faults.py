"""Faults of torch that give wrong results with no error. Issues are those of github.com/pytorch/pytorch."""

from __future__ import annotations

from typing import NamedTuple

from kernlint.model.device import Release, Version


class Fault(NamedTuple):
    issue: str
    seen_in: str
    fixed_in: Version | None = None  # the first release that is known to be right

    def maybe_in(self, release: Release) -> bool:
        return self.fixed_in is None or release.oldest < self.fixed_in

    def __str__(self) -> str:
        return f"{self.issue}, seen in torch {self.seen_in}"


LOST_COLUMN_SUM = Fault("pytorch#193061", "2.10 to 2.14", (2, 15))
UNMASKED_ROWS = Fault("pytorch#195845", "2.10 to 2.14", (2, 15))
REDRAWN_RANDOM = Fault("pytorch#190758", "2.11 to 2.16")
SHIFT_IN_PLACE = Fault("pytorch#197829", "2.11 to 2.14", (2, 16))
COPY_AFTER_PUT = Fault("pytorch#198270", "2.11 to 2.14", (2, 16))
FOREACH_IN_PLACE = Fault("pytorch#198033", "2.11 to 2.14, and for a swap of two tensors up to 2.16")
TRANSPOSE_IN_PLACE = Fault("pytorch#198280", "2.11 to 2.16")
PADDED_STRIDES = Fault("pytorch#179931", "2.11 to 2.14", (2, 16))
INT32_ADDRESS = Fault("pytorch/torchtitan#2430", "2.11, and for embeddings up to 2.16")
INT32_POSITION = Fault("pytorch#175966", "2.11 to 2.16")
RAND4X = Fault("pytorch#198333", "2.13 and 2.14", (2, 16))
UNMASKED_ATOMIC = Fault("pytorch#178871", "2.11", (2, 13))
SCATTER_INTO_BROADCAST = Fault("pytorch#183986", "2.11 to 2.13", (2, 14))
UNMASKED_PAD = Fault("pytorch#189895", "2.11 to 2.13", (2, 14))
CONVOLUTION_TEMPLATE = Fault("pytorch#173068", "up to 2.12", (2, 13))
