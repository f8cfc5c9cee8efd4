"""What a mask is, where it depends on no input."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

from ..constants import constant
from ..nodes import example
from .site import MASKED, ScoreTerm

_KNOWN = "kernlint_masks"  # in a node's `meta`, since every layer asks about the same mask


class FixedMask(NamedTuple):
    hides_nothing: bool
    is_causal: bool  # as `is_causal` means it: query i sees the keys up to i
    density: float


def fixed_mask(term: ScoreTerm, at: Node) -> FixedMask | None:
    known: dict[Any, FixedMask | None]
    known = {} if example(term.node)._version else term.node.meta.setdefault(_KNOWN, {})
    key = (term.hides, term.factor, term.dtype)
    if key not in known:
        value = constant(term.node, at)
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            known[key] = None if value is None or value.ndim < 2 else _classify(value, term)
    return known[key]


def _classify(value: Any, term: ScoreTerm) -> FixedMask:
    if term.dtype is None:
        plain = shown = ~value if term.hides else value
    else:
        bias = value.to(term.dtype) * term.factor
        plain, shown = bias == 0, ~(bias.float() <= MASKED)
    is_mask = torch.equal(plain, shown)
    lower = torch.ones(shown.shape[-2:], dtype=torch.bool).tril_().expand_as(shown)
    density = shown.count_nonzero().item() / max(shown.numel(), 1)
    return FixedMask(
        is_mask and density == 1, is_mask and min(shown.shape[-2:]) > 1 and torch.equal(shown, lower), density
    )
