"""The recorded programs that the cost model is fitted to and scored on."""

import json
import lzma
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import kernlint
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.traffic import launch_key
from kernlint.model.graph import Launch
from kernlint.model.kernel import Kernel

FIXTURES = Path(__file__).parents[2] / "fixtures"
FOLDERS = {"fleet": "fleet", "corpus": "dumps"}
FOLDERS |= {name: f"fleet/{name}" for name in ("later", "further", "operators", "held_out")}


class Timed(NamedTuple):
    """A kernel's launches at one size. Each counts with the least of its times, and `us` is their mean."""

    analysis: GraphAnalysis
    index: int
    kernel: Kernel
    launch: Launch
    us: float
    calls: float  # a step


@dataclass(frozen=True)
class Recording:
    name: str
    folder: str  # a key of FOLDERS
    truth: dict[str, Any]
    traced: ProgramAnalysis

    @property
    def program(self) -> str:
        """The same for all variants of a program, and for one workload at all its sizes."""
        name = self.name.partition(".")[0].replace("_loss_only", "_train")
        return self.truth["workload"] if self.folder == "corpus" else name

    @property
    def is_model(self) -> bool:
        """An ordinary model as its user wrote it, and not a variant or a program with a known fault."""
        return self.folder != "corpus" and self.name.endswith(("_train", "_serve", "_prefill"))

    @property
    def gpu_us(self) -> float:
        return 1000 * self.truth.get("gpu_ms", self.truth.get("gpu_busy_ms"))

    def launches(self) -> Iterator[Timed]:
        for analysis in self.traced.analyses:
            alike: dict[object, list[int]] = defaultdict(list)
            for index in analysis.profile.launches:
                alike[launch_key(analysis.kernel_at(index), analysis.graph.actions[index])].append(index)
            for indices in alike.values():
                us = statistics.mean(min(e.time_us for e in analysis.profile.launches[at]) for at in indices)
                index, calls = indices[0], len(indices) * self.traced.step.calls(analysis.graph.id)
                yield Timed(
                    analysis, index, analysis.kernel_at(index), analysis.graph.actions[index], us, calls
                )

    def analysed(self, constants: CostConstants, with_trace: bool = False) -> ProgramAnalysis:
        """Afresh, under other constants."""
        cards = {analysis.graph.id: analysis.card for analysis in self.traced.analyses}
        trace = self.traced.profile.trace if with_trace else None
        graphs = [analysis.graph for analysis in self.traced.analyses]
        return ProgramAnalysis(graphs, cards, trace, constants=constants)


def log_path(name: str, folder: str) -> Path:
    plain = FIXTURES / FOLDERS[folder] / f"{name}.log"
    return plain if plain.exists() else plain.with_name(f"{name}.log.xz")


def load(name: str, folder: str) -> Recording:
    stem = FIXTURES / FOLDERS[folder] / name
    truth = json.loads(lzma.decompress(Path(f"{stem}.truth.json.xz").read_bytes()))
    report = kernlint.analyze(log_path(name, folder), profile=f"{stem}.profile.json.gz", select=["host-sync"])
    return Recording(name, folder, truth, report.program)


def load_all() -> list[Recording]:
    return [
        load(path.name.removesuffix(".profile.json.gz"), folder)
        for folder, place in FOLDERS.items()
        for path in sorted((FIXTURES / place).glob("*.profile.json.gz"))
    ]
