"""The entry point: paths in, distinct generated modules out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernlint.errors import KernlintError
from kernlint.inputs import capture_files, limits
from kernlint.inputs.archives import tar_members, zip_members
from kernlint.inputs.capture_files import CaptureFiles, is_capture, is_capture_folder
from kernlint.inputs.diagnose import is_binary, why_empty
from kernlint.inputs.document import read_document
from kernlint.inputs.exports import has_json_records
from kernlint.inputs.folders import is_worth_reading, walk, with_ids_from_path
from kernlint.inputs.found import FoundModule, found_in
from kernlint.inputs.merge import DistinctModules
from kernlint.inputs.pickles import is_pickled, pickled_modules
from kernlint.inputs.streams import Chunks, DamagedError, as_utf8, decompressed, file_chunks, peek, whole
from kernlint.inputs.torch_warnings import WarningReader
from kernlint.model.process import ProcessFacts
from kernlint.model.source import Location, Skipped, SourceModule
from kernlint.progress import progress
from kernlint.text import plural

HOW_TO_GET_A_DUMP = (
    "To get a dump, run `TORCH_LOGS=output_code python train.py 2> train.log` and give kernlint train.log."
)
STDIN = "<stdin>"
# A rotated log can start with a long run of NULs, so a file that looks binary gets some patience.
_BINARY_PATIENCE_BYTES = 64 << 20
_OUTPUT_SUFFIXES = (".log", ".out", ".err")
_LOG_SUFFIXES = (*_OUTPUT_SUFFIXES, ".txt")


@dataclass(frozen=True, slots=True)
class Inputs:
    modules: tuple[SourceModule, ...]
    skipped: tuple[Skipped, ...]  # generated code that was lost, and files that could not be read
    empty: tuple[Skipped, ...]  # given inputs that hold no generated code
    processes: tuple[ProcessFacts, ...] = ()  # from captures, and from torch's warnings in logs


def read_inputs(paths: Sequence[str]) -> Inputs:
    """Read files, folders and archives; `-` is standard input. Raises KernlintError if one cannot be read."""
    for path in paths:
        if path != "-":
            _require(path)
    distinct = DistinctModules()
    unreadable: list[Skipped] = []
    empty = []
    processes: list[ProcessFacts] = []
    for path in dict.fromkeys(paths):
        reader = _InputReader(path, distinct)
        reason = reader.read()
        processes += reader.processes
        if reader.modules or reader.has_capture:
            unreadable += reader.unreadable
        else:
            unreadable += (item for item in reader.unreadable if item.loss in ("capture", "program"))
            empty.append(Skipped(Location(reader.name, 1), reason, "code" if reader.unreadable else None))
    modules, gaps = distinct.result()
    return Inputs(modules, (*gaps, *unreadable), tuple(empty), tuple(processes))


def files_in(folder: str) -> Iterator[str]:
    """Those that reading `folder` would read. A capture counts as one."""
    return walk(folder, is_capture_folder, lambda error: None)


def is_input_in(file: str, folder: str) -> bool:
    """Whether `file` is a log, a dump or part of a capture in `folder`. An earlier report is not."""
    for path in files_in(folder):
        if os.path.isdir(path):
            # A report may be kept in a capture folder, beside its manifest.
            parts = (
                part for part in Path(path).rglob("*") if part.parent != Path(path) or part.stem == "capture"
            )
            if any(part.is_file() and part.samefile(file) for part in parts):
                return True
        elif os.path.samefile(path, file):
            return path.endswith(_OUTPUT_SUFFIXES) or _holds_code(path)
    return False


def _holds_code(path: str) -> bool:
    try:
        return not read_inputs([path]).empty
    except KernlintError:
        return True  # a damaged archive may


def _require(path: str) -> None:
    """A mistyped path should not wait behind gigabytes of other input."""
    try:
        os.stat(path)
    except (FileNotFoundError, ValueError) as error:
        cause = "it is a broken link" if os.path.lexists(path) else "no such file or folder"
        raise KernlintError(f"cannot read {path}: {cause}. {HOW_TO_GET_A_DUMP}") from error
    except OSError as error:
        raise KernlintError(f"cannot read {path}: {error.strerror}") from error


class _InputReader:
    """Reads one given input. Each `_read` method returns what to say if it turns out to hold nothing."""

    def __init__(self, path: str, distinct: DistinctModules) -> None:
        self._path = path
        self._distinct = distinct
        self._advance: Callable[[int], None] = lambda done: None
        self._done = 0
        self._limit = limits.UnpackLimit(path)  # of the file that is being read
        self._no_whole_kernel: str | None = None
        self.name = STDIN if path == "-" else path
        self.modules = 0
        self.processes: list[ProcessFacts] = []
        self.has_capture = False  # one that tells of a function that was not compiled
        self.unreadable: list[Skipped] = []

    def read(self) -> str:
        is_folder = self._path != "-" and os.path.isdir(self._path)
        paths = list(walk(self._path, is_capture_folder, self._cannot_list)) if is_folder else [self._path]
        total = sum(os.path.getsize(path) for path in paths if path != "-" and os.path.isfile(path))
        with progress(f"reading {self.name}", total or None) as self._advance:
            reason = self._read_folder(paths) if is_folder else self._read_given_file()
        if self.unreadable and not self.modules:
            first = self.unreadable[0]
            reason += f" ({first.location.path}: {first.reason})"
        return self._no_whole_kernel or reason

    def _read_given_file(self) -> str:
        try:
            return self._read_file(self._path, self.name)
        except DamagedError as error:
            if not self.modules:
                raise
            self._note(self.name, f"{error.problem}, so any later graphs are lost")
            return ""

    def _read_folder(self, paths: list[str]) -> str:
        for path in paths:
            if os.path.isdir(path):
                self._read_capture(CaptureFiles(path))
                continue
            try:
                self._read_file(path, path)
            except KernlintError as error:
                self._give_up_on(path, error)
        if paths == [self._path]:
            return "it is a capture in which the program compiled nothing"
        return _why_no_files("folder", len(paths))

    def _read_capture(self, files: CaptureFiles) -> None:
        from kernlint.inputs.capture_folder import read_capture

        modules, processes = read_capture(files, self.unreadable)
        self.processes += processes
        self.has_capture |= any(process.compiler_events for process in processes)
        for module in modules:
            self._add(FoundModule(module), self.name)

    def _read_file(self, path: str, name: str) -> str:
        self._limit = limits.UnpackLimit(name)
        chunks = self._reported(file_chunks(path, self._limit))
        return self._read_stream(name, chunks, 0, path != "-" and os.path.isfile(path))

    def _read_stream(self, name: str, chunks: Chunks, depth: int, is_file: bool = False) -> str:
        chunks, depth = decompressed(name, chunks, self._limit, depth)
        head, chunks = peek(chunks)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            members = zip_members(name, name if is_file and not depth else chunks, self._limit)
        elif head[257:263] in (b"ustar\0", b"ustar "):
            members = tar_members(name, chunks, self._limit)
        elif is_pickled(head):
            return self._read_pickles(name, head, chunks)
        else:
            return self._read_text(name, as_utf8(name, chunks))
        return self._read_members(name, members, depth + 1)

    def _read_members(self, archive: str, members: Iterator[tuple[str, Chunks]], depth: int) -> str:
        def read(member: str, chunks: Chunks) -> None:
            try:
                self._read_stream(f"{archive}!{member}", self._reported(chunks, 0), depth)
            except KernlintError as error:
                self._give_up_on(f"{archive}!{member}", error)

        count = 0
        held: dict[str, dict[str, bytes]] = {}  # by folder. Its manifest may come last
        try:
            for member, chunks in members:
                count += 1
                if part := capture_files.PART_OF_A_CAPTURE.fullmatch(member):
                    held.setdefault(part[1] or "", {})[part[2]] = whole(archive, "a capture's file", chunks)
                elif is_worth_reading(member):
                    read(member, chunks)
        finally:  # what came before any damage still counts
            for folder, files in held.items():
                capture = CaptureFiles(f"{archive}!{folder}", files)
                if not is_capture(capture):
                    for name, content in files.items():
                        read(folder + name, iter([content]))
                elif not folder.endswith(f"{capture_files.DRAFT}/"):
                    self._read_capture(capture)
        return _why_no_files("archive", count)

    def _read_pickles(self, name: str, head: bytes, chunks: Chunks) -> str:
        for message in pickled_modules(whole(name, "a pickle", chunks)) if b"torch._inductor" in head else ():
            if found := found_in(name, message, set()):
                found.pickled = True
                self._add(found, name)
        return "it is a binary file"

    def _read_text(self, name: str, chunks: Chunks) -> str:
        head, chunks = peek(chunks)
        binary = is_binary(head)
        if binary and name != self.name and not name.endswith(_LOG_SUFFIXES):
            return ""
        if name != self.name and re.search(r"\.json(\.\w+)?$", name) and not has_json_records(head):
            return ""  # a trace, a data set or a compiler's notes, and no exported log
        tail = head
        damage: DamagedError | None = None

        def watched() -> Chunks:
            nonlocal tail, damage, binary
            size = 0
            try:
                for chunk in chunks:
                    tail, size = chunk or tail, size + len(chunk)
                    yield chunk
                    binary = binary and is_binary(chunk)
                    if binary and size > _BINARY_PATIENCE_BYTES:
                        return
            except DamagedError as error:
                damage = error  # the readers must first hand over what came before it

        warnings = WarningReader(name)
        for found in read_document(name, watched(), warnings):
            self._add(found, name)
        self.processes += filter(None, (warnings.finish(),))
        if damage:
            raise damage
        return why_empty(name, head, tail) if name == self.name and not self.modules else ""

    def _add(self, found: FoundModule, name: str) -> None:
        found.module = with_ids_from_path(found.module, name[len(self.name) :].replace("!", "/"))
        self._distinct.add(found)
        if found.is_usable:
            self.modules += 1
        else:
            self._no_whole_kernel = f"it holds no whole kernel: {found.gaps[0].reason}"

    def _reported(self, chunks: Chunks, weight: int = 1) -> Chunks:
        for chunk in chunks:
            self._done += weight * len(chunk)
            self._advance(self._done)
            yield chunk

    def _give_up_on(self, name: str, error: KernlintError) -> None:
        """One bad file costs nothing else in its folder or archive."""
        if isinstance(error, limits.LimitError):
            raise error
        problem = error.problem if isinstance(error, DamagedError) else str(error).partition(f"{name}: ")[2]
        self._note(name, f"this file was not read in full: {problem or error}")

    def _cannot_list(self, error: OSError) -> None:
        if error.filename == self._path:
            raise KernlintError(f"cannot read {self._path}: {error.strerror}") from error
        self._note(error.filename, f"this folder was not read: {error.strerror}")

    def _note(self, name: str, reason: str) -> None:
        self.unreadable.append(Skipped(Location(name, 1), reason, "code"))


def _why_no_files(kind: str, count: int) -> str:
    if count == 0:
        return f"the {kind} has no files that could hold generated code"
    return f"there is no generated code in the {kind} ({plural(count, 'file')} read)"
