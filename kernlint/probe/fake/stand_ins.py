"""Plausible values for what a program reads from a tensor whose values are unknown.

Such a tensor has one typical value for all its elements, and comparisons are made with that. So a loss is
finite, a NaN check finds none, and a sampled token is in range and does not end the text.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import Counter
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import events
from ..capture import assumptions, diagnosis
from ..capture.stacks import Line, calling_line, owner
from . import values

_FLOAT, _PROBABILITY, _INTEGER = 1.5, 0.5, 3
# A count that is read gets a number that no size of the program has, so that its use as one shows.
_PRIMES = (251, 241, 239, 233, 229, 227, 223, 211)
_NEARBY_LINES = 5
_SIZES = {
    *("size", "end", "length", "k", "n", "steps", "repeats", "output_size"),
    *("split_size", "split_sizes", "input_split_sizes", "output_split_sizes"),
}
_GIVE_INDICES = ("argmax", "argmin", "argsort", "multinomial", "sort", "topk", "max", "min")
_PASS_ON = (
    *("_to_copy", "clone", "copy", "cat", "stack", "index", "index_select", "gather", "repeat"),
    *("any", "all", "max", "min", "amax", "amin", "mean", "all_reduce", "wait_tensor"),
)
_COUNT = ("sum", "count_nonzero")

_typical: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by storage, where not the usual
_reads: Counter[Line | None] = Counter()
_counts: dict[Line | None, tuple[int, Line | None]] = {}  # the latest that a line read, and the user's line
_sizes_seen: set[int] = set()


class DecidesShape(Exception):
    """The program sizes a tensor with a stand-in, which it read on the line `read_at`."""

    def __init__(self, read_at: Line | None) -> None:
        super().__init__("a value that only a GPU could compute decides a shape")
        self.read_at = read_at


def read(tensor: Any) -> Any:
    """The stand-in for each element. The line that reads it is listed as assumed."""
    line, value = calling_line(), typical(tensor)
    if not _reads[line] and not events.in_graph():
        assumptions.assume(f"{assumptions.here()} reads a value that needs a GPU, and got a stand-in")
    _reads[line] += 1
    diagnosis.note_stand_in(line)
    if tensor.is_floating_point() or tensor.is_complex():
        # It falls as a loss does, so that it never looks converged, nor constant to the compiler.
        return _FLOAT * (2 + 1 / _reads[line]) / 3 if value is None else float(value)
    if tensor.dtype == torch.bool:
        return bool(value)
    if value is None and tensor.element_size() == 1:
        return _INTEGER
    if not value:
        if value is None:
            value = next((n for n in _PRIMES if _sizes_seen.isdisjoint((n - 1, n, n + 1))), _PRIMES[0])
        _counts[line] = value, _counts[line][1] if line in _counts else assumptions.users_line()
    return int(value)


def filled(tensor: Any) -> Any:
    """A real CPU tensor with the values of `tensor`, or else with stand-ins."""
    if values.is_known(tensor):
        return values.of(tensor)
    return torch.full(tensor.shape, read(tensor), dtype=tensor.dtype, device="cpu")


def refuse_as_size(op: Any, args: Any, kwargs: Any) -> None:
    """Kernels made for a made-up size would not be the program's."""
    named = zip((argument.name for argument in op._schema.arguments), args, strict=False)
    given = tree_leaves([value for name, value in (*named, *kwargs.items()) if name in _SIZES])
    for size in {size for size in given if type(size) is int and size >= 0} - _sizes_seen:
        line = calling_line() if _counts else None
        for reader, (count, users) in _counts.items():
            if line and reader and _comes_from(size, line, count, reader):
                raise DecidesShape(users)
        if size:
            _sizes_seen.add(size)


def _comes_from(size: int, line: Line, count: int, reader: Line) -> bool:
    if not count or not size:  # empty tensors are common, so only one that is made at once tells
        return count == size and line.path == reader.path and 0 <= line.line - reader.line <= _NEARBY_LINES
    return size % count == 0 and (line.path == reader.path or owner(line.path) == "user")


def typical(tensor: Any) -> Any:
    return _typical.get(tensor.untyped_storage()) if values.has_storage(tensor) else None


def set_typical(tensor: Any, value: Any) -> None:
    if value is not None and values.has_storage(tensor):
        _typical[tensor.untyped_storage()] = value
    elif typical(tensor) is not None:
        del _typical[tensor.untyped_storage()]


def follow(op: Any, args: Any, kwargs: Any, result: Any) -> None:
    """After a fake operator whose values are unknown, give what it wrote a typical value."""
    name = op.overloadpacket.__name__.removesuffix("_")
    inputs = values.tensors_in(args[1:] if name == "copy" else args)
    unknown = [tensor for tensor in inputs if not values.is_known(tensor)]
    for output in values.tensors_in(result) if unknown else ():
        value = typical(unknown[0])
        if name in _GIVE_INDICES and output.dtype == torch.int64 and unknown[0].is_floating_point():
            dim = args[1] if name != "multinomial" and name != "topk" and len(args) > 1 else -1
            value = unknown[0].shape[dim if type(dim) is int else -1] // 2 if unknown[0].dim() else 0
        elif name in ("_softmax", "sigmoid"):
            value = _PROBABILITY
        elif name == "_is_all_true":  # how torch checks arguments
            value = True
        elif name in _COUNT:
            value = 0 if value == 0 else None
        elif name not in _PASS_ON:
            follows = output.dtype == torch.bool or all(typical(tensor) is not None for tensor in unknown)
            value = _on_typical(op, args, kwargs) if follows and torch.Tag.pointwise in op.tags else None
        set_typical(output, value)


def _on_typical(op: Any, args: Any, kwargs: Any) -> Any:
    def element(tensor: Any) -> Any:
        if values.is_known(tensor) and tensor.numel():
            return values.of(tensor)[(-1,) * tensor.dim()].detach().clone()
        usual = _FLOAT if tensor.is_floating_point() else False if tensor.dtype == torch.bool else _INTEGER
        value = typical(tensor)
        return torch.scalar_tensor(usual if value is None else value, dtype=tensor.dtype, device="cpu")

    with contextlib.suppress(RuntimeError, TypeError, AttributeError):
        real_args, real_kwargs = tree_map_only(torch.Tensor, element, (args, dict(kwargs)))
        value = op(*real_args, **real_kwargs).item()
        return value if math.isfinite(value) else None
    return None
