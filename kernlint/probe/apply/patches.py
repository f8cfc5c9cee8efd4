"""Put a fix in force in this process, for good or for one block."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import lowering, options, safeguards, state
from .fix_file import MAX_READS, FixError, checked, kernel_key, place_read_limit
from .internals import TorchMismatch, failsafe, find, warn_once, wrapping
from .pinning import pin_config

_for_good = contextlib.ExitStack()


@contextlib.contextmanager
def in_force(document: Mapping[str, Any]) -> Iterator[state.Effect]:
    """Apply a fix file's content to all that any thread compiles inside the block, on top of any earlier fix.

    A lazy backward must compile inside it too. Dynamo's own cache does not know of it.
    """
    outer, state.effect = state.effect, state.Effect()
    try:
        with _applied(document):
            yield state.effect
    finally:
        state.effect = outer


def apply_fix(document: Mapping[str, Any], guarded: bool = False) -> None:
    """Apply it to all that is compiled from now on. On a FixError nothing has changed."""
    try:
        _for_good.enter_context(_applied(document, guarded))
    except FixError:
        raise
    except Exception as error:
        raise TorchMismatch(f"this torch is not as kernlint expects: {error!r}") from error
    atexit.unregister(_report_unused)
    atexit.register(_report_unused)


@contextlib.contextmanager
def _applied(document: Mapping[str, Any], guarded: bool = False) -> Iterator[None]:
    """All is checked before anything changes."""
    fix, before = checked(document), state.patches
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise FixError(f"kernlint.apply needs torch: {error}") from error
    values, limit = place_read_limit(fix["options"], fix["max_reads"], bool(options.config_with(MAX_READS)))
    settings = [options.setting(name, value) for name, value in values.items()]
    guarded = guarded or any(map(values.get, safeguards.SETTINGS))
    wrappers = _wrappers(limit, fix, guarded)
    with contextlib.ExitStack() as stack:
        for setting in settings:
            stack.enter_context(setting)
        for wrap in wrappers:
            wrap()
        stack.callback(setattr, state, "patches", before)
        state.patches = state.Patches(
            before.max_reads if limit is None else limit,
            {**before.launch_configs, **{key: dict(config) for key, config in fix["launch_configs"].items()}},
            tuple(sorted({*before.aten, *fix["aten"]})),
            tuple(sorted({*before.store, *fix["store"]})),
            before.safeguards or guarded,
        )
        yield


def _wrappers(max_reads: int | None, fix: Mapping[str, Any], guarded: bool) -> list[Callable[[], None]]:
    needed = lowering.wrappers(fix["aten"], fix["store"]) if fix["aten"] or fix["store"] else []
    needed += safeguards.wrappers() if guarded else []
    if max_reads is not None:
        scheduler = "torch._inductor.scheduler"
        if not hasattr(find(scheduler), "MixOrderReduction"):
            raise TorchMismatch("this torch has no mix-order reductions, so there are no reads to limit")
        needed.append(wrapping(f"{scheduler}:FusedMixOrderReductions.can_fuse_with", "self other", _grow))
    if fix["launch_configs"]:
        fixed_config = "torch._inductor.runtime.triton_heuristics:fixed_config"
        find(fixed_config, "config", "filename", "triton_meta", "inductor_meta")
        define = "torch._inductor.codegen.triton:TritonScheduling.define_kernel"
        needed.append(wrapping(define, "self src_code", _define_kernel))
    if needed:
        mode = getattr(find("torch._inductor.compile_fx"), "fx_compile_mode", None)
        if getattr(mode, "name", None) == "SUBPROCESS":
            raise TorchMismatch(
                "under TORCHINDUCTOR_FX_COMPILE_MODE=subprocess, graphs are lowered out of its reach"
            )
        key = "torch._inductor.codecache:FxGraphHashDetails.__init__"
        needed.append(wrapping(key, "self gm example_inputs", _add_to_cache_key))
    return needed


def _add_to_cache_key(original: Any, details: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
    """These details make the key of the FX graph cache, and the AOTAutograd cache's derives from them.

    `torch.compiler.config.cache_key_tag` would not do: the program may set it, and threads do not share it.
    """
    original(details, gm, *args, **kwargs)
    if state.patches != state.Patches():
        fix = json.dumps([_own_code(), asdict(state.patches), lowering.nodes_in_scope(gm)], sort_keys=True)
        setattr(details, __package__ or __name__, fix)


@functools.cache
def _own_code() -> str:
    """Another kernlint may lower the same fix differently."""
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _grow(original: Any, fused: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    limit = state.patches.max_reads
    is_too_many = limit and (_count_reads(fused, other) or 0) > limit
    return not is_too_many and original(fused, other, *args, **kwargs)


@failsafe
def _count_reads(*sides: Any) -> int:
    """As torch's own limit counts: the distinct buffers that all the nodes of both sides read."""
    reads = (read for side in sides for node in side.get_nodes() for read in node.read_writes.reads)
    from_memory = find("torch._inductor.dependencies:MemoryDep")
    return len({read.name for read in reads if isinstance(read, from_memory)})


def _define_kernel(original: Any, scheduling: Any, src_code: str, *args: Any, **kwargs: Any) -> Any:
    source = _with_config(src_code) if state.patches.launch_configs else None
    return original(scheduling, source or src_code, *args, **kwargs)


@failsafe
def _with_config(source: str) -> str | None:
    key, effect = kernel_key(source), state.effect
    if key is None or key not in state.patches.launch_configs:
        return None
    try:
        source = pin_config(source, state.patches.launch_configs[key])
    except FixError as error:
        effect.refused[key] = str(error)
        warn_once(f"kernlint.apply left kernel {key} as it was: {error}")
        return None
    effect.pinned[key] = effect.pinned.get(key, 0) + 1
    return source


@failsafe
def _report_unused() -> None:
    """A stale fix does nothing, which is worth a line. After a cache hit we cannot tell."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    if not counters or not counters["stats"]["unique_graphs"]:
        return
    if counters["inductor"]["fxgraph_cache_hit"] or counters["aot_autograd"]["autograd_cache_hit"]:
        return
    patches, effect = state.patches, state.effect
    if keys := [key for key in patches.launch_configs if key not in effect.pinned | effect.refused]:
        print(
            f"kernlint.apply: no kernel matched {', '.join(keys)}. A kernel's key changes with the model, "
            "its shapes and torch; run `kernlint fix` on a new dump",
            file=sys.stderr,
        )
    levers = [*(f"aten={op}" for op in patches.aten), *(f"store={op}" for op in patches.store)]
    if unused := [lever for lever in levers if lever not in effect.lowered]:
        print(
            f"kernlint.apply: nothing that was compiled matched {', '.join(unused)}. Name an op as a dump's "
            '"Original ATen" comments do, and check that its line or module has not moved',
            file=sys.stderr,
        )
