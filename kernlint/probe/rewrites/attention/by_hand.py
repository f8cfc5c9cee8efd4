"""Reads attention that is written as two products with a softmax between them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .. import nodes
from ..constants import constant
from ..nodes import arguments, example, is_tensor, op, surely
from ..replacement import LeftAlone
from .site import MASKED, AttentionOperand, AttentionSite, ScoreTerm, number

_PRODUCTS = ("matmul", "bmm", "baddbmm", "einsum")
_ELEMENTWISE = ("add", "sub", "mul", "div", "masked_fill", "where", "tanh")
_NEAR_MISSES = ("clamp", "clip", "maximum", "max", "nan_to_num")
_LONGEST_CHAIN = 16


class _Sink(NamedTuple):
    """A column that `cat` joins to the scores."""

    column: Node
    place: int  # 0 or -1
    scores: Node


def read_by_hand(softmax: Node) -> AttentionSite | None:
    scores, dim = nodes.source(softmax), arguments(softmax, "input dim").dim
    rank = example(scores).ndim
    if rank < 3 or not isinstance(dim, int) or dim % rank != rank - 1:
        return None
    before, after = _from_a_product(scores, _LONGEST_CHAIN), _to_a_product(softmax, _LONGEST_CHAIN)
    if not (before and after):
        return None
    first, last = before[0], after[-1]
    added = [sink.place for sink in map(_sink, before) if sink]
    if len(added) > 1 or added != [column for column in map(_dropped_column, after) if column is not None]:
        return None
    if not (factors := _queries_and_keys(first)) or not (mixing := _values(last, after[-2])):
        return None
    if example(first).dtype != example(last).dtype:
        raise LeftAlone("its two products are of different types")
    if any(example(node).dtype == torch.float64 for node in (*before, *after)):
        raise LeftAlone("it computes in float64")
    if not surely(example(last).numel() == example(softmax)[..., 0].numel() * mixing[0].value.shape[-1]):
        raise LeftAlone("one set of weights is applied to several sets of values")
    site = AttentionSite(last, *factors, mixing[0], _batch(first), 1.0, order=mixing[1])
    site.by_hand = [*before, *after[:-1]]
    if op(first) == "baddbmm":
        given = arguments(first, "input batch1 batch2", alpha=1, beta=1)
        site.scale = number(given.alpha)
        if number(given.beta):
            site.biases.append(ScoreTerm(given.input, site.batch, number(given.beta), example(first).dtype))
    for earlier, node in zip(before, before[1:], strict=False):
        _take_step(site, earlier, node)
    for node in after[1:-1]:
        _take_dropout(site, node)
    return site


def _batch(node: Node) -> tuple[Any, ...]:
    return tuple(example(node).shape[:-2])


def _keeps_matrices(node: Node) -> bool:
    """A cast, a copy, or another grouping of the batch dimensions."""
    if not (nodes.is_copy(node) or nodes.is_reshape(node)):
        return False
    return example(node).ndim > 2 and nodes.surely_equal(
        example(node).shape[-2:], example(nodes.source(node)).shape[-2:]
    )


def _from_a_product(node: Node, steps: int) -> list[Node] | None:
    """The nodes from a product to this one."""
    if op(node) in _PRODUCTS:
        return [node]
    if not steps or not is_tensor(node):
        return None
    if _keeps_matrices(node):
        inputs = [nodes.source(node)]
    elif sink := _sink(node):
        inputs = [sink.scores]
    elif op(node) in (*_ELEMENTWISE, *_NEAR_MISSES):
        same_shape = (each for each in node.all_input_nodes if is_tensor(each))
        inputs = [each for each in same_shape if nodes.surely_equal(example(each).shape, example(node).shape)]
    else:
        return None
    chain = next(filter(None, (_from_a_product(each, steps - 1) for each in inputs)), None)
    return chain and [*chain, node]


def _to_a_product(node: Node, steps: int) -> list[Node] | None:
    """The nodes from this one to a product."""
    for user in nodes.readers(node) if steps else ():
        if op(user) in _PRODUCTS:
            return [node, user]
        leads_on = op(user) == "dropout" or _keeps_matrices(user) or _dropped_column(user) is not None
        if leads_on and (chain := _to_a_product(user, steps - 1)):
            return [node, *chain]
    return None


def _sink(node: Node) -> _Sink | None:
    if op(node) != "cat":
        return None
    given = arguments(node, "tensors dim")
    if len(given.tensors) != 2 or given.dim not in (-1, example(node).ndim - 1):
        return None
    for place in (-1, 0):
        if surely(example(given.tensors[place]).shape[-1] == 1):
            return _Sink(given.tensors[place], place, given.tensors[~place])
    return None


def _dropped_column(node: Node) -> int | None:
    """Which column a slice leaves out, if only the first (0) or the last (-1)."""
    if op(node) not in ("getitem", "narrow") or not nodes.is_view(node):
        return None
    new, old = example(node), example(nodes.source(node))
    wanted = (*old.shape[:-1], old.shape[-1] - 1, *old.stride())
    if not nodes.surely_equal((*new.shape, *new.stride()), wanted):
        return None
    skipped = new.storage_offset() - old.storage_offset()
    return -1 if surely(skipped == 0) else 0 if surely(skipped == old.stride(-1)) else None


def _equation(product: Node) -> tuple[str, str, str, list[Node]] | None:
    """The subscripts of the two factors and of the result, and the factors."""
    if op(product) != "einsum":
        names = "input left right" if op(product) == "baddbmm" else "left right"
        given = {**vars(arguments(product, names)), **product.kwargs}
        keywords = ("batch1", "batch2") if op(product) == "baddbmm" else ("input", "mat2")
        left = given["left"] or given.get(keywords[0])
        right = given["right"] or given.get(keywords[1]) or given.get("other")
        ranks = [example(each).ndim for each in (left, right, product)]
        if min(ranks) < 3 or "out" in given:
            return None
        first, second, result = ("ABCDEFGH"[10 - rank :] for rank in ranks)
        return f"{first}ij", f"{second}jk", f"{result}ik", [left, right]
    equation, *factors = product.args
    factors = list(factors[0]) if factors and isinstance(factors[0], (list, tuple)) else factors
    if not isinstance(equation, str) or "->" not in equation or len(factors) != 2:
        return None
    parts = equation.replace(" ", "").replace("->", ",").split(",")
    ranks = [example(each).ndim for each in (*factors, product)]
    # Digits cannot be subscripts, so they can stand for what an ellipsis covers.
    first, second, result = (
        part.replace("...", "01234567"[5 + len(part) - rank :])
        for part, rank in zip(parts, ranks, strict=True)
    )
    return first, second, result, factors


def _operand(node: Node, subscripts: str, batch: str, last_two: str) -> AttentionOperand | None:
    """As a matmul broadcasts it, it may lack the first batch dimensions."""
    wanted = batch[len(batch) + 2 - len(subscripts) :] + last_two
    if len(set(subscripts)) != len(subscripts) or sorted(wanted) != sorted(subscripts):
        return None
    return AttentionOperand(node, tuple(map(subscripts.index, wanted)))


def _queries_and_keys(product: Node) -> tuple[AttentionOperand, AttentionOperand] | None:
    if not (equation := _equation(product)):
        return None
    *subscripts, result, factors = equation
    summed = "".join(set("".join(subscripts)) - set(result))
    pairs = sorted(zip(factors, subscripts, strict=True), key=lambda pair: result[-2] not in pair[1])
    if len(summed) != 1:
        return None
    q, k = (_operand(*pair, result[:-2], own + summed) for pair, own in zip(pairs, result[-2:], strict=True))
    return (q, k) if q and k and surely(q.value.shape[-1] == k.value.shape[-1]) else None


def _values(product: Node, weights: Node) -> tuple[AttentionOperand, tuple[int, ...] | None] | None:
    """The values, and the permutation that gives the product's result."""
    equation = _equation(product)
    if not equation or op(product) == "baddbmm" or equation[3].count(weights) != 1:
        return None
    *subscripts, result, factors = equation
    at = factors.index(weights)
    own, other = subscripts[at], subscripts[1 - at]
    feature = "".join(set(other) - set(own))
    plain = own[:-1] + feature
    values = _operand(factors[1 - at], other, own[:-2], own[-1] + feature)
    if len(feature) != 1 or not values or sorted(plain) != sorted(result):
        return None
    is_broadcast = not surely(values.value.shape[-2] == example(weights).shape[-1])
    return None if is_broadcast else (values, None if plain == result else tuple(map(plain.index, result)))


