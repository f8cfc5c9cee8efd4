"""A step's time inside the sandbox and outside it, alone and under torchrun.

    python benchmarks/sandbox_timing.py [--rounds N]

Run it on a GPU, with a Python that has kernlint and torch. The two kinds of run take turns.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
LAUNCHERS = {"python": [sys.executable], "1 rank, NCCL": [*TORCHRUN, "1"], "2 ranks, Gloo": [*TORCHRUN, "2"]}
ROWS = {"host-bound": 32, "GPU-bound": 32768}


def program(result):
    import torch

    ranks = int(os.environ.get("WORLD_SIZE", 0))
    layers = (layer for _ in range(4) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU()))
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    if ranks:
        torch.distributed.init_process_group("nccl" if ranks == 1 else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    compiled, optimizer, medians = (
        torch.compile(model, dynamic=False),
        torch.optim.SGD(model.parameters()),
        {},
    )
    for name, rows in ROWS.items():
        batch, times = torch.randn(rows, 1024, device="cuda", dtype=torch.bfloat16), []
        for _ in range(120):
            began = time.perf_counter()
            compiled(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - began)
        medians[name] = 1e3 * statistics.median(times[20:])
    if os.environ.get("RANK", "0") == "0":
        Path(result).write_text(json.dumps(medians))


def timed(launcher, folder, inside):
    from kernlint.runtime.child import run_command
    from kernlint.runtime.sandbox.policy import DEFAULT_POLICY
    from kernlint.runtime.sandbox.session import sandboxed

    result, began = folder / "result.json", time.perf_counter()
    result.unlink(missing_ok=True)
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    with sandboxed(DEFAULT_POLICY, [folder]) if inside else nullcontext() as sandbox:
        command = [*launcher, __file__, "--program", str(result)]
        run_command(command, sandbox=sandbox, env=caches, foreground=True)
    return {**json.loads(result.read_text()), "the whole run, s": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.program:
        program(options.program)
        return
    with tempfile.TemporaryDirectory() as folder:
        timed(LAUNCHERS["python"], Path(folder), True)  # fills the caches
        for name, launcher in LAUNCHERS.items():
            rounds = [
                [timed(launcher, Path(folder), inside) for inside in (False, True)]
                for _ in range(options.rounds)
            ]
            for figure in rounds[0][0]:
                outside, inside = (
                    " ".join(f"{run[figure]:.3f}" for run in side) for side in zip(*rounds, strict=True)
                )
                print(f"{name}, {figure}: outside {outside}; inside {inside}", flush=True)


if __name__ == "__main__":
    main()
