"""Time whole programs as they are, with every rewrite in force, and under the peers.

    python benchmarks/rewrites.py OUT [PROGRAM[:WAY,...] ...] [--ways plain,rewritten] [--parallel N]

Run it on a GPU, with a Python that has kernlint, torch, transformers and timm. Programs compile side by side,
each on one thread with empty caches, and take turns on the GPU. OUT gets each one's time by kernel.
"""

import argparse
import collections
import contextlib
import csv
import fcntl
import functools
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "fixtures" / "programs"
CUT_DOWN = """llama_train neox_train olmo2_train qwen3_moe_train whisper_train qwen2_prefill deberta_train
    mpnet_train ranking_train swin_train""".split()
LARGE = ["llama_whole", "gpt2_whole", "llama_packed", "llama_repacked", "llama_padded"]
OTHERS = """resnet_train efficientnet_serve bert_serve dit_train unet_train vae_serve fp8_train distill_train
    graph_attention_train style_serve llama_loss_only neox_loss_only""".split()
FURTHER = """gpt_oss_train phi_train modernbert_train marian_train spectrogram_train dinov2_serve swinv2_train
    t5_train falcon_train wav2vec2_serve""".split()
REPORTS = sorted(path.stem for path in (PROGRAMS / "reports").glob("*.py"))
WAYS = ("plain", "rewritten", "max-autotune", "liger", "flex", "cured")
STEPS = 3
MOST_SLOWER = 0.02


class Turns:
    """The GPU's lock, which a program holds except while it compiles."""

    def __init__(self):
        self.file = Path(tempfile.gettempdir(), "fleet.lock").open("w")  # noqa: SIM115
        self.is_held, self.waited = False, 0.0

    def take(self):
        if not self.is_held:
            began = time.monotonic()
            fcntl.flock(self.file, fcntl.LOCK_EX)
            self.is_held, self.waited = True, self.waited + time.monotonic() - began

    def give(self):
        import torch

        if self.is_held:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            fcntl.flock(self.file, fcntl.LOCK_UN)
            self.is_held = False

    def around(self, owner, name, needs_gpu, goes_back=True):
        inner = getattr(owner, name)

        @functools.wraps(inner)
        def outer(*args, **kwargs):
            was_held = self.is_held
            self.take() if needs_gpu else self.give()
            try:
                return inner(*args, **kwargs)
            finally:
                if goes_back:
                    self.take() if was_held else self.give()

        setattr(owner, name, outer)
        return lambda: setattr(owner, name, inner)

    def install(self):
        """Gives the functions that undo it."""
        import torch
        from torch._dynamo.convert_frame import CatchErrorsWrapper
        from torch._inductor.output_code import CompiledFxGraph
        from torch._inductor.runtime.benchmarking import InductorBenchmarker
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner
        from triton.runtime.jit import JITFunction

        torch._functorch.config.force_non_lazy_backward_lowering = True
        return [
            self.around(CompiledFxGraph, "__call__", True, goes_back=False),  # activations must not wait
            self.around(InductorBenchmarker, "benchmark_gpu", True),
            self.around(CatchErrorsWrapper, "__call__", False),
            self.around(CachingAutotuner, "_precompile_config", False),
            self.around(JITFunction, "_do_compile", False),
        ]