def _take_step(site: AttentionSite, scores: Node, node: Node) -> None:
    name = op(node)
    if _keeps_matrices(node):
        return
    is_shifted = any(op(each) in ("amax", "max") for each in site.by_hand)
    if sink := _sink(node):
        if is_shifted:
            raise LeftAlone("the scores are shifted before a sink joins them")
        site.sinks.append(ScoreTerm(sink.column, _batch(node)))
        return
    if site.sinks and not (name == "sub" and _top_of(scores, arguments(node, "input other").other)):
        raise LeftAlone("the scores are changed after a sink has joined them")
    if name == "tanh" and not (site.masks or site.biases or site.cap is not None or is_shifted):
        site.cap = 1.0
        return
    if name in ("tanh", *_NEAR_MISSES):
        raise LeftAlone(f"the scores pass through {name}")
    if name in ("masked_fill", "where"):
        _take_mask(site, scores, node)
        return
    given = arguments(node, "input other", alpha=1, rounding_mode=None)
    is_first = given.input is scores
    other = given.other if is_first else given.input
    if (
        other is scores
        or given.rounding_mode
        or not (is_first or (name in ("add", "mul") and given.alpha == 1))
    ):
        raise LeftAlone(f"the scores pass through {name} in a way that is no scale and no bias")
    if name in ("mul", "div"):
        _take_scale(site, other, 1 if name == "mul" else -1, node)
    elif name == "sub" and (top := _top_of(scores, other)):
        site.by_hand += top  # softmax does the same
    elif site.fill is not None:
        raise LeftAlone("a bias is added after masked scores were given a finite value")
    elif is_tensor(other):
        factor = number(given.alpha) * (1 if name == "add" else -1)
        site.biases.append(ScoreTerm(other, _batch(node), factor, example(node).dtype))
    elif number(other):  # softmax would not feel it, but a later tanh would
        raise LeftAlone("a number is added to the scores")


