"""`timed_step.py WORKLOAD ARGUMENTS_JSON [FIX_FILE]`: report on a fixture run with compile workers."""

import json
import statistics
import sys
from pathlib import Path

import torch
from torch._dynamo.utils import counters
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

import kernlint

sys.path.insert(0, str(Path(__file__).parents[3] / "fixtures" / "programs"))


def main(workload, arguments, fix_file=None):
    from workloads import WORKLOADS

    if fix_file:
        kernlint.apply(fix_file)
    touched_cuda = torch.cuda.is_initialized()
    AsyncCompile.warm_pool()
    AsyncCompile.wakeup()
    AsyncCompile.use_process_pool()
    AsyncCompile.wait_pool_ready()

    launched, run = {}, CachingAutotuner.run

    def watched_run(kernel, *args, **kwargs):
        launched[kernel.inductor_meta["kernel_name"]] = kernel
        return run(kernel, *args, **kwargs)

    CachingAutotuner.run = watched_run
    step = WORKLOADS[workload](**json.loads(arguments))
    step()
    CachingAutotuner.run = run
    times = []
    for _ in range(15):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        step()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end))
    kernels = {
        name: {**launcher.config.kwargs, "num_warps": launcher.config.num_warps, "spilled": launcher.n_spills}
        for name, kernel in launched.items()
        for launcher in kernel.launchers
    }
    hits = counters["aot_autograd"]["autograd_cache_hit"] + counters["inductor"]["fxgraph_cache_hit"]
    report = {
        "step_ms": statistics.median(times),
        "kernels": kernels,
        "workers": AsyncCompile.use_process_pool(),
        "cache_hit": hits > 0,
        "touched_cuda": touched_cuda,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
