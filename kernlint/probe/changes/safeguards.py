"""`safeguards=`: what makes two of torch's own settings safe, CUDA graphs and autotuned convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .edit import Edit, FixError, Installer
from .internals import failsafe, find, wrapping

_OVERWRITTEN = (
    "kernlint.apply: this tensor came from a CUDA graph, and a later call has overwritten it. "
    "Take a .clone() of a result, or of a gradient, that must outlive the next call."
)


class Safeguards(Edit):
    keyword = "safeguards"

    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        if not isinstance(given, bool):
            raise FixError(f"safeguards must be true or false, not {given!r}")
        return [cls()] * given

    @classmethod
    def dump(cls, edits: Sequence[Edit]) -> bool:
        return bool(edits)

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        return ""  # they are a part of the setting that needs them

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        find("torch._C:_set_storage_data_ptr_access_error_msg")
        manager = "torch._inductor.cudagraph_trees:CUDAGraphTreeManager"
        template = "torch._inductor.select_algorithm:TritonTemplate"
        return [
            wrapping(f"{manager}.try_end_curr_execution", "self", _end_execution),
            wrapping(f"{template}.maybe_append_choice", "self choices", _append_choice),
        ]


def _append_choice(original: Any, template: Any, *args: Any, **kwargs: Any) -> Any:
    """With 8 warps, the loop over a filter larger than 1 x 1 can be wrong. From 2.13 torch does the same."""
    if Safeguards.in_force() and "KERNEL_H" in kwargs and not kwargs.get("UNROLL"):
        kwargs["num_warps"] = min(kwargs.get("num_warps", 4), 4)
    return original(template, *args, **kwargs)


def _end_execution(original: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
    """torch revokes overwritten results while it warms up. Once it replays, they silently get new values."""
    last = manager.current_node
    original(manager, *args, **kwargs)
    if Safeguards.in_force() and last is not None and manager.current_node is None:
        _revoke_results(last)


@failsafe
def _revoke_results(last: Any) -> None:
    native, path = find("torch._C"), list(last._path_from_root)
    for depth, position in last.live_indices_after_graph:
        reference = last.path_weakrefs[depth][position]
        if storage := reference and reference():
            node = path[depth]
            # Each replay hands out the same tensor object unless it is taken out of this cache.
            if node.cached_tensor_outputs and (cached := node.cached_tensor_outputs[position]) is not None:
                native._remove_cached_tensor(cached)
                node.cached_tensor_outputs[position], node.unaliased_in_all_paths[position] = None, False
                reference.remove_extra_reference()
            native._set_storage_data_ptr_access_error_msg(storage, _OVERWRITTEN)
