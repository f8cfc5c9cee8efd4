"""Reading the folder that `kernlint capture` writes.

capture.json          the format's version
graphs/KEY.py         each generated module, as Inductor wrote it
processes/*.jsonl     a journal for each process; `probe.capture` writes them
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from kernlint.errors import KernlintError
from kernlint.model.config import LaunchConfig
from kernlint.model.run import ChosenConfig, RunFacts, UserLine
from kernlint.model.source import Location, Skipped, SourceModule

MANIFEST = "capture.json"
FORMAT = "kernlint-capture"
VERSION = 1

_T = TypeVar("_T")


@dataclass
class Journal:
    """All that one process recorded."""

    path: Path
    graphs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by key, in the order of compiling
    steps: dict[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # those that hold for all its graphs


def is_capture_folder(path: str | Path) -> bool:
    manifest = Path(path, MANIFEST)
    try:
        if not manifest.is_file():
            return False
        with manifest.open("rb") as file:  # a damaged one still counts, so that its reader can say so
            return FORMAT.encode() in file.read(1 << 16) or any(Path(path).glob("processes/*-*.jsonl"))
    except OSError:
        return False


def _check_manifest(path: str | Path) -> None:
    file = Path(path, MANIFEST)
    try:
        manifest = json.loads(file.read_bytes())
    except OSError as error:
        raise KernlintError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise KernlintError(f"{file} is damaged ({error}): capture the program again") from error
    version = manifest.get("version") if isinstance(manifest, dict) else None
    if not isinstance(version, int) or manifest.get("format") != FORMAT:
        raise KernlintError(f"{file} was not written by kernlint capture")
    if version > VERSION:
        raise KernlintError(
            f"{path} is a capture of version {version}, and this kernlint reads up to {VERSION}: upgrade it"
        )


def read_capture_folder(path: str | Path, skipped: list[Skipped] | None = None) -> list[SourceModule]:
    """One module for each distinct graph. What is damaged goes to `skipped`, or without it is an error."""
    _check_manifest(path)
    lost: list[Skipped] = []
    sightings: dict[str, list[tuple[dict[str, Any], Journal]]] = {}
    for journal in read_journals(path, lost):
        for key, record in journal.graphs.items():
            sightings.setdefault(key, []).append((record, journal))
    for file in sorted(Path(path, "graphs").glob("*.py")):
        sightings.setdefault(file.stem, [])  # its process was killed before it could describe it
    modules = []
    for key, seen in sightings.items():
        file = Path(path, "graphs", f"{key}.py")
        try:
            if not file.is_file():
                raise OSError(0, "it is missing from the capture")
            modules.append(_module(file, seen))
        except OSError as error:
            lost.append(Skipped(Location(str(file), 1), f"cannot read this graph: {error.strerror}"))
    if skipped is not None:
        skipped += lost
    elif lost:
        raise KernlintError(f"{lost[0].location}: {lost[0].reason}")
    return modules


def read_journals(path: str | Path, lost: list[Skipped]) -> list[Journal]:
    """By rank, then by when the process began."""
    journals = []
    for file in sorted(filter(Path.is_file, Path(path, "processes").glob("*.jsonl"))):
        journal, settings = Journal(file), {}
        for record in _records(file, lost):
            kind, key = record.get("record"), _get(record, "graph", str)
            if kind == "settings":
                settings = _get(record, "settings", dict) or {}
            elif kind == "graph" and key and re.fullmatch(r"\w{1,200}", key):
                journal.graphs[key] = {**record, "settings": settings if record.get("has_settings") else {}}
            elif kind == "chosen" and key in journal.graphs:
                journal.graphs[key]["chosen"] = record.get("chosen")
            elif kind == "steps":
                journal.steps = record
            elif kind == "faults":
                journal.faults = _texts(record, "faults")
            elif kind == "assumptions":
                journal.assumptions = _texts(record, "assumptions")
        journals.append(journal)
    return sorted(journals, key=lambda journal: min(journal_ranks(journal), default=-1))


def journal_ranks(journal: Journal) -> set[int]:
    return {rank for record in journal.graphs.values() if (rank := _get(record, "rank", int)) is not None}


def _records(file: Path, lost: list[Skipped]) -> Iterator[dict[str, Any]]:
    try:
        *whole, _cut_off_by_a_kill = file.read_bytes().split(b"\n")
    except OSError as error:
        lost.append(Skipped(Location(str(file), 1), f"cannot read this journal: {error.strerror}"))
        return
    for number, line in enumerate(whole, 1):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield record
        else:
            lost.append(Skipped(Location(str(file), number), "this record of the capture is damaged"))


def _module(file: Path, seen: list[tuple[dict[str, Any], Journal]]) -> SourceModule:
    text = file.read_bytes().decode(errors="replace").replace("\r\n", "\n")
    lines = range(1, text.count("\n") + 2)
    if not seen:
        return SourceModule(text, str(file), lines)
    ranks = {rank for record, _ in seen if (rank := _get(record, "rank", int)) is not None}
    # Of the processes that loaded the graph, the first that ran it knows most.
    record, journal = max(seen, key=lambda one: (bool(_calls(file.stem, one[1])), "chosen" in one[0]))
    run = RunFacts(
        torch_version=_get(record, "torch", str),
        triton_version=_get(record, "triton", str),
        gpu_name=_get(record, "gpu", str),
        settings=record["settings"],
        matmul_precision=_get(record, "matmul_precision", str),
        calls_per_step=_calls(file.stem, journal),
        compile_site=_user_line(record.get("site")),
        chosen={name: found for name, raw in _items(record, "chosen") if (found := _chosen(raw))},
        user_lines={name: _user_lines(raw) for name, raw in _items(record, "kernel_lines")},
        assumptions=(*_texts(record, "assumptions"), *journal.assumptions),
        statement_lines={
            int(line): _user_lines(raw)
            for line, raw in _items(record, "statement_lines")
            if re.fullmatch(r"[0-9]{1,9}", line)
        },
        step=_get(journal.steps, "description", str),
        without_gpu=bool(record.get("without_gpu")),
    )
    return SourceModule(text, str(file), lines, _get(record, "compile_id", str), tuple(sorted(ranks)), run)


def _get(record: Any, name: str, kind: type[_T]) -> _T | None:
    value = record.get(name) if isinstance(record, dict) else None
    return value if isinstance(value, kind) else None


def _texts(record: Any, name: str) -> list[str]:
    return [text for text in _get(record, name, list) or () if isinstance(text, str)]


def _items(record: Mapping[str, Any], name: str) -> Iterator[tuple[str, Any]]:
    yield from (_get(record, name, dict) or {}).items()


def _calls(key: str, journal: Journal) -> float | None:
    calls = _get(journal.steps, "calls", dict)
    rate = None if calls is None else calls.get(key, 0)
    return float(rate) if isinstance(rate, (int, float)) and 0 <= rate < 1e12 else None


def _chosen(raw: Any) -> ChosenConfig | None:
    blocks, warps = _get(raw, "blocks", dict), _get(raw, "num_warps", int)
    if blocks is None or not warps or warps < 0 or not all(isinstance(size, int) for size in blocks.values()):
        return None
    config = LaunchConfig(blocks, warps, _get(raw, "num_stages", int) or 1)
    return ChosenConfig(
        config, *(_get(raw, name, int) for name in ("registers", "spill_words", "shared_bytes"))
    )


def _user_lines(raw: Any) -> tuple[UserLine, ...]:
    return tuple(filter(None, map(_user_line, raw if isinstance(raw, list) else ())))


def _user_line(raw: Any) -> UserLine | None:
    match raw:
        case [str(path), int(line), str(code)] if line > 0:
            return UserLine(path.removeprefix(os.path.join(os.getcwd(), "")), line, code or None)
    return None
