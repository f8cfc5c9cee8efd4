"""Put a change in force in this process, for good or for one block."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .change import Change
from .edit import Edit, FixError, Installer, Matches, state
from .internals import TorchMismatch, failsafe, find, wrapping
from .scopes import nodes_in_scope
from .setting import config_with

_for_good = contextlib.ExitStack()


@contextlib.contextmanager
def in_force(change: Change) -> Iterator[Matches]:
    """Apply it to all that any thread compiles inside the block, on top of any earlier change.

    A lazy backward must compile inside it too. Dynamo's own cache does not know of it.
    """
    outer, state.matches = state.matches, Matches()
    try:
        with _installed(change):
            yield state.matches
    finally:
        state.matches = outer


def install(change: Change) -> None:
    """Apply it to all that is compiled from now on. On a FixError nothing has changed."""
    try:
        _for_good.enter_context(_installed(change))
    except FixError:
        raise
    except Exception as error:
        raise TorchMismatch(f"this torch is not as kernlint expects: {error!r}") from error
    atexit.unregister(_report_unmatched)
    atexit.register(_report_unmatched)


def dynamo_counts() -> tuple[int, int]:
    """The graphs compiled so far, and the hits in torch's caches."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    if not counters:
        return 0, 0
    hits = counters["inductor"]["fxgraph_cache_hit"] + counters["aot_autograd"]["autograd_cache_hit"]
    return counters["stats"]["unique_graphs"], hits


def unmatched(after_a_cache_hit: bool) -> list[Edit]:
    """Of the edits in force, those that are known to have met nothing."""
    met = {*state.matches.counts, *state.matches.refused}
    counted = (edit for edit in state.edits if edit.counts_on_a_cache_hit or not after_a_cache_hit)
    return [edit for edit in counted if edit.unmatched_advice and edit.name not in met]


@contextlib.contextmanager
def _installed(change: Change) -> Iterator[None]:
    """All is checked before anything changes."""
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise FixError(f"kernlint.apply needs torch: {error}") from error
    change = change.for_torch(lambda name: bool(config_with(name)))
    change |= Change(edits=(implied for edit in change for implied in edit.implied))
    installers = [each for kind, edits in change.by_kind() for each in kind.installers(edits)]
    if change.needs_apply:
        installers.append(_own_cache_entries())
    with contextlib.ExitStack() as stack:
        for installer in installers:
            stack.enter_context(installer)
        stack.callback(setattr, state, "edits", state.edits)
        state.edits = list(Change(edits=(*state.edits, *change)))
        yield


def _own_cache_entries() -> Installer:
    mode = getattr(find("torch._inductor.compile_fx"), "fx_compile_mode", None)
    if getattr(mode, "name", None) == "SUBPROCESS":
        raise TorchMismatch(
            "under TORCHINDUCTOR_FX_COMPILE_MODE=subprocess, graphs are lowered out of its reach"
        )
    details = "torch._inductor.codecache:FxGraphHashDetails.__init__"
    return wrapping(details, "self gm example_inputs", _add_to_cache_key)


def _add_to_cache_key(original: Any, details: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
    """These details make the key of the FX graph cache, and the AOTAutograd cache's derives from them.

    `torch.compiler.config.cache_key_tag` would not do: the program may set it, and threads do not share it.
    """
    original(details, gm, *args, **kwargs)
    if ours := Change(edits=state.edits).apply_keywords:
        key = json.dumps([_own_code(), ours, nodes_in_scope(gm)], sort_keys=True)
        setattr(details, __package__ or __name__, key)


@functools.cache
def _own_code() -> str:
    """Another kernlint may install the same change differently."""
    folders = (Path(__file__).parent, Path(__file__).parent.with_name("rewrites"))
    sources = (file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


@failsafe
def _report_unmatched() -> None:
    """A stale fix does nothing, which is worth a line."""
    graphs, hits = dynamo_counts()
    for kind, edits in Change(edits=unmatched(hits > 0)).by_kind() if graphs else ():
        names = ", ".join(edit.name for edit in edits)
        message = f"kernlint.apply: nothing that was compiled matched {names}. {kind.unmatched_advice}"
        print(message, file=sys.stderr)
