"""Makes Inductor generate its code and stop there: nothing is compiled, timed or launched."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import compile_fx, config, output_code, select_algorithm
from torch._inductor.codecache import PyCodeCache
from torch._inductor.fx_passes import pad_mm
from triton.runtime import Autotuner, JITFunction

from .. import events
from ..capture.assumptions import assume
from ..hooks import hide_from_dynamo, patch
from . import graphs, values
from .padding import padding_pays

_OFFLINE = {"fx_graph_cache": False, "fx_graph_remote_cache": False, "compile_threads": 1}
# Settings that time or launch something while code is generated, and what is taken instead.
_NEEDS_A_GPU = {
    "benchmark_fusion": "fusions were chosen by Inductor's heuristics, not by timing",
    "benchmark_combo_kernel": "combo kernels were formed without timing them",
    "combo_kernel_compile_time_autotune": "combo kernels were not tuned at compile time",
    "runtime_estimations_mms_benchmark": "matmul times were estimated, not measured",
    "triton.autotune_at_compile_time": "kernels were not tuned at compile time",
    "triton.mix_order_reduction_autotune_split_size": "mix-order split sizes are the default, not timed",
    "cpp_wrapper": "the wrapper is Python, not C++",
}


def install() -> None:
    config.compile_threads = 1
    autograd_cache.should_use_local_autograd_cache = lambda: False
    autograd_cache.should_use_remote_autograd_cache = lambda: False
    torch._functorch.config.enable_autograd_cache = False
    output_code.cudagraph_post_compile = output_code.cudagraph_partition_post_compile = lambda *_, **__: None
    pad_mm.should_pad_bench_key = padding_pays
    pad_mm.get_cached_should_pad = lambda verdict: verdict
    patch(PyCodeCache, "load_by_key_path", _load_unless_wrapper)
    patch(compile_fx, "_compile_fx_inner", _generate_only)
    patch(select_algorithm.AlgorithmSelectorCache, "__call__", _select_untimed)
    JITFunction.run = Autotuner.run = _skip_launch
    hide_from_dynamo(_skip_launch, callees_too=True)


def _load_unless_wrapper(load: Any, key: str, path: str, *args: Any, **kwargs: Any) -> Any:
    """The generated module is never imported."""
    if "linemap" not in kwargs:
        return load(key, path, *args, **kwargs)
    runner = types.SimpleNamespace(partitions=[], recursively_apply_fns=lambda _functions: None)
    return types.SimpleNamespace(__file__=path, key=key, call=lambda _inputs: None, runner=runner)


def _generate_only(generate: Any, graph_module: Any, *args: Any, **kwargs: Any) -> Any:
    """The FX graph runs in the code's place, so that the backward and later graphs compile as usual."""
    stand_in = graphs.StandIn(graph_module)
    refused = [name for name in _NEEDS_A_GPU if getattr(config, name, False)]
    for name in refused:
        assume(f"{_NEEDS_A_GPU[name]} ({name} needs a GPU)")
    if "cpp_wrapper" in refused:
        kwargs["cpp_wrapper"] = False
    with config.patch({**_OFFLINE, **dict.fromkeys(refused, False)}):
        compiled = generate(graph_module, *args, **kwargs)
    if isinstance(compiled, output_code.CompiledFxGraph):
        stand_in.mutated = list(compiled.mutated_input_idxs)
        compiled.current_callable = lambda inputs: stand_in(inputs)
    return compiled


def _select_untimed(select: Any, cache: Any, name: str, choices: Any, *args: Any, **kwargs: Any) -> Any:
    choices = [choice for choice in choices if choice is not None]
    if len(choices) > 1:
        library = [choice for choice in choices if isinstance(choice, select_algorithm.ExternKernelCaller)]
        taken = "the library's kernel" if library else "the first template config"
        assume(f"{name} takes {taken}; on a GPU, Inductor times the candidates")
        choices = (library or choices)[:1]
    return select(cache, name, choices, *args, **kwargs)


def _skip_launch(kernel: Any, /, *args: Any, **kwargs: Any) -> None:
    """A kernel only fills tensors that its caller has made, so on fake ones it has nothing to do."""
    values.forget(tensors := values.tensors_in(args, kwargs))
    if not events.in_graph():
        events.emit("launch", f"triton.{getattr(kernel, 'base_fn', kernel).__name__}", tensors)
        assume("Triton kernels launched outside compiled code were skipped")
