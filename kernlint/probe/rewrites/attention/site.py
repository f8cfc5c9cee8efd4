"""One use of attention, however it was written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from ..nodes import example
from ..replacement import LeftAlone

# A score this far below the top of its row has no weight: no model's own scores differ by as much.
MASKED = -1e8


@dataclass(frozen=True)
class AttentionOperand:
    """Queries, keys or values."""

    node: Node
    order: tuple[int, ...] | None = None  # the permutation that gives batch dimensions, position and feature

    @property
    def value(self) -> Any:
        return example(self.node).permute(self.order) if self.order else example(self.node)


@dataclass(frozen=True, eq=False)
class ScoreTerm:
    """A boolean mask of the scores, a bias that is added to them, a factor of their rows, or a sink."""

    node: Node
    batch: tuple[Any, ...]  # the batch dimensions of the scores where it meets them
    factor: float = 1.0  # of a bias; for a factor of the rows, its power: 1 or -1
    dtype: Any = None  # to which a bias is rounded
    hides: bool = False  # whether a mask is true where a score is masked


@dataclass
class AttentionSite:
    result: Node
    q: AttentionOperand
    k: AttentionOperand
    v: AttentionOperand
    batch: tuple[Any, ...]  # the batch dimensions of the product of queries and keys
    scale: float
    masks: list[ScoreTerm] = field(default_factory=list)
    biases: list[ScoreTerm] = field(default_factory=list)
    fill: float | None = None  # what a masked score becomes, if not minus infinity
    cap: float | None = None  # the scaled scores become `cap * tanh(scores)`, before any bias or mask
    row_factors: list[ScoreTerm] = field(default_factory=list)  # as a learnt temperature is; they come first
    sinks: list[ScoreTerm] = field(default_factory=list)  # at most one: a score in each row that has no value
    dropout: float = 0.0
    is_causal: bool = False
    order: tuple[int, ...] | None = None  # the permutation that gives the result
    by_hand: list[Node] = field(default_factory=list)  # the nodes from the first product on

    @property
    def terms(self) -> tuple[list[ScoreTerm], ...]:
        return self.masks, self.biases, self.row_factors, self.sinks


def number(value: Any) -> float:
    """A size or a float that Dynamo has made symbolic is guarded."""
    found = example(value)
    if isinstance(found, (torch.SymInt, torch.SymFloat)) and not found.node.has_hint():
        raise LeftAlone("a scale or a probability depends on the data")
    return float(found)
