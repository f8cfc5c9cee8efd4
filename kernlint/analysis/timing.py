"""How long each action of a graph must take at least, and how long it probably does."""

from __future__ import annotations

from dataclasses import dataclass

from kernlint.analysis.arithmetic import Kind
from kernlint.analysis.cards import find_card
from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.model.config import Evidence
from kernlint.model.device import Card

# Healthy kernels reach about this share of a card's peak rates.
EFFICIENCY = 0.8
# What the GPU spends on a kernel that does next to nothing.
SHORTEST_KERNEL_US = 1.5
_REFERENCE_CARD = "a100"


@dataclass(frozen=True, slots=True)
class Rates:
    """A card's peak rates. Where they are not `known`, they serve only to compare actions with each other."""

    card: Card
    known: bool

    @staticmethod
    def of(card: Card | None) -> Rates:
        return Rates(card, True) if card and card.bandwidth else Rates(find_card(_REFERENCE_CARD), False)

    def roofline_for_bytes(self, count: float) -> float:
        return count * 1e6 / (self.card.bandwidth or 1)


@dataclass(frozen=True, slots=True)
class ActionTime:
    """One launch, library call or eager operator."""

    bytes_moved: int | None
    roofline_us: float | None  # estimated
    measured_us: float | None = None
    prediction: Prediction | None = None
    kind: Kind = "generated"
    flops: int | None = None  # counted for matmuls, attention and convolutions
    flops_us: float = 0  # what those take at the card's dense peak for their type

    @property
    def predicted_us(self) -> float | None:
        """Never taken from a trace."""
        return self.prediction.us if self.prediction else None

    @property
    def limited_by(self) -> Limit | None:
        return self.prediction.limited_by if self.prediction else None

    @property
    def is_known(self) -> bool:
        return self.measured_us is not None or self.prediction is not None

    @property
    def healthy_us(self) -> float:
        """What it should take. An action of unknown size counts as the shortest kernel."""
        return max((self.roofline_us or 0) / EFFICIENCY, SHORTEST_KERNEL_US)

    @property
    def us(self) -> float:
        """The best figure at hand. One that is not known counts with what is known of its roofline time."""
        if self.measured_us is not None:
            return self.measured_us
        return self.prediction.us if self.prediction else self.roofline_us or 0

    @property
    def waste_us(self) -> float | None:
        """What it takes beyond a healthy time, by the best figure at hand."""
        return max(self.us - self.healthy_us, 0) if self.is_known and self.roofline_us is not None else None

    @property
    def above_roofline_us(self) -> float:
        """The most that any change to it could gain, short of doing away with its launch."""
        return max(self.us - max(self.roofline_us or self.us, SHORTEST_KERNEL_US), 0)

    @property
    def evidence(self) -> Evidence:
        if self.measured_us is not None:
            return "measured"
        return self.prediction.evidence if self.prediction else "estimated"
