"""Run `kernlint verify` on programs whose behaviour on a Hopper card is known, and check what it concludes.

    python benchmarks/verify_on_gpu.py OUT [CASE ...] [--parallel N]

Run it with a Python that has kernlint, torch 2.11, transformers and timm. The cases are in `verify_fleet.py`,
`verify_faults.py` and `verify_jobs.py`. With --parallel, cases run side by side and take turns on the GPU.
OUT gets each verification's JSON result, text report and progress as soon as it ends.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import verify_faults
import verify_fleet
import verify_jobs

from kernlint.experiment.verify.result import read_result
from kernlint.report.verify.terminal import render_verification

PROGRAMS = Path(__file__).resolve().parent.parent / "fixtures" / "programs"
KERNLINT = [sys.executable, "-m", "kernlint"]
NEED_A_QUIET_HOST = ("efficientnet_serve", "bert_serve", "mpnet_train", "whisper_train", "short_budget")
TAKE_THE_CARD = ("one_copy_fits", "two_ranks")


class Bench:
    def __init__(self, out, scratch):
        self.out, self.scratch = out, scratch
        self.folders = {name: threading.Lock() for name in CASES}

    def earlier(self, name):
        return read_result(self.out / f"{name}.json")

    def verify(self, name, program, *options):
        """`NAME.SUFFIX` goes on in the folder of NAME, with the baseline that is there."""
        path, (folder, _, suffix) = self.out / f"{name}.json", name.partition(".")
        command = ["verify", "--dir", f"runs/{folder}", *["--resume"] * bool(suffix), "--format", "json"]
        with (self.out / f"{name}.progress").open("w") as log:
            words = [*KERNLINT, *command, "-o", path, *options, "--", *shlex.split(program)]
            subprocess.run(words, cwd=self.scratch, stderr=log)
        result = read_result(path)
        (self.out / f"{name}.txt").write_text(render_verification(result, ".kernlint-verify/result.json"))
        return result

    def fixed(self, name, script, program, rounds=1):
        """The row of a copy of `script` into which `fix` has written the result of NAME."""
        copy = f"fixed_{name}/{Path(script).name}"
        (self.scratch / copy).parent.mkdir(exist_ok=True)
        shutil.copy(self.scratch / script, self.scratch / copy)
        with (self.out / f"{name}.fix.txt").open("w") as log:
            command = [*KERNLINT, "fix", "--from", self.out / f"{name}.json", "--write", copy]
            subprocess.run(command, cwd=self.scratch, stdout=log, stderr=log, check=True)
        options = ["--max-remedies", "0", "--rounds", str(rounds), "--against", program.replace(script, copy)]
        return self.verify(f"{name}.fixed", program, *options).variants[1]


CASES = {**verify_fleet.CASES, **verify_faults.CASES, **verify_jobs.CASES}


def run_case(name, bench):
    began, passed = time.monotonic(), True
    try:
        for claim, holds in CASES[name](bench):
            passed = passed and bool(holds)
            print(
                f"{'ok  ' if holds else 'MISS'} {name}: {claim} ({time.monotonic() - began:.0f} s)",
                flush=True,
            )
    except Exception as error:
        print(f"MISS {name}: {error!r}", flush=True)
        return False
    return passed


def in_groups(names, parallel):
    """The cases that can run side by side, each group with its number of lanes."""
    quiet = [name for name in names if name in NEED_A_QUIET_HOST]
    apart = [name for name in names if name in TAKE_THE_CARD]
    # Coordinate descent takes hundreds of short turns, and would queue for each behind any other case.
    tuned = [name for name in names if name.endswith(".tuned")]
    rest = [name for name in names if name not in (*quiet, *apart, *tuned)]
    return (
        (quiet, min(parallel, 3)),
        (rest, parallel),
        (apart, 1),
        (tuned, parallel if parallel == 1 else len(tuned)),
    )


def run_group(names, lanes, bench):
    """For a quiet host each lane has cores of its own, which the processes that its thread starts inherit."""
    cores, lanes = sorted(os.sched_getaffinity(0)), min(lanes, len(names))
    shares = [
        cores[lane % len(cores) :: lanes] if names[0] in NEED_A_QUIET_HOST else cores for lane in range(lanes)
    ]

    def run_in_its_folder(name):
        with bench.folders[name.removesuffix(".fixed")]:
            return run_case(name, bench)

    with ThreadPoolExecutor(lanes, initializer=lambda: os.sched_setaffinity(0, shares.pop())) as pool:
        return all(list(pool.map(run_in_its_folder, names)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--parallel", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--scratch", type=Path, help="where caches and logs go; a new folder by default")
    options = parser.parse_intermixed_args()
    options.out.mkdir(parents=True, exist_ok=True)
    scratch = options.scratch or Path(tempfile.mkdtemp(prefix="verify-on-gpu-"))
    shutil.copytree(PROGRAMS, scratch, dirs_exist_ok=True)
    print(f"caches and logs: {scratch / 'runs'}")
    bench = Bench(options.out.resolve(), scratch)

    groups = in_groups(options.cases or CASES, options.parallel)
    passed = [run_group(names, lanes, bench) for names, lanes in groups if names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
