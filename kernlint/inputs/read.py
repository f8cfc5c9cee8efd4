"""The entry point: paths in, distinct generated modules out."""

from __future__ import annotations

import lzma
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernlint.errors import KernlintError
from kernlint.model.source import Location, Skipped, SourceModule

HOW_TO_GET_A_DUMP = (
    "To get a dump, run `TORCH_LOGS=output_code python train.py 2> train.log` and give kernlint train.log."
)


@dataclass(frozen=True, slots=True)
class Inputs:
    modules: tuple[SourceModule, ...]
    skipped: tuple[Skipped, ...]  # generated code that was lost
    empty: tuple[Skipped, ...]  # given inputs that hold no generated code


def read_inputs(paths: Sequence[str]) -> Inputs:
    modules: list[SourceModule] = []
    empty = []
    for path in paths:
        try:
            data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        except OSError as error:
            raise KernlintError(f"cannot read {path}: {error.strerror}. {HOW_TO_GET_A_DUMP}") from error
        name = "<stdin>" if path == "-" else path
        text = (lzma.decompress(data) if path.endswith(".xz") else data).decode(errors="replace")
        found = _modules(name, text)
        modules += found
        if not found:
            empty.append(Skipped(Location(name, 1), "it holds no generated code"))
    return Inputs(tuple(modules), (), tuple(empty))


def _modules(path: str, text: str) -> list[SourceModule]:
    if "[__output_code]" not in text:
        generated = "triton_heuristics" in text or "async_compile" in text
        return [SourceModule(text, path, range(1, text.count("\n") + 2))] if generated else []
    modules = []
    body: list[str] = []
    lines: list[int] = []
    for number, line in enumerate(text.split("\n"), 1):
        prefix, marker, message = line.partition("[__output_code] ")
        if message.startswith("Output code:"):
            body, lines = [], []
        elif message.startswith("Output code written to"):
            if body:
                compile_id = prefix.rpartition("[")[2].strip("] ")
                modules.append(SourceModule("\n".join(body).rstrip() + "\n", path, lines, compile_id))
            body, lines = [], []
        elif marker:
            body.append(message)
            lines.append(number)
    return modules
