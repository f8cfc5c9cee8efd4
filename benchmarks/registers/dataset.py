"""The compiled labels, with the source of each kernel, so that fitting and scoring need no torch."""

import json
import lzma
from pathlib import Path
from typing import NamedTuple

from kernlint.analysis.cards import find_card
from kernlint.analysis.occupancy import register_budget
from kernlint.files import write_atomically
from kernlint.model.config import SPILL_THRESHOLD_WORDS, LaunchConfig
from kernlint.model.kernel import Kernel
from kernlint.model.source import SourceModule
from kernlint.parse.module import parse_module
from kernlint.parse.syntax import Syntax

ROOT = Path(__file__).resolve().parents[2]
LABELS = Path(__file__).with_name("labels.json.xz")
VERSION = 1
KINDS = ("mix_order", "pointwise", "reduction", "persistent_reduction")
# Why a config was compiled: it is near the budget, Inductor would try it, or it is elsewhere in the grid.
PICKS = ("near", "default", "far")
# Every card that kernlint knows has the same register file, so one gives the budget for all.
CARD = find_card("H200")


class Label(NamedTuple):
    """One kernel under one config, as compiled."""

    program: str
    kernel: Kernel
    config: LaunchConfig
    pick: str  # one of PICKS
    torch: str
    cc: int
    registers: int
    spill_words: int

    @property
    def budget(self):
        return register_budget(CARD, 32 * self.config.num_warps)

    @property
    def spills(self):
        return self.spill_words > SPILL_THRESHOLD_WORDS


def read_records(path=LABELS):
    """[{"program", "source", "labels": [...]}], a record a distinct kernel."""
    stored = json.loads(lzma.decompress(path.read_bytes()))
    if stored["version"] > VERSION:
        raise SystemExit(f"{path} has version {stored['version']}; this script reads up to {VERSION}")
    return stored["kernels"]


def write_records(records, path=LABELS):
    text = json.dumps({"version": VERSION, "kernels": records}, separators=(",", ":"))
    write_atomically(path, lzma.compress(text.encode()))


def config_of(label):
    return LaunchConfig(label["blocks"], label["num_warps"], label["num_stages"])


def load_labels(records):
    syntax, labels = Syntax(), []
    for record in records:
        source = "import triton\n" + record["source"]
        module = SourceModule(source, record["program"], range(1, source.count("\n") + 2))
        (kernel,) = parse_module(module, syntax=syntax).kernels
        for label in record["labels"]:
            facts = (label[name] for name in ("pick", "torch", "cc", "registers", "spill_words"))
            labels.append(Label(record["program"], kernel, config_of(label), *facts))
    return labels
