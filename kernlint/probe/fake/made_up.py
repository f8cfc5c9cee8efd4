"""Made-up values, for a program that sizes its tensors by values that only a GPU could compute.

Following them costs time, so they are made only in a second run, after a first has stopped at such a size.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from typing import Any

import torch

from .. import events
from ..capture import assumptions, diagnosis, failures
from ..capture.stacks import running_stack
from ..hooks import guarded, leave_note
from . import values

_CHOOSE = ("topk", "argmax", "argmin", "max", "min", "sort", "argsort", "multinomial")
_DRAW = ("rand", "rand_like", "bernoulli", "bernoulli_", "uniform_")
_FIND_NO_NUMBER = ("isnan", "isinf", "isposinf", "isneginf")
_SELECTS = re.compile(r"nonzero|masked_select|_?unique.*")
_MOST_SCORES = 1 << 24

_generator: Any = None  # of its own, so that the program's random numbers stay the same


def install() -> None:
    global _generator
    _generator = torch.Generator().manual_seed(0)
    values.follow_floats_in_graphs()


def _is_on() -> bool:
    """If not, kernlint learns that a second run could help."""
    if _generator is None:
        _offer()
    return _generator is not None


@functools.cache
def _offer() -> None:
    guarded(leave_note)("can_make_up")


def follow(op: Any, args: Any, kwargs: Any, result: Any) -> None:
    """After a fake operator whose values are unknown, give it some if it chooses, draws or looks for NaN."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten":
        return
    if name in _CHOOSE:
        indices = values.tensors_in(result)[-1]
        if indices.dtype == torch.int64 and args[0].is_floating_point() and _is_on():
            _choose(op, args, kwargs, indices)
    elif name in _DRAW:
        if not result.requires_grad and values.is_small(result) and _is_on():
            _draw(op, args, kwargs, result)
    elif (answer := _if_finite(name, args)) is not None and values.is_small(result) and _is_on():
        values.keep(result, torch.tensor(answer, device="cpu"))
        assumptions.assume("values that need a GPU were taken to be finite")


def _choose(op: Any, args: Any, kwargs: Any, indices: Any) -> None:
    if args[0].numel() <= _MOST_SCORES:
        scores = torch.rand(args[0].shape, generator=_generator, device="cpu")
        values.keep(indices, values.tensors_in(values.compute(op, (scores, *args[1:]), kwargs))[-1])
        assumptions.assume("choices among values that need a GPU, such as of a token's experts, were random")


def _draw(op: Any, args: Any, kwargs: Any, result: Any) -> None:
    shapes_only = op is not torch.ops.aten.bernoulli.default  # its first argument holds the probabilities
    if all(map(values.is_known, values.tensors_in(args[shapes_only:]))):
        with contextlib.suppress(RuntimeError):  # the CPU has no such kernel
            values.keep(result, values.compute(op, args, kwargs))


def _if_finite(name: str, args: Any) -> bool | None:
    """The answer of a test for NaN or infinity. `isfinite` comes as two comparisons."""
    if name in _FIND_NO_NUMBER:
        return False
    if name in ("eq", "ne") and args[0] is args[1]:
        return name == "eq"
    if name in ("eq", "ne") and isinstance(args[1], float) and args[1] == math.inf:
        return name == "ne"
    return None


def may_guess(how: str = "The largest was taken.") -> bool:
    """Whether to guess a size that unknown values decide. The capture is then incomplete."""
    if events.in_graph() or not _is_on():
        return False
    assumptions.assume(f"{assumptions.here()} takes a size from values that need a GPU. {how}".rstrip("."))
    stop = diagnosis.needs_values(running_stack())
    failures.note_gap(f"{stop}\n{how} For the true size, use a fixed one or capture the program on a GPU.")
    return True


def largest_result(op: Any, args: Any, kwargs: Any, mode: Any) -> Any:
    """Of an operator that selects elements, or the distinct ones. NotImplemented for any other."""
    name, first = op.overloadpacket.__name__, args[0]
    if op.namespace != "aten" or "out" in kwargs or not _SELECTS.fullmatch(name) or not may_guess():
        return NotImplemented
    if name == "nonzero":
        shapes = [(first.numel(), first.dim())]
    elif name == "masked_select":
        shapes = [(torch.broadcast_shapes(first.shape, args[1].shape).numel(),)]
    else:
        distinct = torch.arange(first.numel(), device="cpu").view(first.shape)
        shapes = [each.shape for each in op(distinct, *args[1:], **kwargs)]
    dtypes = [torch.int64 if name == "nonzero" else first.dtype, torch.int64, torch.int64]
    with mode:
        results = [first.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]
    return tuple(results) if "unique" in name else results[0]
