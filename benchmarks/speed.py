"""Times whole processes side by side against the speed targets.

python -m benchmarks.speed [--runs 7] [--python PYTHON_WITH_TRITON]
"""

import argparse
import lzma
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import dump_path

KERNLINT = str(Path(sys.executable).with_name("kernlint"))
EMPTY_CLICK = "import click\nclick.command()(lambda: None)()\n"


class Race(NamedTuple):
    title: str
    target: float
    command: list[str]
    reference: list[str]
    warm: bool = False  # whether kernlint's cache is kept between runs


def seconds(command: list[str], cache: str) -> float:
    environment = {**os.environ, "KERNLINT_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, env=environment, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


def distinct_copies(log: str, count: int) -> str:
    """The log `count` times over, with other names for its values, so that no kernel or line repeats."""
    return "".join(re.sub(r"(tmp|buf)(?=\d)", rf"\g<1>{copy + 1}0", log) for copy in range(count))


def on_ranks(log: str, count: int) -> str:
    return "".join(f"[rank{rank}]:{line}" for line in log.splitlines(keepends=True) for rank in range(count))


def races(folder: Path, python: str | None) -> list[Race]:
    log = lzma.decompress(dump_path("decoder_recurrent").read_bytes()).decode()

    def written(name: str, text: str) -> str:
        (folder / name).write_text(text)
        return str(folder / name)

    def analyze(name: str, text: str) -> list[str]:
        return [KERNLINT, "analyze", written(name, text), "--no-config"]

    plain = analyze("plain.log", log)
    baseline = [sys.executable, str(Path(__file__).with_name("libcst_baseline.py")), plain[2]]
    empty = [sys.executable, written("empty.py", EMPTY_CLICK), "--help"]
    found = [
        Race("cold analyze, against libcst alone", 1, plain, baseline),
        Race("cached analyze, against libcst alone", 0.2, plain, baseline, warm=True),
        Race("--help, against an empty click program", 1.5, [KERNLINT, "--help"], empty),
        Race(
            "eight ranks, against one",
            1.5,
            analyze("8.log", on_ranks(log, 8)),
            analyze("1.log", on_ranks(log, 1)),
        ),
        Race("ten times the distinct kernels", 12, analyze("x10.log", distinct_copies(log, 10)), plain),
    ]
    if python:
        found.append(
            Race("cached --compile, against plain", 2, [*plain, "--compile", "--python", python], plain, True)
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--python", help="also time a cached --compile with this Python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for number, race in enumerate(races(Path(name), arguments.python)):
            times = []
            for run in range(arguments.runs + 1):  # the first only warms up
                cache = f"{name}/cache-{number}-{0 if race.warm else run}"
                times.append((seconds(race.command, cache), seconds(race.reference, f"{cache}-reference")))
            ours, theirs = (statistics.median(column) for column in zip(*times[1:], strict=True))
            verdict = "met" if ours <= race.target * theirs else "MISSED"
            ratio = f"{ours:.3f} s / {theirs:.3f} s = {ours / theirs:.2f}"
            print(f"{race.title}: {ratio}; at most {race.target}: {verdict}", flush=True)


if __name__ == "__main__":
    main()
