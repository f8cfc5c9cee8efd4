"""Which lines of the user's program torch knows to stand behind a graph. kernlint joins them to its code.

A compiled graph keeps two records of that, both of which survive in torch's caches: its FX graph as text,
with a source line above each node, and a stack trace for some lines of its wrapper. A graph compiled under
the probe also keeps each node's whole stack. None is part of the cache key, so after a hit they may describe
an earlier version of the file, or another program. Each is therefore looked up among the stacks that Dynamo
has just traced.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from operator import getitem
from typing import Any

from .stacks import FxNode, Line, Stack, TracedGraph, most_telling, owner, parse_stack

_SUMMARY = re.compile(r"\s*#.*\bFile: (.+?):(\d+) in .*?, code: (.*)")
_FX_NODE = re.compile(r"\s+(\w+)(?:: .*?)? = ([\w.]+)[(\[]")


def keep_nodes(graph: Any, graph_module: Any, lowering: Any) -> None:
    """Plain values on the compiled graph, so that a later cache hit has them too."""
    graph.traced_nodes = [tuple(node) for node in nodes_of(graph_module, lowered=True)]
    makers = {node.name: node for node in graph_module.graph.find_nodes(op="placeholder")}
    makers.update({buffer.name: getattr(buffer, "origin_node", None) for buffer in lowering.buffers})
    graph.traced_buffers = [
        tuple(_node("", name, node)) for name, node in makers.items() if node and _is_traced(node)
    ]


def nodes_of(graph_module: Any, lowered: bool = False) -> Iterator[FxNode]:
    """Inductor's comments call a `lowered` node after the one that it was made from."""
    for scope, part in graph_module.named_modules():
        for node in getattr(getattr(part, "graph", None), "nodes", ()):
            if node.op != "placeholder" and _is_traced(node):
                source = (lowered and node.meta.get("from_node")) or [node]
                yield _node(scope, source[0].name, node)


def _is_traced(node: Any) -> bool:
    """A backward graph's input is known as the operation of the forward graph that made it."""
    return bool(node.stack_trace and (node.op.startswith("call_") or node.meta.get("original_aten")))


def _node(scope: str, name: str, node: Any) -> FxNode:
    whole = node.meta.get("original_aten") or node.target
    operators = (whole,) if node.op == "placeholder" or node.target is getitem else (node.target, whole)
    names = dict.fromkeys(getattr(op, "__name__", str(op)).partition(".")[0] for op in operators)
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    way = next((way for way, _ in reversed(modules.values())), None)
    return FxNode(scope, name, tuple(names), node.stack_trace, way and str(way))


def origins(graph: Any, traced: TracedGraph) -> dict[str, Any]:
    """The lines of each node and buffer, and those that Inductor noted for lines of the wrapper."""
    table: dict[Line, int] = {}

    @functools.cache
    def lines(trace: str) -> list[int]:
        stacks: list[Stack] = traced.current(parse_stack(trace))
        telling = [line for stack in stacks for part in (stack, stack[-1:]) if (line := most_telling(part))]
        if stacks and not telling and traced.caller:  # it is all torch's code, as in `nn.LayerNorm`
            telling = [traced.caller]
        return [table.setdefault(line, len(table)) for line in dict.fromkeys(telling)]

    kept = [FxNode(*node) for node in getattr(graph, "traced_nodes", ())] or _printed_nodes(graph)
    nodes = [node for node in kept if lines(node.trace)]
    described = {node.name for node in nodes}
    nodes += (node for node in traced.nodes if node.name not in described)
    # Inductor counts the wrapper's lines before it puts this block in front.
    tuning, end, _ = graph.source_code.partition('\n"""\n')
    offset = tuning.count("\n") + 2 if end and tuning.startswith('r"""\nCompile-time auto-tuning') else 0
    buffers = [FxNode(*node) for node in getattr(graph, "traced_buffers", ())]

    def stored(node: FxNode) -> tuple[Any, ...]:
        return node.scope, node.name, node.ops, lines(node.trace), traced.modules.get(node.module or "")

    return {
        "nodes": list(map(stored, nodes)),
        "buffers": list(map(stored, buffers)),
        "noted": [(number + offset, lines(trace)) for number, trace in graph.cache_linemap or () if trace],
        "lines": [(*line, owner(line.path) == "user") for line in table],
    }


def _printed_nodes(graph: Any) -> list[FxNode]:
    """Only a backward graph's comments name its own nodes. A forward graph's name Dynamo's."""
    nodes, trace = [], None
    printed = graph.inductor_post_grad_graph_str if graph.fx_kwargs.get("is_backward") else ""
    for text in (printed or "").split("\n")[1:]:
        if text.lstrip().startswith("class "):
            break
        if summary := _SUMMARY.match(text):
            trace = 'File "{}", line {}, in f\n{}'.format(*summary.groups())
        elif "No stacktrace found" in text:
            trace = None
        elif trace and (node := _FX_NODE.match(text)):
            nodes.append(FxNode("", node[1], tuple(node[2].split(".")[3:4]), trace))
    return nodes