def _take_scale(site: AttentionSite, scale: Any, power: int, node: Node) -> None:
    if (known := _scalar(scale, node)) is None:
        if not _may_scale_queries(site, example(scale), node):
            raise LeftAlone("the scores are multiplied by a tensor")
        site.row_factors.append(ScoreTerm(scale, _batch(node), power))
        return
    factor = known**power
    if site.cap is None:
        site.scale *= factor
    else:
        site.cap *= factor
    site.biases = [replace(bias, factor=bias.factor * factor) for bias in site.biases]
    if site.fill is not None:
        site.fill *= factor
        if not torch.finfo(example(node).dtype).min <= site.fill <= MASKED:
            raise LeftAlone("a finite value for masked scores is scaled")


def _may_scale_queries(site: AttentionSite, scale: Any, at: Node) -> bool:
    comes_first = not (site.masks or site.biases) and site.cap is None
    return comes_first and scale.device == example(at).device and surely((1, *scale.shape)[-1] == 1)


def _take_mask(site: AttentionSite, scores: Node, node: Node) -> None:
    if op(node) == "masked_fill":
        given = arguments(node, "input mask value")
        mask, value, hides = given.mask, given.value, True
    else:
        given = arguments(
            node, "input condition other" if node.op == "call_method" else "condition input other"
        )
        hides = given.input is not scores
        mask, value = given.condition, given.input if hides else given.other
    if (fill := _scalar(value, node)) is None:
        raise LeftAlone("masked scores are replaced by a tensor")
    if fill > max(MASKED, torch.finfo(example(scores).dtype).min):
        raise LeftAlone(f"a masked score becomes {fill:g}, which need not hide it")
    finite = None if fill == -math.inf else fill
    if site.masks and finite != site.fill:
        raise LeftAlone("two masks give masked scores different values")
    site.fill = finite
    site.masks.append(ScoreTerm(mask, _batch(node), hides=hides))


def _take_dropout(site: AttentionSite, node: Node) -> None:
    if op(node) == "dropout":
        given = arguments(node, "input p training", p=0.5, training=True)
        if example(getattr(given, "train", given.training)):
            site.dropout = 1 - (1 - site.dropout) * (1 - number(given.p))


def _scalar(value: Any, at: Node) -> float | None:
    if not is_tensor(value):
        return number(value)
    known = constant(value, at) if surely(example(value).numel() == 1) else None
    return None if known is None else known.item()


def _top_of(scores: Node, node: Any) -> list[Node]:
    """The nodes that make `node` the largest of each row of the scores, if they do."""
    chain = []
    while op(node) == "detach" or (
        op(node) == "getitem" and node.args[1] == 0 and not is_tensor(node.args[0])
    ):
        chain.append(node)
        node = node.args[0]
    if op(node) not in ("amax", "max"):
        return []
    given = arguments(node, "input dim keepdim")
    is_of_rows = given.input is scores and given.keepdim and given.dim in (-1, example(scores).ndim - 1)
    unread = [user for user in node.users if not user.users and user.op != "output"]  # the indices of `max`
    return [node, *chain, *unread] if is_of_rows else []
