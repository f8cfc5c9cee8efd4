"""Finds the ops that read a tensor through an index, and picks a way to sum their gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from .. import nodes, rates
from ..choice import best
from ..layouts import is_written, swaps_last_dimensions
from ..nodes import arguments, example, hint, op
from ..replacement import GraphCall, LeftAlone, Replacement
from .gradients import ELEMENTWISE, looked_up, scaled_lookup

OPS = ("embedding", "index_select", "getitem", "gather", "take_along_dim")
_LINE = 32  # floats in a line of the L2 cache, which takes the atomics on it one request at a time
_REQUEST_US = 0.004
_SCATTERED_ATOMICS_A_US = 1e5
_COPIED_ELEMENTS = 2**19  # all copies of a table stay in the L2 cache
_ONE_HOT_BLOCK = 128


@dataclass(frozen=True)
class _Lookup:
    """`indices` stand for as many dimensions of `table`, from `dim` on."""

    kind: str
    table: Node
    indices: list[Node]
    dim: int
    options: dict[str, Any] = field(default_factory=dict)
    obstacle: str = ""

    @property
    def is_elementwise(self) -> bool:
        return self.kind in ELEMENTWISE


@dataclass(frozen=True)
class _Sizes:
    rows: int  # that the index chooses from
    picks: int
    groups: int  # that each have an index of their own
    sharers: int  # that use the same index
    run: int  # neighbours in memory that one pick moves
    itemsize: int

    @property
    def table(self) -> int:
        return self.groups * self.rows * self.sharers

    @property
    def result(self) -> int:
        return self.groups * self.picks * self.sharers


def match(node: Node) -> Replacement | None:
    result = example(node)
    if not (result.requires_grad and result.is_floating_point() and nodes.elements(result)):
        return None
    if not (lookup := _read(node)) or example(lookup.table).dtype != result.dtype:
        return None
    sizes = _sizes(lookup, result)

    def candidate(way: tuple[str, int, str, float] | None) -> Replacement | None:
        if not way:
            return None
        method, copies, summary, gain_us = way
        operands = lookup.kind, lookup.table, lookup.indices, lookup.dim, method, copies
        return Replacement(node, GraphCall(looked_up, operands, lookup.options), summary, gain_us)

    one_hot = candidate(_by_one_hot(lookup, sizes, result))
    atomic = best(candidate(_by_copies(lookup, sizes)), candidate(_by_slots(lookup, sizes)))
    if torch.are_deterministic_algorithms_enabled():
        if atomic and not best(one_hot):
            raise LeftAlone("it would add with atomics, and deterministic algorithms are on")
        atomic = None
    if (chosen := best(one_hot, atomic)) and lookup.obstacle:
        raise LeftAlone(lookup.obstacle)
    return _with_its_scale(chosen, lookup) if chosen and chosen is one_hot else chosen


def _with_its_scale(new: Replacement, lookup: _Lookup) -> Replacement:
    """The product applies a factor for free. Otherwise the scaled gradient is written out first."""
    chain = [new.node]
    if len(readers := nodes.readers(new.node)) == 1 and swaps_last_dimensions(readers[0]):
        chain, readers = [*chain, readers[0]], nodes.readers(readers[0])
    if len(readers) != 1 or op(last := readers[0]) not in ("mul", "div") or last.kwargs:
        return new
    scale = example(last.args[1])
    is_scalar = isinstance(scale, torch.Tensor) and not scale.ndim and not scale.requires_grad
    if not (is_scalar or isinstance(scale, (int, float))) or example(last).dtype != example(new.node).dtype:
        return new
    operands = lookup.kind, lookup.table, lookup.indices, lookup.dim, last.args[1]
    call = GraphCall(scaled_lookup, (*operands, op(last) == "div", len(chain) > 1))
    is_plain = last.args[0] is chain[-1] and not any(map(is_written, [lookup.table, *lookup.indices]))
    return Replacement(last, call, new.summary, new.gain_us, chain) if is_plain else new


def _read(node: Node) -> _Lookup | None:
    kind = op(node)
    if kind == "getitem":
        return _subscript(*node.args)
    if kind == "embedding":
        return _embedding(node)
    given = arguments(node, "input indices dim" if kind == "take_along_dim" else "input dim index")
    index = given.indices if kind == "take_along_dim" else given.index
    if not isinstance(given.dim, int) or not example(given.input).ndim or "out" in node.kwargs:
        return None
    table, dim = example(given.input), given.dim % example(given.input).ndim
    others = [at for at in range(table.ndim) if at != dim]
    if example(node).ndim != table.ndim or not all(
        nodes.surely(table.shape[at] == example(node).shape[at]) for at in others
    ):
        return None  # it reads a corner of the table, or broadcasts it
    obstacle = "its gradient is sparse" if node.kwargs.get("sparse_grad") else ""
    return _Lookup(kind, given.input, [index], dim, obstacle=obstacle)


def _embedding(node: Node) -> _Lookup | None:
    if node.target is torch.nn.functional.embedding:
        given = arguments(node, "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse")
        index, padding = given.input, given.padding_idx
    else:
        given = arguments(node, "weight indices padding_idx scale_grad_by_freq sparse", max_norm=None)
        index, padding = given.indices, None if given.padding_idx == -1 else given.padding_idx
    if given.sparse:
        return None
    unusual = [
        name for name in ("max_norm", "scale_grad_by_freq") if getattr(given, name) not in (None, False)
    ]
    obstacle = f"it uses {unusual[0]}" if unusual else ""
    return _Lookup("embedding", given.weight, [index], 0, {"padding": padding}, obstacle)


def _subscript(table: Any, subscript: Any) -> _Lookup | None:
    """Tensors of integers side by side, among whole slices."""
    parts = list(subscript) if isinstance(subscript, tuple) else [subscript]
    places = [at for at, part in enumerate(parts) if nodes.is_tensor(part)]
    if not (nodes.is_tensor(table) and places) or places[-1] - places[0] >= len(places):
        return None
    before, indices, after = parts[: places[0]], parts[places[0] : places[-1] + 1], parts[places[-1] + 1 :]
    if any(part is not Ellipsis and part != slice(None) for part in before + after):
        return None
    if any(each.dtype not in (torch.int64, torch.int32) or not each.ndim for each in example(indices)):
        return None
    if any(each.device != example(table).device for each in example(indices)):
        return None
    dim = example(table).ndim - len(after) - len(indices) if Ellipsis in before else len(before)
    return _Lookup("getitem", table, indices, dim)


def _sizes(lookup: _Lookup, result: Any) -> _Sizes:
    shape = [hint(size) for size in example(lookup.table).shape]
    end = lookup.dim + len(lookup.indices)
    rows, groups = math.prod(shape[lookup.dim : end]), 1
    run = math.prod(shape[end:])
    if lookup.is_elementwise:
        index = example(lookup.indices[0])
        own = [at for at in range(index.ndim) if at != lookup.dim and hint(index.stride(at))]
        groups = math.prod(hint(index.shape[at]) for at in own)
        run //= math.prod(hint(index.shape[at]) for at in own if at > lookup.dim)
    sharers = math.prod(shape) // (rows * groups)
    return _Sizes(rows, nodes.elements(result) // (groups * sharers), groups, sharers, run, result.itemsize)


def _by_copies(lookup: _Lookup, sizes: _Sizes) -> tuple[str, int, str, float] | None:
    copies = min(_COPIED_ELEMENTS // sizes.table, sizes.picks // (4 * sizes.rows), 256)
    chosen = example(lookup.table).shape[lookup.dim :][: len(lookup.indices)]
    if copies < 4 or not nodes.surely(math.prod(chosen) == sizes.rows):  # copies of a table that may grow
        return None
    # A narrow row shares its line with others, and each of its elements may be a request of its own.
    requests = sizes.picks / sizes.rows * (1 if sizes.run >= _LINE else min(_LINE, sizes.rows * sizes.run))
    gain_us = requests * _REQUEST_US * (1 - 1 / copies) - 2 * rates.KERNEL_US
    summary = f"the gradient of {sizes.rows} rows is summed in copies, so that its atomics do not queue"
    return "copies", 1 << (copies.bit_length() - 1), summary, gain_us


def _by_slots(lookup: _Lookup, sizes: _Sizes) -> tuple[str, int, str, float] | None:
    """The table's float32 gradient is filled with zeros, and read again for a cast or a sum."""
    is_read_again = sizes.itemsize < 4 and lookup.kind == "embedding" or len(nodes.readers(lookup.table)) > 1
    if not is_read_again or sizes.rows < 2 * sizes.picks or sizes.run < _LINE:
        return None
    if lookup.kind != "embedding" and lookup.table.op != "placeholder":
        return None  # Inductor may scatter straight into the other gradient of an activation
    width = 4 if lookup.kind == "embedding" else sizes.itemsize
    gain_us = rates.moving_us(2 * width * sizes.table - 12 * sizes.result) - 3 * rates.KERNEL_US
    return "slots", 0, f"of {sizes.rows} rows, only those that were read are summed in float32", gain_us


def _by_one_hot(lookup: _Lookup, sizes: _Sizes, result: Any) -> tuple[str, int, str, float] | None:
    """Along the last dimension, where each element of a warp has an address of its own."""
    is_last = lookup.dim + len(lookup.indices) == example(lookup.table).ndim
    if not is_last or sizes.sharers < 16 or result.dtype == torch.float64:
        return None
    passes = math.ceil(sizes.rows / _ONE_HOT_BLOCK)  # at worst, where the index is in no order
    flops = 2 * sizes.result * passes * _ONE_HOT_BLOCK * (3 if sizes.itemsize == 4 else 1)
    multiplying_us = 2 * rates.multiplying_us(flops, torch.bfloat16) * max(1, 64 / sizes.sharers)
    idle = max(1.0, 132 / (sizes.groups * passes * math.ceil(sizes.sharers / 64)))  # too few programs
    after_us = idle * (multiplying_us + rates.moving_us(2 * sizes.result * sizes.itemsize))
    before_us = sizes.result / _SCATTERED_ATOMICS_A_US
    summary = f"the gradient through an index that {sizes.sharers} rows share became a one-hot product"
    return "one_hot", 0, summary, before_us - after_us - rates.KERNEL_US
