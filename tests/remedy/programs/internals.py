"""`internals.py KERNEL_FILE`: what `kernlint.apply` does to a real torch, as JSON. It needs no GPU."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._inductor import codecache, compile_fx, config
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.kernel.conv import conv2d_template
from torch._inductor.runtime import triton_helpers

import kernlint

CONFIGS = {"0" * 16: {"XBLOCK": 2, "num_warps": 8}}


def cache_key():
    graph = torch.fx.symbolic_trace(torch.nn.ReLU())
    return codecache.compiled_fx_graph_hash(graph, [], {}, [])[0]


def hits_a_cache():
    """A matmul alone generates no C++, which keeps this quick."""
    torch._dynamo.reset()
    counters.clear()
    torch.compile(lambda a: a @ a, options={"cpp.vec_isa_ok": False})(torch.ones(4, 4))
    return bool(counters["aot_autograd"]["autograd_cache_hit"] or counters["inductor"]["fxgraph_cache_hit"])


def refusal(**arguments):
    try:
        kernlint.apply(**arguments, strict=True)
    except kernlint.KernlintError as error:
        return str(error)
    return None


def main(kernel_file):
    report = {"plain": cache_key()}
    with mock.patch.object(TritonScheduling, "define_kernel", lambda self, kernel: None):
        report["changed"] = refusal(max_reads=7, launch_configs=CONFIGS)
    with mock.patch.object(compile_fx, "fx_compile_mode", compile_fx.FxCompileMode.SUBPROCESS):
        report["out of process"] = refusal(store=["cos"])
    report["after refusals"] = cache_key()

    report["hits"] = [hits_a_cache(), hits_a_cache()]
    with mock.patch.object(torch, "__version__", "3.0.0"):
        report["future"] = refusal(launch_configs=CONFIGS)
    report["hits"] += [hits_a_cache(), hits_a_cache()]
    report["pinned"] = cache_key()
    report["pinned, in a thread"] = ThreadPoolExecutor().submit(cache_key).result()
    kernlint.apply(max_reads=7)
    report["limited"] = cache_key()
    report["knob"] = getattr(config.triton, "mix_order_reduction_max_reads", None)

    report["safeguards"] = refusal(safeguards=True)
    report["guarded"] = cache_key()
    with mock.patch.object(conv2d_template, "generate") as generate:
        for is_pointwise in (True, False):
            conv2d_template.maybe_append_choice(
                [], KERNEL_H=1 if is_pointwise else 3, UNROLL=is_pointwise, num_warps=8
            )
    report["warps"] = [call.kwargs["num_warps"] for call in generate.call_args_list]

    # As a compile worker would, from the text alone.
    with mock.patch.object(triton_helpers, "set_driver_to_gpu"):
        module = codecache.PyCodeCache.load(Path(kernel_file).read_text())
    tuner = next(value for name, value in vars(module).items() if name.startswith("triton_per_"))
    report["configs"] = [{**each.kwargs, "num_warps": each.num_warps} for each in tuner.configs]
    report["saves its choice"] = bool(tuner.save_cache_hook)
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
