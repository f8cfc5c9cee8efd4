"""`store=`: write an op's result to memory, where Inductor would inline it into its readers."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .edit import Edit, Installer
from .internals import failsafe, wrapping
from .ops import OpEdit, op_name, tensors_of

_STORED = "_kernlint_stored"  # on a GraphLowering: the names of the buffers that these edits made


class StoredOp(OpEdit):
    keyword = "store"

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        can_fuse = wrapping("torch._inductor.scheduler:Scheduler.can_fuse", "self node1 node2", _can_fuse)
        return [cls.around_lowering(edits, _lower), can_fuse]


def _lower(original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(graph, *args, **kwargs)
    if StoredOp.in_force():
        _realize(graph, result)
    return result


@failsafe
def _realize(graph: Any, result: Any) -> None:
    """An op that was decomposed has its result in those of its nodes that another op reads."""
    node = graph.current_node
    origin, edits = node.meta.get("original_aten"), StoredOp.naming(node.target, node.meta)
    readers = {op_name(user.meta.get("original_aten")) for user in node.users if user.op != "output"}
    if not edits and readers - {op_name(origin)}:
        edits = StoredOp.naming(origin, node.meta)
    for edit in edits:
        vars(graph).setdefault(_STORED, set()).update(tensor.realize() for tensor in tensors_of(result))
        edit.count_match()


def _can_fuse(original: Any, scheduler: Any, node1: Any, node2: Any, *args: Any, **kwargs: Any) -> Any:
    """Fused with its reader, a stored result would be inlined after all."""
    if StoredOp.in_force() and (_reads_stored(node1, node2) or _reads_stored(node2, node1)):
        return False
    return original(scheduler, node1, node2, *args, **kwargs)


@failsafe
def _reads_stored(reader: Any, writer: Any) -> bool:
    stored = getattr(sys.modules["torch._inductor.virtualized"].V.graph, _STORED, ())
    return any(
        read.name in stored and read.name in writer.get_buffer_names() for read in reader.read_writes.reads
    )
