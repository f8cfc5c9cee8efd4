"""A step's time inside the sandbox and outside it, alone and under torchrun.

    python benchmarks/sandbox_timing.py [--rounds N]

Run it on a GPU, with a Python that has kernlint and torch. All runs start together, and once they have
compiled they take turns, so that a drift of the machine meets each alike.
"""

import argparse
import fcntl
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
LAUNCHERS = {"python": [sys.executable], "1 rank, NCCL": [*TORCHRUN, "1"], "2 ranks, Gloo": [*TORCHRUN, "2"]}
RUNS = list(itertools.product(LAUNCHERS, ("outside", "inside")))
ROWS = {"host-bound": 32, "GPU-bound": 131072}


def program(result, rounds):
    import torch

    ranks, is_first = int(os.environ.get("WORLD_SIZE", 0)), os.environ.get("RANK", "0") == "0"
    layers = (layer for _ in range(4) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU()))
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    if ranks:
        torch.distributed.init_process_group("nccl" if ranks == 1 else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    compiled, optimizer = torch.compile(model, dynamic=False), torch.optim.SGD(model.parameters())

    def median_ms(rows):
        batch, times = torch.randn(rows, 1024, device="cuda", dtype=torch.bfloat16), []
        for _ in range(30):
            began = time.perf_counter()
            compiled(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - began)
        return 1e3 * statistics.median(times[5:])

    found = [{name: median_ms(rows) for name, rows in ROWS.items()}]  # it compiles, and does not count
    result.touch()
    while len(list(result.parent.glob("*.json"))) < len(RUNS):
        time.sleep(0.1)
    for _ in range(rounds):
        with (result.parent / "lock").open("w") as lock:
            if is_first:  # the other rank waits for this one
                fcntl.flock(lock, fcntl.LOCK_EX)
            found.append({name: median_ms(rows) for name, rows in ROWS.items()})
        time.sleep(0.01)  # another run's turn
    if is_first:
        result.write_text(json.dumps(found[1:]))
    while not all(each.stat().st_size for each in result.parent.glob("*.json")):
        time.sleep(0.1)  # ending would disturb the others


def timed(run, folder, rounds):
    from kernlint.runtime.child import run_command
    from kernlint.runtime.sandbox.policy import DEFAULT_POLICY
    from kernlint.runtime.sandbox.session import sandboxed

    (launcher, place), result = run, folder / f"{RUNS.index(run)}.json"
    settings = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with sandboxed(DEFAULT_POLICY, [folder]) if place == "inside" else nullcontext() as sandbox:
        command = [*LAUNCHERS[launcher], __file__, "--program", str(result), "--rounds", str(rounds)]
        run_command(command, sandbox=sandbox, env=settings)
    return json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--program", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.program:
        program(options.program, options.rounds)
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(RUNS)) as pool:
        found = pool.map(lambda run: timed(run, Path(folder), options.rounds), RUNS)
        for (run, rounds), name in itertools.product(zip(RUNS, found, strict=True), ROWS):
            times = [each[name] for each in rounds]
            spread = f"{min(times):.3f} to {max(times):.3f}"
            print(f"{', '.join(run)}, {name}: {statistics.median(times):.3f} ms ({spread})")


if __name__ == "__main__":
    main()
