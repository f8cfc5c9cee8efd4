"""How close the process's peak, captured with no GPU, is to the one measured on a GPU.

    python benchmarks/capture_fidelity.py --fleet --python PATH --keep DIR
    python benchmarks/process_peak/score.py DIR --python PATH

The first command captures the fleet's models. The second captures the loops of loops.py, unless DIR has them,
and compares every peak with `torch.cuda.max_memory_allocated()` over steady steps. The loops' are in
measured/, from `python loops.py NAME measured/NAME.json`.
"""

import argparse
import json
import lzma
import sys
from pathlib import Path

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from kernlint.errors import KernlintError
from kernlint.runtime.child import find_python

HERE = Path(__file__).resolve().parent
FLEET = HERE.parent.parent / "fixtures" / "fleet"
TOLERANCE, TARGET_SHARE = 0.05, 0.9


def truths(folder):
    """Of the ordinary models, with default settings."""
    for path in sorted(folder.glob("*.truth.json.xz")):
        name, truth = path.name.removesuffix(".truth.json.xz"), json.loads(lzma.decompress(path.read_bytes()))
        if "." not in name and "reports/" not in truth["program"]:
            yield name, truth


def is_close(name, truth, folder):
    try:
        step = kernlint.analyze(folder, select=["out-of-memory"]).program.whole_step
    except KernlintError as error:
        print(f"{name:24} {str(error).splitlines()[0]}")
        return False
    if step is None:
        print(f"{name:24} the capture holds no step")
        return False
    memory, measured = step.memory, truth["peak_bytes"]
    peak = max(phase.peak_bytes or 0 for phase in step.phase_totals if phase.per_step)  # without the setup
    error = peak / measured - 1
    bound = "" if memory.complete else ", a lower bound"
    sizes = f"{peak / 2**20:7.0f} MiB, measured {measured / 2**20:7.0f}"
    print(f"{name:24} {sizes}  {error:+6.1%}{bound}", flush=True)
    return abs(error) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--python", help="with torch 2.11")
    options = parser.parse_args()
    fleet = [is_close(name, truth, options.captures / name) for name, truth in truths(FLEET)]
    for name, truth in truths(FLEET / "later"):  # the target does not count these
        if (options.captures / name).exists():
            is_close(name, truth, options.captures / name)
    loops = []
    for path in sorted(HERE.glob("measured/*.json")):
        truth, folder = json.loads(path.read_text()), options.captures / path.stem
        if not folder.exists():
            command = [find_python(options.python), str(HERE / "loops.py"), path.stem]
            capture_without_gpu(command, truth["gpu"], folder, options.python)
        loops.append(is_close(path.stem, truth, folder))
    print(f"within {TOLERANCE:.0%}: {sum(fleet)} of {len(fleet)} models, {sum(loops)} of {len(loops)} loops")
    return 0 if sum(fleet) >= TARGET_SHARE * len(fleet) and loops and all(loops) else 1


if __name__ == "__main__":
    sys.exit(main())
