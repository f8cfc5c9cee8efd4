"""Makes Inductor generate its code and stop there: nothing is compiled, timed or launched."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import compile_fx, config, output_code, select_algorithm
from torch._inductor.codecache import PyCodeCache
from torch._inductor.fx_passes import pad_mm

from .. import events
from ..capture.assumptions import assume
from ..hooks import hide_from_dynamo
from . import graphs, values

_OFFLINE = {"fx_graph_cache": False, "fx_graph_remote_cache": False, "compile_threads": 1}
_LEAST_REUSE_TO_PAD = 64  # multiplications for each element; below it, a matmul waits for memory anyway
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
    _never_import_generated_code()
    _run_the_fx_graph_instead()
    _decide_without_timing()
    _skip_triton_launches()


def _never_import_generated_code() -> None:
    load = PyCodeCache.load_by_key_path

    def load_unless_wrapper(key: str, path: str, *args: Any, **kwargs: Any) -> Any:
        if "linemap" not in kwargs:
            return load(key, path, *args, **kwargs)
        runner = types.SimpleNamespace(partitions=[], recursively_apply_fns=lambda _functions: None)
        return types.SimpleNamespace(__file__=path, key=key, call=lambda _inputs: None, runner=runner)

    PyCodeCache.load_by_key_path = load_unless_wrapper


def _run_the_fx_graph_instead() -> None:
    """So that the program goes on, and its backward and later graphs compile as usual."""
    generate = compile_fx._compile_fx_inner

    def generate_only(graph_module: Any, *args: Any, **kwargs: Any) -> Any:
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

    compile_fx._compile_fx_inner = generate_only


def _decide_without_timing() -> None:
    pad_mm.should_pad_bench_key = _padding_pays
    pad_mm.get_cached_should_pad = lambda verdict: verdict
    select = select_algorithm.AlgorithmSelectorCache.__call__

    def select_default(cache: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any) -> Any:
        choices = [choice for choice in choices if choice is not None]
        if len(choices) > 1:
            library = [c for c in choices if isinstance(c, select_algorithm.ExternKernelCaller)]
            taken = "the library's kernel" if library else "the first template config"
            assume(f"{name} takes {taken}; on a GPU, Inductor times the candidates")
            choices = (library or choices)[:1]
        return select(cache, name, choices, *args, **kwargs)

    select_algorithm.AlgorithmSelectorCache.__call__ = select_default


def _padding_pays(_match: Any, first: Any, second: Any, *_args: Any, **_kwargs: Any) -> bool:
    """Padding costs copies, and buys tensor cores to a large matmul whose rows start at odd addresses."""
    sizes = (*first.shape[-2:], second.shape[-1], *first.stride()[-2:], *second.stride()[-2:])
    m, k, n, *strides = (size if isinstance(size, int) else size.node.hint or 1 for size in sizes)
    unaligned = any(step > 1 and step % pad_mm.get_alignment_size(first) for step in (n, *strides))
    pays = unaligned and m * k * n > _LEAST_REUSE_TO_PAD * (m * k + k * n + m * n)
    if unaligned:
        which = "were padded" if pays else "were not padded, being small"
        assume(f"matmuls with unaligned sizes {which}; on a GPU, Inductor times both ways")
    return bool(pays)


def _skip_triton_launches() -> None:
    """A kernel only fills tensors that its caller has made, so on fake ones it has nothing to do."""
    from triton.runtime import Autotuner, JITFunction

    def skip(*args: Any, **kwargs: Any) -> None:
        values.forget(values.tensors_in(args, kwargs))
        if not events.in_graph():
            assume("Triton kernels launched outside compiled code were skipped")

    hide_from_dynamo(skip, callees_too=True)
    JITFunction.run = Autotuner.run = skip
