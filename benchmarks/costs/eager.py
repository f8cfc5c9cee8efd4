"""The eager operators that `record_eager.py` timed."""

import json
import lzma
from typing import NamedTuple

import msgspec

from benchmarks.costs.recordings import FIXTURES, FOLDERS
from kernlint.analysis.cards import find_card
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.step.work import as_call
from kernlint.model.graph import Call
from kernlint.model.observed import Operator
from kernlint.model.source import Location


class TimedCall(NamedTuple):
    call: Call
    us: float
    calls: int  # a step
    kernels: dict[str, int]  # of one call, by name


class EagerRecording(NamedTuple):
    program: str
    gpu: str
    host_us: float
    operators: list[TimedCall]

    @property
    def is_held_out(self) -> bool:
        return (FIXTURES / FOLDERS["held_out"] / f"{self.program}.log.xz").exists()

    @property
    def is_model(self) -> bool:
        return "_" in self.program

    @property
    def gpu_us(self) -> float:
        return sum(timed.us * timed.calls for timed in self.operators)

    def model(self, constants: CostConstants) -> CostModel:
        return CostModel(find_card(self.gpu), "highest", constants)


def load(program: str) -> EagerRecording:
    path = FIXTURES / "fleet" / "eager" / f"{program}.json.xz"
    stored = json.loads(lzma.decompress(path.read_bytes()))
    operators = [
        TimedCall(as_call(msgspec.convert(row.pop("operator"), Operator), Location(path.name, 1)), **row)
        for row in stored["operators"]
    ]
    return EagerRecording(program, stored["gpu"], 1000 * stored["host_ms"], operators)


def load_all() -> list[EagerRecording]:
    return [load(path.name.partition(".")[0]) for path in sorted((FIXTURES / "fleet" / "eager").iterdir())]
