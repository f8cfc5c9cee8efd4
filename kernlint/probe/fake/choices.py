"""Random answers to a choice among unknown values, such as a router's of each token's experts.

A program that sizes its tensors by such a choice cannot go on without one. Following the answers costs time,
so they are made only when a first run has stopped at an unknown size.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from ..capture import assumptions
from ..hooks import guarded, leave_note
from . import values

_CHOOSE = ("topk", "argmax", "argmin", "max", "min", "sort", "argsort", "multinomial")
_DRAW = ("rand", "rand_like", "bernoulli", "bernoulli_", "uniform_")
_MOST_SCORES = 1 << 24

_generator: Any = None  # of its own, so that the program's random numbers stay the same


def install() -> None:
    global _generator
    _generator = torch.Generator().manual_seed(0)
    values.follow_floats_in_graphs()


def follow(op: Any, args: Any, kwargs: Any, result: Any) -> None:
    """After a fake operator whose values are unknown, give it some if it chooses or draws."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or (name not in _CHOOSE and name not in _DRAW):
        return
    outputs = values.tensors_in(result)
    chooses = name in _CHOOSE and outputs[-1].dtype == torch.int64 and args[0].is_floating_point()
    draws = name in _DRAW and not outputs[0].requires_grad
    if not (chooses or draws):
        return
    if _generator is None:
        _offer()
    elif chooses and args[0].numel() <= _MOST_SCORES:
        scores = torch.rand(args[0].shape, generator=_generator, device="cpu")
        values.keep(outputs[-1], values.tensors_in(values.compute(op, (scores, *args[1:]), kwargs))[-1])
        assumptions.assume("choices among values that need a GPU, such as of a token's experts, were random")
    elif draws and values.is_small(outputs[0]):
        probabilities = values.tensors_in(args[name.endswith("_") :]) if "bernoulli" in name else []
        with contextlib.suppress(RuntimeError):  # the CPU has no such kernel
            if all(map(values.is_known, probabilities)):
                values.keep(outputs[0], values.compute(op, args, kwargs))


@functools.cache
def _offer() -> None:
    guarded(leave_note)("has_choices")
