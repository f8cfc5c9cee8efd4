"""Feed damaged dumps to the readers and to `analyze`. Anything but a result or a KernlintError is a fault.

    python benchmarks/fuzz_inputs.py [--seconds 60] [--seed 0] [--keep FOLDER] [--readers-only] [DUMP...]

Each case has its own seed, so `--seed N --cases 1` repeats one.
"""

import argparse
import gzip
import io
import itertools
import json
import lzma
import os
import random
import re
import sys
import tarfile
import tempfile
import time
import traceback
import zipfile
from pathlib import Path

import kernlint
from kernlint.errors import KernlintError
from kernlint.inputs.read import read_inputs
from kernlint.inputs.sniff import may_hold_generated_code
from kernlint.inputs.streams import read_text

FIXTURES = Path(__file__).parent.parent / "fixtures"
LARGEST_SEED_BYTES = 400_000
SLOW_SECONDS = 10
SCRAPS = [
    *(b"\0", b"\xff", b"\r", b"\n", b"\t", b"\x1b[", b"'''", b'"""', b"```", b"(" * 300, b")", b"\\", b"#"),
    *(b"[__output_code] ", b"Output code: \n", b"[rank1]:", b'"has_payload"', b"#include <a>\n", b"9" * 5000),
    *(b"0", b"-1", b"None", b"1e999", b"()", b"[]", b"{}", b"''", b"s0", b"*args", b" // 0", b" ** 99999999"),
]


def damage(data, rng):
    at = rng.randrange(len(data) + 1)
    other = rng.randrange(len(data) + 1)
    kind = rng.randrange(8)
    if kind == 0:
        return rng.choice([data[:at], data[at:]])
    if kind == 1:
        return data[:at] + data[at + rng.choice([1, 10, 300, 5000]) :]
    if kind == 2:
        return data[:at] + data[other : other + rng.choice([5, 200, 3000])] + data[at:]
    if kind == 3:
        return data[:at] + rng.choice(SCRAPS) + data[at:]
    if kind == 4:
        lines = data.split(b"\n")
        line = lines.pop(rng.randrange(len(lines)))
        lines.insert(rng.randrange(len(lines) + 1), rng.choice([line, b""]))
        return b"\n".join(lines)
    # Swapping one word for another mostly leaves valid Python, which reaches deeper into the parser.
    words = [re.compile(rb"'\w+'|\w+").search(data, start) for start in (at, other)]
    if not all(words):
        return data
    return data[: words[0].start()] + rng.choice([words[1][0], rng.choice(SCRAPS)]) + data[words[0].end() :]


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("a.log"), data)
    return file.getvalue()


def tarred(data):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        member = tarfile.TarInfo("a.log")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def notebook(data):
    text = data.decode(errors="replace").splitlines(True)
    return json.dumps({"cells": [{"outputs": [{"text": text}], "source": []}]}, indent=1).encode()


ENVELOPES = [
    zipped,
    tarred,
    notebook,
    lambda data: gzip.compress(data, 1, mtime=0),
    lambda data: lzma.compress(data, preset=0),
    lambda data: data.decode(errors="replace").encode("utf-16"),
    lambda data: b"<pre>\n" + data.replace(b"<", b"&lt;"),
    lambda data: data.replace(b"[__output_code] ", b""),
]


def make_case(seeds, rng):
    data = rng.choice(seeds)
    if rng.random() < 0.6:
        data = re.sub(rb"(?m)^.*\[__output_code\] (?:Output code.*\n)?", b"", data)
    for _ in range(rng.choice([1, 3, 10, 40])):
        data = damage(data, rng)
    if rng.random() < 0.3:
        data = rng.choice(ENVELOPES)(data)
        for _ in range(rng.randrange(3)):
            data = damage(data, rng)
    return data


def run_case(path, analyze):
    may_hold_generated_code(path)
    try:
        for module in read_inputs([str(path)]).modules:
            assert len(module.lines) == module.text.count("\n")
        if analyze:
            kernlint.analyze(path)
    except KernlintError:
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dumps", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cases", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="where to save an input for each distinct fault")
    parser.add_argument("--readers-only", action="store_true")
    options = parser.parse_args()
    seeds = [read_text(path).encode() for path in options.dumps or sorted(FIXTURES.rglob("*.log*"))]
    seeds = [seed for seed in seeds if options.dumps or len(seed) < LARGEST_SEED_BYTES]
    faults = set()
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNLINT_CACHE_DIR"] = str(Path(folder) / "cache")
        path = Path(folder) / "case.log"
        for count, seed in enumerate(itertools.count(options.seed), 1):
            path.write_bytes(make_case(seeds, random.Random(seed)))
            started, fault = time.process_time(), None
            try:
                run_case(path, not options.readers_only)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                fault = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if time.process_time() - started > SLOW_SECONDS:
                fault = f"slow case {seed}"
            if fault and fault not in faults:
                faults.add(fault)
                print(f"seed {seed}: {fault}", flush=True)
                if options.keep:
                    options.keep.mkdir(parents=True, exist_ok=True)
                    (options.keep / f"seed-{seed}.log").write_bytes(path.read_bytes())
            if count == options.cases or time.monotonic() > deadline:
                break
    print(f"{count} cases, {len(faults)} distinct faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
