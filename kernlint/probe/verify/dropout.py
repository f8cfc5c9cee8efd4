"""Dropout in a traced graph. A rewritten graph draws other random numbers, so it is compared without any."""

from __future__ import annotations

from typing import Any

import torch

# Each op's rate and its switch for training, by position and name.
_IN_ATTENTION = {
    "scaled_dot_product_attention": ((4, "dropout_p"), None),
    "multi_head_attention_forward": ((10, "dropout_p"), (13, "training")),
}
_PLAIN = (1, "p"), (2, "training")


def parts_of(graph: Any) -> list[Any]:
    return [module for module in graph.modules() if isinstance(module, torch.fx.GraphModule)]


def name_of(node: Any) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target)) if node.op.startswith("call") else ""


def is_in_attention(node: Any) -> bool:
    return name_of(node) in _IN_ATTENTION


def drops(node: Any) -> bool:
    if not (is_in_attention(node) or _is_plain(node)):
        return False
    rate, switch = _IN_ATTENTION.get(name_of(node), _PLAIN)
    is_on = switch is None or (_argument(node, *switch, True) and node.kwargs.get("train", True))
    return bool(is_on and _argument(node, *rate, not is_in_attention(node)))


def has_dropout(graph: Any) -> bool:
    return any(drops(node) for part in parts_of(graph) for node in part.graph.nodes)


def turn_off(graph: Any) -> None:
    for part in parts_of(graph):
        for node in filter(drops, part.graph.nodes):
            at, name = _IN_ATTENTION.get(name_of(node), _PLAIN)[0]
            node.update_arg(at, 0.0) if at < len(node.args) else node.update_kwarg(name, 0.0)
        part.recompile()


def _is_plain(node: Any) -> bool:
    """A custom op with that word in its name may take anything."""
    home = getattr(node.target, "__module__", None) or ""
    return "dropout" in name_of(node) and home in ("torch", "torch.nn.functional", "torch._ops.aten")


def _argument(node: Any, at: int, name: str, default: Any) -> Any:
    return node.args[at] if at < len(node.args) else node.kwargs.get(name, default)
