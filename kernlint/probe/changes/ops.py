"""What the edits that name an ATen op share. None of them changes one of torch's tables."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .edit import Edit, Installer
from .internals import TorchMismatch, find, wrapping
from .scopes import ScopedEdit, in_scope, split_scope


class OpEdit(ScopedEdit):
    has_good_record = False  # each has won on one model and lost on another
    unmatched_advice = (
        'Name an op as a dump\'s "Original ATen" comments do, and check that its line or module has not moved'
    )

    @staticmethod
    def around_lowering(edits: Sequence[Edit], wrapper: Callable[..., Any]) -> Installer:
        torch = sys.modules["torch"]
        for name, _ in (split_scope(edit.target) for edit in edits):
            if not hasattr(getattr(torch.ops.aten, name, None), "overloads"):
                raise TorchMismatch(f"torch {torch.__version__} has no ATen op {name}")
        lower = "torch._inductor.graph:GraphLowering.call_function"
        return wrapping(lower, "self target args kwargs", wrapper)

    @classmethod
    def naming(cls, target: Any, meta: Mapping[str, Any] | None = None) -> list[OpEdit]:
        """Those in force that name the op; with a node's `meta`, only those whose scope holds that node."""
        named = [edit for edit in cls.in_force() if edit.subject == op_name(target)]
        return [edit for edit in named if meta is None or in_scope(edit.scope, meta)]

    def conflicts_with(self, other: Edit) -> bool:
        """One use of an op is lowered in one way."""
        is_other_way = isinstance(other, OpEdit) and other.keyword != self.keyword
        return is_other_way and other.target in (self.target, self.subject)


def op_name(target: Any) -> str | None:
    """Inductor turns some ops into their in-place forms, which are the same op to the user."""
    if getattr(target, "namespace", None) != "aten":
        return None
    name: str = target.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def tensors_of(lowered: Any) -> list[Any]:
    items = lowered if isinstance(lowered, (list, tuple)) else [lowered]
    return [item for item in items if isinstance(item, find("torch._inductor.ir:TensorBox"))]
