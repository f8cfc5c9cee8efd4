"""Runs in a Python with torch, and prints what the probe's instruments make of known inputs."""

import fcntl
import json
import math
import sys
from pathlib import Path

import torch
from kernlint_probe.verify.meters import time_per_step
from kernlint_probe.verify.results import summarize
from kernlint_probe.verify.turns import Turns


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
steps = [(0, 10, "a"), (5, 10, "b"), (20, 90, "a"), (25, 10, "b"), (200, 10, "a"), (205, 10, "b")]
found["median_with_overlap"] = time_per_step(microseconds(*steps), 3)
found["mean_of_uneven_steps"] = time_per_step(microseconds((0, 10, "a"), (20, 10, "a"), (40, 10, "b")), 2)
found["turns"] = list(take_turns(Path(sys.argv[1])))
print(json.dumps(found))
