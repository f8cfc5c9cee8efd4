"""The constants of a loss."""

from __future__ import annotations

from typing import NamedTuple


class Formula(NamedTuple):
    """A logit is `scale * x`, or with a cap `cap * tanh(scale * x)`, where x is the output layer's result."""

    scale: float = 1.0
    cap: float = 0.0
    smoothing: float = 0.0
    ignore_index: int | None = None

    @property
    def steepness(self) -> float:
        """The largest slope of a logit."""
        return self.scale * (self.cap or 1.0)
