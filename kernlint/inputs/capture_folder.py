"""Reading what `kernlint capture` writes."""

from __future__ import annotations

from pathlib import Path

import msgspec

from kernlint.errors import KernlintError
from kernlint.inputs.capture_files import FORMAT, MANIFEST, CaptureFiles
from kernlint.inputs.journal.facts import process_facts, run_facts
from kernlint.inputs.journal.reading import Journal, read_journals
from kernlint.model.process import ProcessFacts
from kernlint.model.source import Location, Skipped, SourceModule
from kernlint.probe.redaction import redact

VERSION = 2


class Manifest(msgspec.Struct):
    format: str = ""
    version: int | None = None
    kernlint: str | None = None
    loss: str | None = None  # why the capture may lack something
    failed: bool = False  # the captured program did


def has_content(path: str | Path) -> bool:
    """Whether there is anything to analyze: a graph, or a function that Dynamo gave up on."""
    return any(Path(path).glob("graphs/*.py")) or any(
        journal.compiler_events for journal in read_journals(CaptureFiles(path), [])
    )


def _read_manifest(files: CaptureFiles) -> Manifest:
    file = files.path(MANIFEST)
    try:
        manifest = msgspec.json.decode(files.read(MANIFEST), type=Manifest)
    except OSError as error:
        raise KernlintError(f"cannot read {file}: {error.strerror}") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise KernlintError(f"{file} is damaged ({error}): capture the program again") from error
    if (version := manifest.version) is None or manifest.format != FORMAT:
        raise KernlintError(f"{file} was not written by kernlint capture")
    if version > VERSION:
        raise KernlintError(
            f"{files.root} is a capture of version {version}, and this kernlint reads up to {VERSION}: "
            "upgrade it"
        )
    return manifest


def read_capture(
    files: CaptureFiles, skipped: list[Skipped]
) -> tuple[list[SourceModule], list[ProcessFacts]]:
    """One module for each distinct graph, and what each process saw. What is damaged goes to `skipped`."""
    manifest = _read_manifest(files)
    if manifest.loss:
        where = Location(files.path(MANIFEST), 1)
        skipped.append(Skipped(where, redact(manifest.loss), "program" if manifest.failed else "capture"))
    journals = read_journals(files, skipped)
    sightings: dict[str, list[Journal]] = {}
    for journal in journals:
        faults = (f"the probe could not record everything: {redact(fault)}" for fault in journal.faults)
        skipped += (Skipped(Location(journal.path, 1), reason, "capture") for reason in faults)
        for key in journal.graphs:
            sightings.setdefault(key, []).append(journal)
    for name in files.matching("graphs/*.py"):
        sightings.setdefault(Path(name).stem, [])  # its process was killed before it could describe it
    modules = []
    for key, seen in sightings.items():
        file = files.path(name := f"graphs/{key}.py")
        try:
            modules.append(_module(key, file, files.read(name), seen))
        except OSError as error:
            skipped.append(Skipped(Location(file, 1), f"cannot read this graph: {error.strerror}", "code"))
    return modules, [
        process_facts(journal) for journal in journals if journal.compiler_events or journal.observed
    ]


def _module(key: str, file: str, content: bytes, seen: list[Journal]) -> SourceModule:
    text = content.decode(errors="replace").replace("\r\n", "\n")
    lines = range(1, text.count("\n") + 2)
    if not seen:
        return SourceModule(text, file, lines)
    ranks = tuple(sorted({rank for journal in seen if (rank := journal.graphs[key].rank) is not None}))
    # Of the processes that loaded the graph, the first that ran it knows most.
    journal = max(seen, key=lambda journal: (bool(journal.calls(key)), key in journal.chosen))
    return SourceModule(text, file, lines, journal.graphs[key].compile_id, ranks, run_facts(journal, key))