def builder(program, way):
    sys.path += [str(PROGRAMS), str(PROGRAMS / "reports")]
    if program in REPORTS:
        return getattr(importlib.import_module(program), "build_cured" if way == "cured" else "build")
    name = {"liger": f"{program.removesuffix('_train')}_liger", "flex": f"{program}_flex"}.get(way, program)
    modules = (importlib.import_module(f"{each}_programs") for each in ("fleet", "later", "further"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def measure(program, way, out, rounds):
    started = time.monotonic()
    import torch
    from torch._inductor import compile_fx

    from kernlint.probe.changes import change, install, rewrite

    modules, compile_graph = {}, compile_fx.compile_fx
    names = rewrite.REWRITES if way == "rewritten" else way.split("+")
    if set(names) <= set(rewrite.REWRITES):
        remember = functools.wraps(compile_graph)
        compile_fx.compile_fx = remember(lambda m, *a, **k: compile_graph(modules.setdefault(m, m), *a, **k))
        install.install(change.Change(rewrite=list(names)))
    elif way == "max-autotune":
        install.install(change.Change({"max_autotune": True, "coordinate_descent_tuning": True}))
    turns = Turns()
    undo = turns.install()
    tracing = functools.partial(torch.profiler.profile, activities=[torch.profiler.ProfilerActivity.CUDA])
    with tracing():  # the profiler's first start is slow, so it happens outside the lock
        torch.manual_seed(0)
    step = builder(program, way)()
    before_s = time.monotonic() - started - turns.waited
    began, turns.waited = time.monotonic(), 0.0
    step()
    step()
    first_steps_s = time.monotonic() - began - turns.waited
    turns.take()
    for each in undo:
        each()
    step()
    torch.cuda.reset_peak_memory_stats()
    events, step_times = [], []
    for _ in range(rounds):
        turns.take()
        marks = [torch.cuda.Event(True) for _ in range(8)]
        for mark in marks:
            step()
            mark.record()
        with tracing() as profile:
            for _ in range(STEPS):
                step()
            torch.cuda.synchronize()
        turns.give()
        events += sorted(profile.events(), key=lambda event: event.time_range.start)
        step_times += (a.elapsed_time(b) for a, b in itertools.pairwise(marks))
    by_kernel = time_by_kernel(events, rounds * STEPS)
    sites = (site for module in modules for site in module.meta.get(rewrite.SITES, ()))
    result = {
        "gpu_ms": sum(by_kernel.values()) / 1000,
        "step_ms": statistics.median(step_times),
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
        "first_steps_s": first_steps_s,
        "from_start_s": before_s + first_steps_s,  # as the fleet's recordings count it
        "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
        "sites": collections.Counter(
            f"{s['rewrite']}{'' if s['rewritten'] else ', not'}: {s['summary']}" for s in sites
        ),
        "us_by_kernel": by_kernel,
    }
    (out / f"{program}.{way}.json").write_text(json.dumps(result, indent=1))
    os._exit(0)  # ending the usual way takes seconds


def time_by_kernel(events, steps):
    """Each launch counts with the least of its times, which leaves out the neighbours' noise."""
    times = collections.defaultdict(list)
    for event in events:
        if event.device_type.name == "CUDA":
            times[event.name].append(event.time_range.elapsed_us())

    def a_step(us):
        launches, uneven = divmod(len(us), steps)
        return sum(us) / steps if uneven else sum(min(us[at::launches]) for at in range(launches))

    return dict(sorted(((name, a_step(us)) for name, us in times.items()), key=lambda item: -item[1]))


def run(job, out, rounds, deadline):
    program, way = job
    with tempfile.TemporaryDirectory() as cache, (out / f"{program}.{way}.log").open("w") as log:
        alone = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
        caches = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        command = [sys.executable, __file__, out, "--rounds", str(rounds), "--one", program, way]
        with contextlib.suppress(subprocess.TimeoutExpired):
            env = alone | dict(os.environ) | caches
            subprocess.run(command, env=env, stderr=log, timeout=deadline - time.monotonic())


def recorded_gains():
    """What each program must gain: as much as its prototype, or 80% of what its cure gained."""
    with (PROGRAMS.parent / "fleet" / "rewrites.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    shares = {"rewrite": 1, "build_cured": 0.8}
    return {
        row["name"]: share * (1 - float(row["gpu_ms_after"]) / float(row["gpu_ms_before"]))
        for row in rows
        if (share := shares.get(row["change"].partition("=")[0]))
    }


def report(out):
    def job_of(path):
        return tuple(path.name.split(".")[:2])

    results = {job_of(path): json.loads(path.read_text()) for path in out.glob("*.json")}
    targets, ratios = recorded_gains(), {}
    figures = "GPU ms | Change | Target | Step ms | Peak GiB | First steps, s | From its start, s | Graphs"
    print(f"| Program | Way | {figures} |\n|---|---|{'--:|' * 8}")
    for job in sorted(map(job_of, out.glob("*.log"))):
        if not (own := results.get(job)):
            print(f"| {' | '.join(job)} | failed, or out of time |")
            continue
        plain = results.get((job[0], "plain"))
        ratios[job] = plain and own["gpu_ms"] / plain["gpu_ms"]
        cells = [
            *job,
            f"{own['gpu_ms']:.2f}",
            f"{ratios[job] - 1:+.1%}" if plain and own is not plain else "",
            f"{-targets.get(job[0], -MOST_SLOWER):+.1%}" if job[1] == "rewritten" else "",
            *(f"{own['step_ms']:.2f}", f"{own['peak_gib']:.2f}", f"{own['first_steps_s']:.1f}"),
            *(f"{own['from_start_s']:.1f}", str(own["graphs"])),
        ]
        print(f"| {' | '.join(cells)} |")
    if all(ten := [ratios.get((program, "rewritten")) for program in CUT_DOWN]):
        print(f"The ten cut-down models: {statistics.geometric_mean(ten) - 1:+.1%}; the target is -25%.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("programs", nargs="*", default=[*LARGE, *CUT_DOWN, *OTHERS, *FURTHER, *REPORTS])
    parser.add_argument("--ways", default="plain,rewritten", help=f"{', '.join(WAYS)}, or loss+scatter")
    parser.add_argument("--parallel", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=1, help="more even out the card's power limit")
    parser.add_argument("--seconds", type=float, default=3600, help="when to give up")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.one:
        measure(*options.one, options.out, options.rounds)
    options.out.mkdir(parents=True, exist_ok=True)
    words = (word.partition(":") for word in options.programs)
    jobs = [(program, way) for program, _, ways in words for way in (ways or options.ways).split(",")]
    deadline = time.monotonic() + options.seconds
    with ThreadPoolExecutor(options.parallel) as pool:
        list(pool.map(lambda job: run(job, options.out, options.rounds, deadline), jobs))
    report(options.out)


if __name__ == "__main__":
    main()
