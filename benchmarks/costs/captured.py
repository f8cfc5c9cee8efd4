"""A step's GPU time and peak from a capture with no GPU, against an H100's, for the held-out models.

    python -m benchmarks.costs.captured OUT --python ENV

Unlike a log, a capture counts each graph's calls and sees the eager work. Captures that OUT holds are reused.
"""

import argparse
import json
import lzma
import sys
from pathlib import Path

import kernlint
from benchmarks.costs.recordings import FIXTURES, FOLDERS
from benchmarks.costs.score import STEP_ERROR
from kernlint.capturing.programs import capture_without_gpu

PEAK_ERROR, LEAST_SHARE = 0.03, 0.9


def errors(truth: dict, folder: Path, python: str) -> tuple[float, float]:
    if not folder.exists():
        capture_without_gpu(str(FIXTURES / "programs" / truth["program"]), truth["gpu"], folder, python)
    step = kernlint.analyze(folder, select=["out-of-memory"]).program.whole_step
    steady = max(phase.peak_bytes or 0 for phase in step.phase_totals if phase.per_step)  # as was measured
    return step.gpu_us / (1000 * truth["gpu_ms"]) - 1, steady / truth["peak_bytes"] - 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--python", required=True, help="with torch 2.11, transformers 5.17 and timm")
    options = parser.parse_args()
    found = []
    for path in sorted((FIXTURES / FOLDERS["held_out"]).glob("*.truth.json.xz")):
        name, truth = path.name.partition(".")[0], json.loads(lzma.decompress(path.read_bytes()))
        found.append(errors(truth, options.out / name, options.python))
        print("{:20} time {:+6.1%}  peak {:+6.1%}".format(name, *found[-1]), flush=True)
    times = sum(abs(time) <= STEP_ERROR for time, _ in found)
    peaks = sum(abs(peak) <= PEAK_ERROR for _, peak in found)
    print(f"of {len(found)}: {times} times within {STEP_ERROR:.0%}, {peaks} peaks within {PEAK_ERROR:.0%}")
    return 0 if times >= LEAST_SHARE * len(found) else 1


if __name__ == "__main__":
    sys.exit(main())
