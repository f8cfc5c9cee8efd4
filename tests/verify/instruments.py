"""Runs in a Python with torch, and prints what the probe's instruments make of known inputs."""

import contextlib
import fcntl
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from kernlint_probe.changes.change import Change
from kernlint_probe.verify import timing
from kernlint_probe.verify.meters import times_between_marks
from kernlint_probe.verify.precision import compile_widened
from kernlint_probe.verify.results import summarize
from kernlint_probe.verify.turns import Turns
from kernlint_probe.verify.variants import Variants


def distance(first, second):
    return math.dist(summarize(first)["sketch"], summarize(second)["sketch"])


def microseconds(*spans):
    return [(start * 1000, length * 1000, name) for start, length, name in spans]


def others_may(lock):
    """What another run could do now."""
    with open(lock) as file:
        for name, mode in (("time", fcntl.LOCK_EX), ("run", fcntl.LOCK_SH)):
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                return name
            except BlockingIOError:
                pass
    return "wait"


def take_turns(folder):
    torch.cuda.synchronize = torch.cuda.is_current_stream_capturing = lambda: None
    lock = str(folder / "lock")
    turns = Turns(lock, folder / "waiting")
    turns.begin()
    yield "starting", others_may(lock)
    with turns.away():
        with turns.alone():
            yield "benchmarking while compiling", others_may(lock)
        yield "compiling", others_may(lock)
    with turns.alone():
        yield "timing", others_may(lock)
    turns.update()
    yield "ending", others_may(lock)


def peaks_with_cuda_graphs(*turns):
    """Each turn names the variants that take steps. Those in capitals replay, from a pool of 10 bytes."""
    variants = SimpleNamespace(key=None, switch=lambda key: setattr(variants, "key", key))
    idle = SimpleNamespace(activity=0, elements=0, leave=lambda: None)
    timer = timing.Timer(variants, idle, idle, idle)
    peak = SimpleNamespace(bytes=100, watching=contextlib.nullcontext, held_by_cuda_graphs=lambda: 10)
    timing.meters.PeakMemory = lambda _: peak
    running = None
    for keys in turns:
        steps = timer._traced(list(keys), 0, None, True, None)
        try:
            while True:
                next(steps)
                if running and running.isupper():  # a step's end shows once the next has its variant
                    timer._count_replay()
                running = variants.key
        except StopIteration as end:
            yield [reading["peak_bytes"] for reading in end.value]


def peaks_beside_a_rewrite():
    """The program holds a step's logits through the next: 50 bytes, unless they were left lazy."""
    variants, held = Variants("plain", Change().to_document(), print), 50
    variants.add("lazy", Change(rewrite="loss").to_document())
    variants.switch = lambda key: setattr(variants, "key", key)
    idle = SimpleNamespace(activity=0, elements=0, leave=lambda: None)
    peak = SimpleNamespace(bytes=0, watching=contextlib.nullcontext)
    timing.meters.PeakMemory = lambda _: peak
    steps = timing.Timer(variants, idle, idle, idle)._traced(["lazy", "plain", "lazy"], 0, None, False, None)
    try:
        while True:
            next(steps)
            peak.bytes, held = 100 + held, 50 * (variants.key == "plain")
    except StopIteration as end:
        return [reading["peak_bytes"] for reading in end.value]


def cancels(x):
    """In bfloat16 the 1 is lost."""
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return ((x.bfloat16() @ torch.eye(2) + 1) - x).to(torch.bfloat16)


def widened(graph, inputs):
    return compile_widened(None, graph, inputs)


large, small = torch.randn(2100, 2048), torch.randn(300, 200)
spoiled = large.clone()
spoiled[-1, -1] += 100
state = torch.get_rng_state()
found = {"one_element_of_millions": distance(large, spoiled)}
found["random_stream_untouched"] = torch.equal(state, torch.get_rng_state())
found["strides_do_not_matter"] = summarize(small) == summarize(small.T.contiguous().T)
torch.manual_seed(0)
found["one_percent_noise"] = distance(small, small + 0.01 * torch.randn_like(small)) / small.norm().item()
found["swap_changes_checksum"] = summarize(small)["checksum"] != summarize(small.flip(0))["checksum"]
found["not_finite"] = summarize(torch.tensor([1, math.nan, -math.inf], dtype=torch.bfloat16))["not_finite"]
marks = [(start, 1, "at::cuda::spin_kernel(long)") for start in (0, 50, 200)]
spans = [
    (5, 10, "triton_a"),
    (10, 10, "gemm"),
    (60, 10, "triton_a"),
    (70, 90, "ncclAllReduce"),
    (300, 5, "late"),
]
found["steps"] = times_between_marks(microseconds(*sorted(marks + spans)))
big = torch.full((2, 2), 4096.0, dtype=torch.bfloat16)
exact = torch.compile(cancels, backend=widened)(big)
found["widened"] = [cancels(big).sum().item(), exact.sum().item(), str(exact.dtype)]
found["turns"] = list(take_turns(Path(sys.argv[1])))
found["peaks"] = list(peaks_with_cuda_graphs("aBa", "CaC"))
found["peaks_beside_a_rewrite"] = peaks_beside_a_rewrite()
print(json.dumps(found))
