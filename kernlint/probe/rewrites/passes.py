"""Runs the rewrites over a graph and its checkpointed parts, and notes what was decided at each site."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch.fx import GraphModule, Node

from ..changes.internals import warn_once
from ..changes.rewrite import REWRITES, SITES, Rewrite
from ..changes.scopes import in_scope
from . import nodes
from .editor import GraphEditor
from .replacement import CACHEABLE, WRAPPERS, LeftAlone, Matcher, Replacement

# Their bodies are traced like the rest of the graph. That of `flex_attention`, for one, is not.
_PLAIN_BODIES = frozenset({"tag_activation_checkpoint", "invoke_subgraph"})
# The replacements have a first derivative, in reverse mode, and no other.
_OTHER_DERIVATIVES = frozenset({"enter_dual_level", "grad", "grad_increment_nesting"})


def compile_rewritten(module: Any, edits: Sequence[Rewrite], compile_graph: Callable[[], Any]) -> Any:
    if not isinstance(module, GraphModule) or SITES in module.meta:  # `compile_fx` calls itself
        return compile_graph()
    module.meta = dict(module.meta)  # the parts into which DDP cuts a graph share theirs
    # A `checkpoint` around the compiled call must not count what a replacement saves on fake tensors.
    with _disable_saved_tensors_hooks_during_tracing():
        rewrite_graph(module, edits)
    config = torch._inductor.config
    cacheable = {**config.unsafe_marked_cacheable_functions, **dict.fromkeys(sorted(CACHEABLE), "")}
    with config.patch(unsafe_marked_cacheable_functions=cacheable):
        compiled = compile_graph()
    for wrap in module.meta.get(WRAPPERS, ()):
        compiled = wrap(compiled)
    return compiled


def rewrite_graph(module: Any, edits: Sequence[Rewrite]) -> None:
    sites: list[dict[str, Any]] = module.meta.setdefault(SITES, [])
    if any(nodes.op(node) in _OTHER_DERIVATIVES for node in module.graph.nodes):
        return
    rewrites = {name: own for name in REWRITES if (own := [edit for edit in edits if edit.subject == name])}
    for part in dict.fromkeys(_parts(module)):
        _follow_writes(part.graph)
        editor = GraphEditor(part.graph)
        for name, own in rewrites.items():
            rewrite = importlib.import_module(f".{name}", __package__)
            if hasattr(rewrite, "prepare"):
                rewrite.prepare(part.graph)
            sites += _rewrite(part.graph, editor, rewrite.MATCHERS, own)
        part.recompile()


def _parts(module: Any) -> Iterator[Any]:
    yield module
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in _PLAIN_BODIES:
            yield from _parts(getattr(module, node.args[0].target))


def _follow_writes(graph: Any) -> None:
    """After `x.add_(y)` Dynamo goes on with the node of `x`. With that of `add_`, no step is hidden."""
    for node in graph.nodes:
        is_in_place = node.op == "call_method" and re.fullmatch(r"[a-z]\w*_", node.target)
        if is_in_place and nodes.is_tensor(node) and nodes.example(node) is nodes.example(node.args[0]):
            written = node.args[0]
            for user in [user for user in written.users if user > node and user.op != "output"]:
                user.replace_input_with(written, node)


def _rewrite(
    graph: Any, editor: GraphEditor, matchers: Mapping[str, Matcher], edits: Sequence[Rewrite]
) -> Iterator[dict[str, Any]]:
    for node in list(graph.nodes):
        matcher = matchers.get(nodes.op(node))
        if node._erased or not matcher or not nodes.is_tensor(node):
            continue
        new, reason = None, None
        try:
            if not (new := matcher(node)):
                continue
            if holding := _holding(edits, [node, new.node, *new.absorbs]):
                editor.replace(new)
        except LeftAlone as refusal:
            reason = str(refusal)
        except Exception as error:  # the program must compile all the same
            if not all(map(nodes.is_plain, nodes.tensors_in([node, *node.all_input_nodes]))):
                continue
            reason = f"kernlint failed on it: {error!r}"
            warn_once(f"kernlint.apply left a site of rewrite={edits[0].subject} alone, as {reason}", "fault")
        if reason:
            holding = _holding(edits, [node])
        for edit in () if reason else holding:
            edit.count_match()
        if holding:
            yield _site(edits[0].subject, node, new, reason)


def _holding(edits: Sequence[Rewrite], site: Sequence[Node]) -> list[Rewrite]:
    return [edit for edit in edits if any(in_scope(edit.scope, node.meta) for node in site)]


def _site(name: str, node: Node, new: Replacement | None, reason: str | None) -> dict[str, Any]:
    return {
        "rewrite": name,
        "rewritten": not reason,
        "summary": reason or (new and new.summary),
        "gain_us": new.gain_us if new and not reason else None,
        "stack_trace": node.meta.get("stack_trace") or "",
    }
