"""The settings that a remedy may name: which torch releases have each, and which value is in force."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernlint.inductor.metadata import inductor_meta
from kernlint.model.device import Release
from kernlint.model.graph import Graph
from kernlint.probe.changes.known_settings import (
    COORDINATE_DESCENT,
    CUDA_GRAPHS,
    FREEZING,
    INDUCTOR,
    LAYOUT,
    MAX_READS,
    MEMORY_BUDGET,
    MIX_ORDER,
    OLDEST,
    SETTINGS,
    SPLIT_SIZE,
    Setting,
)

__all__ = ["CUDA_GRAPHS", "FREEZING", "INDUCTOR", "LAYOUT", "MAX_READS", "MEMORY_BUDGET", "MIX_ORDER"]
__all__ += ["COORDINATE_DESCENT", "OLDEST", "SETTINGS", "SPLIT_SIZE", "Setting"]

# torch refuses `mode=` beside `options=`, so a script's mode is spelt out. All releases agree on these.
MODES: Mapping[str | None, Mapping[str, bool]] = {
    None: {},
    "default": {},
    "reduce-overhead": {CUDA_GRAPHS: True},
    "max-autotune-no-cudagraphs": {"max_autotune": True, "coordinate_descent_tuning": True},
    "max-autotune": {"max_autotune": True, CUDA_GRAPHS: True, "coordinate_descent_tuning": True},
}


# vLLM records CUDA graphs and merges small kernels by itself.
DONE_BY_VLLM = frozenset({CUDA_GRAPHS, "combo_kernels", "benchmark_combo_kernel"})

_WITH_MAX_AUTOTUNE = ("max_autotune_gemm", "max_autotune_pointwise")
# Settings that leave an entry in a kernel's `inductor_meta` when they are on.
_SHOWN_BY_KERNELS = {
    name: name for name in ("max_autotune", "max_autotune_pointwise", COORDINATE_DESCENT, "deterministic")
}


def available(name: str, release: Release) -> bool:
    """Whether every release that could have written the dump has the setting."""
    return name in SETTINGS and SETTINGS[name].since <= release.oldest


def default(name: str, release: Release) -> Any:
    """The value in force on a GPU when nobody sets it, in the oldest release of the span that has it."""
    setting = SETTINGS[name]
    value = setting.default
    if setting.later_default and setting.later_default[0] <= release.oldest:
        value = setting.later_default[1]
    return setting.unset_means if value is None else value


def stated(name: str, graph: Graph) -> Any:
    """The value that a capture saw, or that the kernels show. None where neither says."""
    seen = graph.run.settings if graph.run else {}
    if name in _WITH_MAX_AUTOTUNE and stated("max_autotune", graph):
        return True
    if name not in seen and (key := _SHOWN_BY_KERNELS.get(name)):
        return any(inductor_meta(kernel).get(key) for kernel in graph.kernels) or None
    return seen.get(name)


def in_force(name: str, graph: Graph) -> Any:
    """The value that the graph was compiled under: the one that a capture saw, or else the default."""
    value = stated(name, graph)
    return default(name, graph.release) if value is None else value


def all_stated(options: Mapping[str, Any], graph: Graph) -> bool:
    return all(stated(name, graph) == value for name, value in options.items())


def can_set(options: Mapping[str, Any], graph: Graph) -> bool:
    """Of a setting that the table lacks, whoever offers it must know."""
    is_vllms = not DONE_BY_VLLM.isdisjoint(options) and runs_in_vllm(graph)
    return not is_vllms and all(available(name, graph.release) for name in options.keys() & SETTINGS.keys())


def runs_in_vllm(graph: Graph) -> bool:
    """Whether it calls vLLM's own ops, or lies in vLLM's cache."""
    calls_its_ops = any(call.target.startswith(("vllm.", "_C.", "_moe_C.")) for call in graph.calls)
    return calls_its_ops or "torch_compile_cache" in (graph.cache_path or graph.location.path)


def config_module(name: str) -> str:
    return SETTINGS[name].config if name in SETTINGS else INDUCTOR


def is_only_global(name: str) -> bool:
    """Whether `torch.compile(options=...)` would refuse the setting, or ignore it."""
    return name in SETTINGS and SETTINGS[name].only_global


def variable(name: str, release: Release) -> str | None:
    """The environment variable that sets it in every release of the span."""
    if not available(name, release) or SETTINGS[name].variable_since > release.oldest:
        return None
    return SETTINGS[name].variable


def affects(options: Mapping[str, Any]) -> str | None:
    """What else these settings may change, each sentence once."""
    changed = (name for name in options if name in SETTINGS and (name, options[name]) != (MEMORY_BUDGET, 1))
    return " ".join(dict.fromkeys(SETTINGS[name].affects for name in changed)) or None
