"""Finds a loss, in each of its spellings, and says what replaces it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import arguments, example, op, source
from ..replacement import GraphCall, LeftAlone, Replacement
from . import gain, returned, totals
from .formula import Formula
from .layer import LogitsPath, OutputLayer, output_layer, written_shape
from .traced import output_layer_loss

_OPTIONS = "input target weight size_average ignore_index reduce reduction label_smoothing"
_CHUNKED = "the output layer and its loss run a chunk of rows at a time"
_KEPT = "the output layer writes its loss's gradient in place of its logits"


@dataclass
class _Loss:
    node: Node
    layer: OutputLayer
    targets: Node
    absorbs: list[Node] = field(default_factory=list)  # besides those on the layer's path
    sign: int = 1  # -1 for a log-probability
    reduction: str = "none"
    ignore_index: int | None = None
    smoothing: float = 0.0
    class_weights: Node | None = None
    wraps: bool = False  # a negative target counts from the end


def cross_entropy(node: Node) -> Replacement | None:
    """Or `nll_loss` of a `log_softmax`."""
    given = arguments(node, _OPTIONS, ignore_index=-100, reduction="mean", label_smoothing=0.0)
    if example(given.input).ndim < 2:
        return None
    path = LogitsPath(given.input, 1)
    if (op(node) == "nll_loss" and not _pass_log_softmax(path)) or not (layer := output_layer(path)):
        return None
    if example(given.target).is_floating_point():
        raise LeftAlone("the targets are probabilities, which are as large as the logits")
    if given.size_average is not None or given.reduce is not None:
        raise LeftAlone("it uses size_average or reduce, which are deprecated")
    if not isinstance(given.ignore_index, int) or not isinstance(given.label_smoothing, (int, float)):
        raise LeftAlone("ignore_index or label_smoothing changes from call to call")
    if given.weight and given.label_smoothing:
        raise LeftAlone("it has both class weights and label smoothing")
    options = given.reduction, given.ignore_index, float(given.label_smoothing), given.weight
    return _replacement(_Loss(node, layer, given.target, [], 1, *options))


def chosen_log_softmax(node: Node) -> Replacement | None:
    if not (chosen := _chosen(node)):
        return None
    path, targets = chosen
    if not _pass_log_softmax(path) or not (layer := output_layer(path)):
        return None
    return _replacement(_Loss(node, layer, targets, sign=-1, wraps=op(node) == "getitem"))


def chosen_less_logsumexp(node: Node) -> Replacement | None:
    """In either order."""
    if len(node.args) != 2 or node.kwargs or not all(map(nodes.is_tensor, node.args)):
        return None
    if not all(nodes.surely_equal(example(each).shape, example(node).shape) for each in node.args):
        return None
    absorbs: list[Node] = []
    first, second = (_before_reshapes(each, absorbs) for each in node.args)
    sign, picked, summed = (1, second, first) if op(first) == "logsumexp" else (-1, first, second)
    if op(summed) != "logsumexp" or not (chosen := _chosen(picked)):
        return None
    (path, targets), given = chosen, arguments(summed, "input dim")
    dims = given.dim if isinstance(given.dim, (list, tuple)) else [given.dim]
    if len(dims) != 1:
        return None
    layer, other = output_layer(path), output_layer(LogitsPath(given.input, dims[0]))
    if not (layer and other) or _meaning(layer) != _meaning(other):
        return None
    absorbs += [picked, summed, *other.path.passed]
    return _replacement(_Loss(node, layer, targets, absorbs, sign, wraps=op(picked) == "getitem"))


def _meaning(layer: OutputLayer) -> tuple[Any, ...]:
    return (
        layer.path.node,
        layer.bias,
        layer.scale,
        layer.cap,
        layer.factors,
        layer.path.rows,
        layer.path.classes,
    )


def _before_reshapes(node: Node, passed: list[Node]) -> Node:
    while nodes.is_copy(node) or nodes.is_reshape(node) or totals.drops_unit_dims(node):
        passed.append(node)
        node = source(node)
    return node


def _chosen(node: Node) -> tuple[LogitsPath, Node] | None:
    """If it takes one class from every row."""
    if op(node) == "getitem":
        return _indexed(*node.args)
    if op(node) != "gather":
        return None
    given = arguments(node, "input dim index")
    if not example(given.input).ndim or not isinstance(given.dim, int):
        return None
    path, shape = LogitsPath(given.input, given.dim), list(example(given.input).shape)
    shape[path.axis] = 1
    return (path, given.index) if nodes.surely_equal(shape, example(given.index).shape) else None


def _indexed(values: Node, index: Any) -> tuple[LogitsPath, Node] | None:
    """As in `values[arange(rows), targets]`."""
    if not (isinstance(index, tuple) and len(index) == 2 and all(map(nodes.is_tensor, (values, *index)))):
        return None
    rows, targets = index
    if (
        op(rows) != "arange"
        or len(rows.args) != 1
        or {"end", "step"} & set(rows.kwargs)
        or example(rows)._version
    ):
        return None
    is_each_row = all(
        each.dtype in (torch.int32, torch.int64)
        and nodes.surely_equal(each.shape, example(values).shape[:-1])
        for each in example(index)
    )
    return (LogitsPath(values, 1), targets) if is_each_row else None


def _pass_log_softmax(path: LogitsPath) -> bool:
    path.pass_views(slices_classes=False)
    if op(path.node) != "log_softmax":
        return False
    dim = arguments(path.node, "input dim").dim
    if not isinstance(dim, int) or dim % example(path.node).ndim != path.axis:
        return False
    path.step(source(path.node))
    return True


def _replacement(loss: _Loss) -> Replacement:
    layer, path = loss.layer, loss.layer.path
    absorbs = [*loss.absorbs, *path.passed, path.node]
    if any(example(node).dtype == torch.float64 for node in (loss.node, *absorbs)):
        raise LeftAlone("it computes in float64")
    if any("out" in node.kwargs for node in (loss.node, *absorbs)):
        raise LeftAlone("one of its results is written to a given tensor")
    if (shape := written_shape(example(loss.node).shape, loss.node)) is None:
        raise LeftAlone("the shape of its result is not known before it runs")
    total, tail = totals.following(loss.node)
    *inner, node = loss.node, *tail
    handover = returned.hand_over(layer, node)
    formula = Formula(float(layer.scale), float(layer.cap), loss.smoothing, loss.ignore_index)
    gain_us, keeps = gain.predict(
        layer,
        formula,
        loss.node,
        nodes.elements(example(loss.targets)),
        is_total=total is not None,
        gathers=loss.ignore_index is None,
        is_returned=bool(handover),
    )
    call = GraphCall(
        output_layer_loss,
        (layer.hidden, layer.weight, layer.bias, loss.targets, loss.class_weights),
        {
            "dtypes": (layer.dtype, layer.bias_dtype),
            "transposed": layer.transposed,
            "classes": path.classes,
            "rows": path.rows,
            "formula": tuple(formula),
            "factors": layer.factors,
            "wraps": loss.wraps,
            "reduction": loss.reduction,
            "total": None if total is None else [("mul", loss.sign), *total],
            "keeps": keeps,
            "shape": shape,
            "dtype": example(node).dtype,
        },
    )
    if total is None and loss.sign < 0:
        call = GraphCall(totals.negated, (call,))
    summary = _KEPT if keeps else _CHUNKED
    if not handover:
        return Replacement(node, call, summary, gain_us, absorbs + inner)
    summary += ", and the returned logits are computed only if they are read"
    return Replacement(node, call, summary, gain_us, absorbs + inner, handover.finish, handover.readers)
