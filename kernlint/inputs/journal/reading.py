"""A journal's records, gathered so that the latest of each kind stands."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from kernlint.inputs.capture_files import CaptureFiles
from kernlint.inputs.journal import records
from kernlint.model.observed import WatchedStep
from kernlint.model.source import Location, Skipped


@dataclass
class Journal:
    """All that one process recorded. Graphs are known by their keys."""

    path: str
    graphs: dict[str, records.GraphRecord] = field(default_factory=dict)  # in the order of compiling
    settings: dict[str, dict[str, object]] = field(default_factory=dict)
    chosen: dict[str, dict[str, records.LauncherRecord]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    inputs: dict[str, records.InputsRecord] = field(default_factory=dict)
    sizes: dict[str, records.SizesRecord] = field(default_factory=dict)
    usage: dict[str, records.UsageRecord] = field(default_factory=dict)
    steps: records.StepsRecord | None = None
    observed: list[records.StepRecord] = field(default_factory=list)
    watched: list[WatchedStep] = field(default_factory=list)
    growth: records.GrowthRecord = field(default_factory=records.GrowthRecord)
    # Each with its line of the journal.
    compiler_events: dict[object, tuple[int, records.CompilerEventRecord]] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()  # those that hold for all its graphs

    @property
    def ranks(self) -> set[int]:
        return {graph.rank for graph in self.graphs.values() if graph.rank is not None}

    def calls(self, key: str) -> float | None:
        return self.steps.calls.get(key, 0.0) if self.steps and self.steps.calls is not None else None


def read_journals(files: CaptureFiles, lost: list[Skipped]) -> list[Journal]:
    """By rank, then by when the process began."""
    journals = (_read(files, name, lost) for name in files.matching("processes/*.jsonl"))
    return sorted(journals, key=lambda journal: min(journal.ranks, default=-1))


def _read(files: CaptureFiles, name: str, lost: list[Skipped]) -> Journal:
    journal = Journal(files.path(name))
    settings: dict[str, object] = {}
    for number, record in _records(files, name, lost):
        match record:
            case records.SettingsRecord():
                settings = record.settings
            case records.GraphRecord():
                journal.graphs[record.graph] = record
                journal.settings[record.graph] = settings if record.has_settings else {}
            case records.ChosenRecord():
                journal.chosen[record.graph] = record.chosen
            case records.TimingRecord():
                journal.seconds.setdefault(record.graph, record.seconds)
            case records.InputsRecord():
                journal.inputs[record.graph] = record
            case records.SizesRecord():
                journal.sizes[record.graph] = record
            case records.UsageRecord():
                journal.usage[record.graph] = record
            case records.StepsRecord():
                journal.steps = record
            case records.StepRecord():
                # A step that has not ended is told again as it grows, and gives way to any later one.
                journal.observed = [*(step for step in journal.observed if step.ended), record]
            case records.WatchedRecord() if record.first == len(journal.watched):
                journal.watched += record.steps
            case records.GrowthRecord():
                journal.growth = record
            case records.CompilerEventRecord():
                journal.compiler_events[record.kind, record.compile_id, record.line] = number, record
            case records.FaultsRecord():
                journal.faults = record.faults
            case records.Assumptions():
                journal.assumptions = record.assumptions
    return journal


def _records(files: CaptureFiles, name: str, lost: list[Skipped]) -> Iterator[tuple[int, records.Record]]:
    file = files.path(name)
    try:
        *whole, _cut_off_by_a_kill = files.read(name).split(b"\n")
    except OSError as error:
        lost.append(Skipped(Location(file, 1), f"cannot read this journal: {error.strerror}", "capture"))
        return
    for number, line in enumerate(whole, 1):
        try:
            # Python's own reader, since a setting may be infinite, which JSON cannot say.
            yield number, msgspec.convert(json.loads(line), records.Record, str_keys=True)
        except (msgspec.ValidationError, ValueError, RecursionError):
            lost.append(Skipped(Location(file, number), "this record of the capture is damaged", "capture"))
