"""What a capture holds, and how its program ended."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kernlint.inputs.capture_files import CaptureFiles
from kernlint.inputs.journal.facts import process_facts
from kernlint.inputs.journal.reading import read_journals
from kernlint.runtime.child import Outcome
from kernlint.runtime.dependencies import Dependencies
from kernlint.runtime.sandbox.withheld import Withheld


@dataclass(frozen=True, slots=True)
class Captured:
    folder: Path
    graphs: int
    ranks: tuple[int, ...]
    steps: int | None
    step: str | None  # what was taken for one
    assumptions: tuple[str, ...]
    faults: tuple[str, ...]  # of the probe; the capture may lack something
    dependencies: Dependencies | None = None
    outcome: Outcome | None = None
    compiler_events: tuple[str, ...] = ()  # graph breaks, and frames that run eagerly
    kept_earlier: bool = False  # it had nothing, so `folder` still holds an earlier capture
    failure: str | None = None  # why the program failed
    gap: str | None = None  # why it may lack something, though the program did not fail
    withheld: Withheld = Withheld()


def summarize(folder: Path, outcome: Outcome) -> Captured:
    journals = read_journals(CaptureFiles(folder), [])
    assumed = [
        text for journal in journals for graph in journal.graphs.values() for text in graph.assumptions
    ]
    assumed += [text for journal in journals for text in journal.assumptions]
    steps = next((journal.steps for journal in journals if journal.steps), None)
    return Captured(
        folder=folder,
        graphs=len(list(folder.glob("graphs/*.py"))),
        ranks=tuple(sorted({rank for journal in journals for rank in journal.ranks})),
        steps=steps.count if steps else None,
        step=steps.description if steps else None,
        assumptions=tuple(dict.fromkeys(assumed)),
        faults=tuple(dict.fromkeys(fault for journal in journals for fault in journal.faults)),
        outcome=outcome,
        compiler_events=tuple(
            str(each) for journal in journals for each in process_facts(journal).compiler_events
        ),
        failure=_failure(outcome),
        gap=_gap(outcome),
    )


def _gap(outcome: Outcome) -> str | None:
    if outcome.interrupted:
        return "the capture was interrupted"
    if "restless" in outcome.notes:
        return "the program was stopped while it still compiled in every step; more `steps` let it go on"
    return next(iter(outcome.notes.get("gap", ())), None)


def _failure(outcome: Outcome) -> str | None:
    if refusals := outcome.notes.get("refusal"):
        return refusals[0]
    if outcome.stopped or outcome.interrupted:
        return None
    if outcome.timed_out:
        return f"it did not finish in {outcome.seconds:.0f} s"
    crashes = map(_crash, outcome.notes.get("crash", ()))
    told = next(filter(None, (*outcome.notes.get("failure", ()), *crashes)), None)
    return told or (f"it ended with status {outcome.status}" if outcome.status else None)


def _crash(report: str) -> str | None:
    """From what `faulthandler` wrote, which lists the innermost frame first."""
    for path, line in re.findall(r'File "(.+)", line (\d+)', report):
        if not re.search(r"/(site|dist)-packages/|/lib/python3|/kernlint/probe/|^<", path):
            cause = report.splitlines()[0].rpartition(": ")[2]
            return (
                f"{os.path.relpath(path)}:{line} crashed Python ({cause}). "
                "Native code, such as a CUDA extension, needs real tensors: capture the program on a GPU."
            )
    return None
