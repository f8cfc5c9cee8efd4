"""`max_reads=`: torch's limit on the buffers that a mix-order kernel reads, for releases that lack it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .edit import Edit, FixError, Installer
from .internals import TorchMismatch, failsafe, find, wrapping
from .known_settings import MAX_READS, MIX_ORDER
from .setting import SettingEdit

_SCHEDULER = "torch._inductor.scheduler"


class ReadLimit(Edit):
    keyword = "max_reads"

    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        if type(given) is not int or given < 0:
            raise FixError(f"max_reads must be a whole number, 0 for no limit, not {given!r}")
        return [cls(value=given)]

    @classmethod
    def dump(cls, edits: Sequence[Edit]) -> int | None:
        return edits[0].value if edits else None

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        return f"read limit {edits[0].value}"

    @classmethod
    def adapt(cls, edit: Edit, has_setting: Callable[[str], bool]) -> Edit:
        if not (isinstance(edit, cls) or (edit.target == MAX_READS and type(edit.value) is int)):
            return edit
        return SettingEdit(MAX_READS, edit.value) if has_setting(MAX_READS) else cls(value=edit.value)

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        if not hasattr(find(_SCHEDULER), "MixOrderReduction"):
            raise TorchMismatch("this torch has no mix-order reductions, so there are no reads to limit")
        return [wrapping(f"{_SCHEDULER}:FusedMixOrderReductions.can_fuse_with", "self other", _grow)]

    def conflicts_with(self, other: Edit) -> bool:
        return other == SettingEdit(MIX_ORDER, False)

    def merged(self, other: Edit) -> Edit:
        return min(self, other, key=lambda edit: edit.value)


def _grow(original: Any, fused: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    if any(0 < limit.value < (_count_reads(fused, other) or 0) for limit in ReadLimit.in_force()):
        return False
    return original(fused, other, *args, **kwargs)


@failsafe
def _count_reads(*sides: Any) -> int:
    """As torch's own limit counts: the distinct buffers that all the nodes of both sides read."""
    reads = (read for side in sides for node in side.get_nodes() for read in node.read_writes.reads)
    from_memory = find("torch._inductor.dependencies:MemoryDep")
    return len({read.name for read in reads if isinstance(read, from_memory)})
