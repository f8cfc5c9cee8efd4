"""`aten=`: leave an op to ATen's own kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .edit import Edit, Installer
from .internals import failsafe, find, wrapping
from .ops import OpEdit, tensors_of

_LOWERING = "torch._inductor.lowering"


class AtenOp(OpEdit):
    keyword = "aten"

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        lowering = cls.around_lowering(edits, _lower)
        find(f"{_LOWERING}:fallback_handler", "kernel", "add_to_fallback_set")
        find(f"{_LOWERING}:constrain_to_fx_strides", "fx_node")
        decompose = "torch.fx.experimental.proxy_tensor:maybe_handle_decomp"
        return [lowering, wrapping(decompose, "proxy_mode op args kwargs", _decompose)]


def _decompose(original: Any, proxy_mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    if AtenOp.in_force() and _stays_whole(proxy_mode, op):
        return NotImplemented
    return original(proxy_mode, op, *args, **kwargs)


@failsafe
def _stays_whole(proxy_mode: Any, op: Any) -> bool:
    tracing = find("torch.fx.traceback")
    # Inductor traces its own patterns too, without the nodes' origins, and keeps them for later compiles.
    if not AtenOp.naming(op) or not tracing.has_preserved_node_meta():
        return False
    meta = tracing.get_current_meta()
    if meta.get("in_grad_fn"):  # torch copies a module's name to the backward nodes only after tracing
        forward = (node.meta for node in proxy_mode.tracer.graph.nodes)
        origin: Any = next((m for m in forward if m.get("seq_nr") == meta["grad_fn_seq_nr"][-1]), {})
        meta = {**meta, "nn_module_stack": origin.get("nn_module_stack")}
    return bool(AtenOp.naming(op, meta))


def _lower(original: Any, graph: Any, target: Any, args: Any, kwargs: Any, *more: Any, **named: Any) -> Any:
    result = _call_aten(graph, target, args, kwargs) if AtenOp.in_force() else None
    if result is None:
        result = original(graph, target, args, kwargs, *more, **named)
    if AtenOp.in_force():
        _keep_for_other_readers(graph.current_node, result)
    return result


@failsafe
def _call_aten(graph: Any, target: Any, args: Any, kwargs: Any) -> Any:
    """None unless the node is left to ATen."""
    node, lowering = graph.current_node, find(_LOWERING)
    # An op that has no lowering got here by staying whole, whatever later passes did to its origin.
    if not AtenOp.naming(target, node.meta if target in lowering.lowerings else None):
        return None
    if not target._schema.is_mutable:  # a copy in another layout would take the update
        args, kwargs = lowering.constrain_to_fx_strides(node, *args, **kwargs)
    result = lowering.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)
    for edit in AtenOp.naming(target, node.meta):
        edit.count_match()
    return result


@failsafe
def _keep_for_other_readers(node: Any, result: Any) -> None:
    """ATen needs its input in memory, so the other readers need not compute it again."""
    if len(node.users) > 1 and any(AtenOp.naming(user.target, user.meta) for user in node.users):
        for tensor in tensors_of(result):
            tensor.realize_hint()
