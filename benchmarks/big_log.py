"""Time and memory of reading large logs, each in a process of its own.

    python benchmarks/big_log.py [--gigabytes 1] [--analyze]

Targets: a 1 GB log needs under 300 MB and shows progress; eight ranks cost at most 1.5 times one.
"""

import argparse
import itertools
import lzma
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

DUMP = Path(__file__).parent.parent / "fixtures" / "dumps" / "decoder_recurrent.log.xz"
READ = (
    "import sys; from kernlint.inputs.read import read_inputs; print(len(read_inputs(sys.argv[1:]).modules))"
)
MEMORY_TARGET_MB = 300
RANKS_TARGET = 1.5


def write_long_log(path, log, size, line):
    filler = "".join(line.format(step=step) for step in range(20_000)).encode()
    middle = log.rindex("\n", 0, log.index("Output code written to")) + 1
    with path.open("wb") as file:
        for part in (log[:middle], log[middle:]):
            for _ in range(size // 2 // len(filler)):
                file.write(filler)
            file.write(part.encode())


def write_ranks(path, log, ranks):
    """Each rank has its own device and pid, and the ranks take turns line by line."""
    copies = []
    for rank in range(ranks):
        text = re.sub(r"(\.\d{6}) \d+ ", rf"\1 {4000 + rank} ", log)
        text = re.sub(
            r"(cuda:|index=|_DeviceGuard\(|set_device\(|raw_stream\(|stream)0", rf"\g<1>{rank}", text
        )
        copies.append([f"[rank{rank}]:{line}\n" for line in text.splitlines()])
    path.write_text("".join(itertools.chain.from_iterable(zip(*copies, strict=True))))


def measure(command):
    """CPU seconds, peak megabytes, and whether progress was shown."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    errors = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or "Traceback" in errors:
        sys.exit(errors)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, "reading" in errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--analyze", action="store_true", help="time all of `analyze`, not reading alone")
    options = parser.parse_args()
    arguments = ["-m", "kernlint", "analyze", "--no-cache"] if options.analyze else ["-c", READ]
    log = lzma.decompress(DUMP.read_bytes()).decode()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.log"
        command = [sys.executable, *arguments, str(path)]
        for title, line in (
            ("training output", "step {step} | loss 2.3026 | lr 3.0e-04 | 51234 tokens/s\n"),
            ("one giant line", "\r 40%|####      | {step}/20000 [00:01<00:02,  2.51it/s]"),
        ):
            write_long_log(path, log, int(options.gigabytes * 1e9), line)
            seconds, megabytes, shown = measure(command)
            print(
                f"{title}: {seconds:.1f} s, {megabytes:.0f} MB, progress {'shown' if shown else 'not shown'}"
            )
            missed |= megabytes > MEMORY_TARGET_MB
        times = {}
        for ranks in (1, 8):
            write_ranks(path, log, ranks)
            times[ranks] = min(measure(command)[0] for _ in range(5))
        print(f"one rank {times[1]:.2f} s, eight {times[8]:.2f} s: {times[8] / times[1]:.2f} times")
        missed |= options.analyze and times[8] > RANKS_TARGET * times[1]
    sys.exit(missed)


if __name__ == "__main__":
    main()
