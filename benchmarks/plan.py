"""How long `kernlint plan` takes, and whether its answers hold on an H100.

    python benchmarks/plan.py make OUT --python ENV [NAME ...]    # with no GPU
    python benchmarks/plan.py check OUT [NAME ...]                # on the card, with that torch

The programs are those of `fixtures/programs/training/sized.py`. `check` runs each planned batch, and the
smallest batch that would put the plan under 95% of the largest. The first must run and the second must not.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent.parent / "fixtures" / "programs" / "training" / "sized.py"
NAMES = ("qwen2", "distilbert", "granite", "bart", "gpt2", "llama", "resnet18", "deit")
MOST_CAPTURES, LEAST_SHARE, TIME_ERROR, PEAK_ERROR = 4, 0.95, 0.1, 0.03


def seconds(*arguments):
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "kernlint", *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - began


def planned(folder, name):
    """The plan, and the point of its answer."""
    [plan] = json.loads((folder / f"{name}.json").read_text())["plans"]
    return plan, next(point for point in plan["points"] if point["value"] == plan["largest"])


def make(name, options):
    flags, command = ["--gpu", "h100", "--python", options.python], ["--", "python", PROGRAM, name]
    output = ["--format", "json", "-o", options.out / f"{name}.json"]
    whole = seconds("plan", *flags, *output, "--vary", "BATCH=1..16384", *command, "{BATCH}")
    plan, _ = planned(options.out, name)
    with tempfile.TemporaryDirectory() as folder:
        one = seconds("capture", *flags, "-o", folder, *command, plan["largest"])
    captures = sum(point["captured"] for point in plan["points"])
    print(f"| `{name}` | {plan['largest']} | {captures} captures | {whole:.0f} s | {one:.0f} s for one |")
    return whole < MOST_CAPTURES * one


def measured(name, batch):
    """None if the card is too small."""
    done = subprocess.run([sys.executable, PROGRAM, name, str(batch)], capture_output=True, text=True)
    if done.returncode and "out of memory" not in done.stderr:
        sys.exit(done.stderr)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def check(name, options):
    plan, point = planned(options.out, name)
    if (real := measured(name, plan["largest"])) is None:
        print(f"| `{name}` | {plan['largest']} does not run |")
        return False
    larger = math.floor(plan["largest"] / LEAST_SHARE) + 1
    is_near = measured(name, larger) is None
    slower, higher = (point[figure] / real[figure] - 1 for figure in ("step_us", "peak_bytes"))
    verdict = f"{larger} {'does not' if is_near else 'runs too'}"
    print(f"| `{name}` | {plan['largest']} runs, {verdict} | time {slower:+.1%} | peak {higher:+.1%} |")
    return is_near and abs(slower) <= TIME_ERROR and abs(higher) <= PEAK_ERROR


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=("make", "check"))
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--python", default=sys.executable, help="with torch 2.11, transformers and timm")
    options = parser.parse_intermixed_args()
    options.out.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    stage = make if options.stage == "make" else check
    met = [stage(name, options) for name in options.names or NAMES]
    print(f"{sum(met)} of {len(met)} meet the targets")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
