"""Times each eager operator of some programs on a GPU, for `fixtures/fleet/eager`.

    TORCHDYNAMO_DISABLE=1 python -m benchmarks.costs.record_eager OUT MODULE:FUNCTION ...

The modules are those of `fixtures/programs`. An operator is described as a capture would describe it.
"""

import bisect
import collections
import fcntl
import gc
import importlib
import json
import lzma
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernlint.probe.observe.operators import describe, written

PROGRAMS = Path(__file__).parents[2] / "fixtures" / "programs"
STEPS = 5


class Marking(TorchDispatchMode):
    """Puts each operator in a range of the trace that is named by its number."""

    def __init__(self):
        super().__init__()
        self.described = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch.profiler.record_function(f"#{len(self.described)}"):
            result = op(*args, **kwargs)
        self.described.append(
            json.dumps(describe(op, args, kwargs, written(op, args, kwargs, result), "cuda"))
        )
        return result


def work_by_operator(events):
    """The GPU's events, by the range that was open when they were issued."""
    marks = sorted(
        (e["ts"], e["ts"] + e["dur"], int(e["name"][1:]))
        for e in events
        if e.get("cat") == "user_annotation" and e["name"].startswith("#")
    )
    calls = (e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver"))
    issued = {e["args"]["correlation"]: e["ts"] for e in calls}
    work = collections.defaultdict(list)
    for event in events:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            at = issued.get(event["args"]["correlation"], 0)
            start, end, number = marks[bisect.bisect(marks, (at,)) - 1]
            if start <= at <= end:
                work[number].append(event)
    return work


def seconds(step):
    """Until the host has issued the step, and until the GPU has done it."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    step()
    issued = time.perf_counter()
    torch.cuda.synchronize()
    return issued - began, time.perf_counter() - began


def record(step):
    times = [seconds(step) for _ in range(STEPS)]
    with torch.profiler.profile() as profile, Marking() as marking:
        seconds(step)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        work = work_by_operator(json.loads(Path(file.name).read_text())["traceEvents"])
    alike = collections.defaultdict(list)
    for number, events in work.items():
        alike[marking.described[number]].append(events)
    operators = [
        {
            "operator": json.loads(described),
            "calls": len(calls),
            "us": round(statistics.median(sum(e["dur"] for e in events) for events in calls), 2),
            "kernels": dict(collections.Counter(e["name"][:90] for e in calls[0])),
        }
        for described, calls in alike.items()
    ]
    host_ms, step_ms = (1000 * min(column) for column in zip(*times, strict=True))
    facts = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    return facts | {"host_ms": host_ms, "step_ms": step_ms, "operators": operators}


def main(out, *programs):
    sys.path.append(str(PROGRAMS))
    for program in programs:
        module, _, name = program.partition(":")
        # The lock is that of `benchmarks/rewrites.py`, so that both can share a GPU.
        with Path(tempfile.gettempdir(), "fleet.lock").open("w") as lock:
            try:
                step = getattr(importlib.import_module(module), name)()
                fcntl.flock(lock, fcntl.LOCK_EX)
                result = record(step)
                Path(out, f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(result).encode()))
            except Exception:
                traceback.print_exc()
            step = None
            gc.collect()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
