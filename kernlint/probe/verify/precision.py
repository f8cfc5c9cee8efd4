"""Running a traced graph in higher precision or as eager code, as a reference for other results."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from .dropout import drops, is_in_attention, name_of, parts_of

_HALVES = (torch.float16, torch.bfloat16)
_DRAWS = re.compile(r"rand|bernoulli|normal_?$|uniform|multinomial|gumbel")


class CannotWiden(Exception):
    pass


def compile_widened(as_usual: Callable[[], Any], graph: Any, inputs: list[Any]) -> Callable[..., Any]:
    """Half precision becomes float32; a graph with none goes to float64. Its results keep their types."""
    parts = parts_of(graph)
    nodes = [node for part in parts for node in part.graph.nodes]
    if any(is_in_attention(node) and drops(node) for node in nodes):
        raise CannotWiden("attention with dropout draws other random numbers in another precision")
    has_halves = any(_dtype(node) in _HALVES for node in nodes)
    narrow, wide = (_HALVES, torch.float32) if has_halves else ((torch.float32,), torch.float64)
    for node in nodes:
        _stay_wide(node, narrow, wide)
    _cast_at_the_ends(graph.graph, narrow, wide)
    for part in parts:
        part.recompile()
    with torch._C._DisableAutocast():
        compiled = compile_plainly(as_usual, graph, inputs)

    def call(*args: Any) -> Any:
        with torch._C._DisableAutocast():
            return compiled(*args)

    return call


def compile_plainly(as_usual: Callable[[], Any], graph: Any, inputs: list[Any]) -> Any:
    """Eager operators start far sooner, but only Inductor draws the random numbers that a variant draws."""
    from torch._dynamo.backends.debugging import aot_eager

    nodes = (node for part in parts_of(graph) for node in part.graph.nodes)
    draws = any(drops(node) or _DRAWS.search(name_of(node)) for node in nodes)
    return as_usual() if draws else aot_eager(graph, inputs)


def _cast_at_the_ends(graph: Any, narrow: tuple[Any, ...], wide: Any) -> None:
    def restored(node: Any) -> Any:
        return graph.call_method("to", (node, _dtype(node))) if _dtype(node) in narrow else node

    output = graph.output_node()
    with graph.inserting_before(output):
        output.args = torch.fx.map_arg(output.args, restored)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node in graph.find_nodes(op="placeholder"):
        if _dtype(node) in narrow:
            with graph.inserting_before(first):
                widened = graph.call_method("to", (node, wide))
            node.replace_all_uses_with(widened, lambda user, cast=widened: user is not cast)


def _stay_wide(node: Any, narrow: tuple[Any, ...], wide: Any) -> None:
    def widened(value: Any) -> Any:
        return wide if isinstance(value, torch.dtype) and value in narrow else value

    if name_of(node) == "_enter_autocast":
        node.args, node.kwargs = (node.args[0], None, False), {}
    elif node.op == "call_method" and node.target in ("half", "bfloat16", "float"):
        node.target, node.args = "to", (node.args[0], wide)
    else:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), widened)


def _dtype(node: Any) -> Any:
    return getattr(node.meta.get("example_value"), "dtype", None)
