"""Compile kernels under many configs, and add what ptxas assigned to labels.json.xz.

    python benchmarks/registers/sweep.py --python ENV CAPTURES

The kernels are those of programs.py, whose captures are made once and kept in the folder CAPTURES, and those
of the fixtures of ENV's torch release. What is labelled already is not compiled again.
"""

import argparse
import itertools
import math
import random
import re
from collections import Counter
from pathlib import Path

from dataset import CARD, KINDS, LABELS, PICKS, config_of, read_records, write_records
from recorded import distinct_candidates, identity, kernels_in, recorded_programs

from kernlint.analysis.occupancy import register_budget
from kernlint.capturing.programs import capture_without_gpu
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.releases import parse_version
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Release
from kernlint.runtime.compile.batch import compile_configs
from kernlint.runtime.compile.toolchain import find_toolchain

POWERS = [1 << n for n in range(14)]
KERNELS_OF_A_KIND = 10  # that get extra configs, in one program; mix-order kernels all do
BATCH = 250


def captured_programs(folder, python):
    source = Path(__file__).with_name("programs.py")
    for name in sorted(re.findall(r"^@program\ndef (\w+)", source.read_text(), re.MULTILINE)):
        if not (folder / name).exists():
            capture_without_gpu(f"{source}:{name}", "h200", folder / name, python)
        yield name, folder / name


def distinct_kernels(programs):
    """Each kernel once, under the first program that has it."""
    found = {}
    for program, path in programs:
        for kernel in kernels_in(path):
            if kernel.kind in KINDS:
                found.setdefault(identity(kernel.source), (program, kernel))
    return found


def sampled_configs(kernel, default, count):
    """A random sample of the grid of block sizes and warps: {config: "near" or "far"}.

    `count` are near the budget, by a rough rule that is not the model. The rest of the grid is
    sampled at the same rate.
    """
    if kernel.kind == "mix_order":
        sizes = {"XBLOCK": [n for n in POWERS[:5] if n <= default.blocks["RSPLIT_SIZE"]]}
    else:
        hints = {f"{axis.upper()}BLOCK": hint for axis, hint in kernel.size_hints.items()}
        sizes = {name: [n for n in POWERS if n <= hints[name]] for name in default.blocks if name in hints}
    words_an_element = 2 + len(kernel.loads) * (0.3 if kernel.kind == "mix_order" else 0.6)
    words_an_element += len(kernel.accumulators) / 2
    near, far = [], []
    for *chosen, warps in itertools.product(*sizes.values(), POWERS[:6]):
        elements = math.prod(chosen) * kernel.constants.get("R0_BLOCK", 1) / (32 * warps)
        pressure = (20 + elements * words_an_element) / register_budget(CARD, 32 * warps)
        if 2 <= elements <= 128 and elements * len(kernel.ops) < 9000:  # more takes minutes to compile
            config = LaunchConfig({**default.blocks, **dict(zip(sizes, chosen, strict=True))}, warps)
            (near if 0.35 < pressure < 2.2 else far).append(config)
    draw = random.Random(str(identity(kernel.source)))
    draw.shuffle(near)
    rate = count / max(count, len(near))
    return dict.fromkeys(near[:count], "near") | {config: "far" for config in far if draw.random() < rate}


def plan(kernels, release, extra):
    """(kernel, config, why it was picked), the scarce mix-order kernels first."""
    jobs, seen = [], Counter()
    for program, kernel in random.Random(0).sample(list(kernels), len(kernels)):
        defaults = candidate_configs(kernel, release)
        seen[program, kernel.kind] += len(kernel.loads) > 1
        if kernel.kind == "mix_order":
            count = 2 * extra
        else:
            count = extra if len(kernel.loads) > 1 and seen[program, kernel.kind] <= KERNELS_OF_A_KIND else 0
        picks = sampled_configs(kernel, defaults[0], count) if defaults and count else {}
        jobs += [(kernel, *pick) for pick in (picks | dict.fromkeys(defaults, "default")).items()]
    return sorted(jobs, key=lambda job: (job[0].kind != "mix_order", PICKS.index(job[2])))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--extra", type=int, default=3, help="configs a kernel beyond the defaults")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--cc", type=int, default=90)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    version = parse_version(find_toolchain(options.python).torch)
    torch = "{}.{}".format(*version)
    captured = captured_programs(options.captures, options.python)
    kernels = distinct_kernels([*recorded_programs(version), *captured])
    records = {identity(record["source"]): record for record in (read_records() if LABELS.exists() else ())}

    def labels_of(kernel):
        key = identity(kernel.source)
        fresh = {"program": kernels[key][0], "source": kernel.source, "labels": []}
        return records.setdefault(key, fresh)["labels"]

    planned = plan(kernels.values(), Release(version, version), options.extra)
    if torch == "2.11":  # on the GPU, Inductor added some configs after seeing the first ones compiled
        known = {(identity(kernel.source), config) for kernel, config, _ in planned}
        added = (each for each in distinct_candidates() if each not in known)
        planned += [(kernels[key][1], config, "default") for key, config in added]
    jobs = [
        (kernel, config, pick)
        for kernel, config, pick in planned
        if kernel.kind in options.kinds
        and (config, torch, options.cc)
        not in [(config_of(x), x["torch"], x["cc"]) for x in labels_of(kernel)]
    ]
    for start in range(0, len(jobs), BATCH):
        batch = jobs[start : start + BATCH]
        pairs = [job[:2] for job in batch]
        compiled = compile_configs(pairs, options.cc, python=options.python, workers=options.workers)
        for kernel, config, pick in batch:
            if (resources := compiled.resources.get((kernel.digest, config))) is None:
                print(kernel.name, config, compiled.failures[kernel.digest, config])
                continue
            launch = {"blocks": config.blocks, "num_warps": config.num_warps, "num_stages": config.num_stages}
            used = {"registers": resources.registers, "spill_words": resources.spill_words}
            labels_of(kernel).append({**launch, "pick": pick, "torch": torch, "cc": options.cc, **used})
        write_records([record for record in records.values() if record["labels"]])
        print(f"{start + len(batch)} of {len(jobs)}", flush=True)


if __name__ == "__main__":
    main()
