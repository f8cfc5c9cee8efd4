"""torch's own warnings in a log: graph breaks, the recompile limit, and what CUDA graphs gave up on."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from kernlint.inductor import warnings
from kernlint.inputs.prefixes import last_torch_prefix, sender_of
from kernlint.model.process import CompilerEvent, CompilerEventKind, ProcessFacts
from kernlint.model.run import UserLine
from kernlint.model.source import Location

_SIGNS = tuple(sign.encode() for sign in warnings.SIGNS)
_LONGEST_LINE = 4096
_LONGEST_WARNING = 400  # lines of the log, among which other processes may write theirs
_MOST_EVENTS = 1000
_TAGS = re.compile(rb"^\S+:\d+\] ?(?:\[[!\d/_]+\] ?)?(?:\[__\w+\] ?)?")
_FRAME = re.compile(r'File "(.+)", line (\d{1,9}), in (.*)\n(?:(?! *File ") +(.*))?')
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]|^<frozen")
_TORCHS = re.compile(r"-packages[/\\]torch[/\\]")


@dataclass
class _OpenWarning:
    kind: CompilerEventKind
    start: int
    compile_id: str | None
    lines: list[str]


class WarningReader:
    """Reads one log, block by block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._open: dict[bytes, _OpenWarning] = {}  # by the prefix that torch repeats on each line, if any
        self._found: dict[object, CompilerEvent] = {}  # every rank gives the same warnings

    def wants(self, block: bytes) -> bool:
        return bool(self._open) or any(sign in block for sign in _SIGNS)

    def read(self, block: bytes, first: int) -> None:
        """`block` is whole lines of plain text, from line `first` on."""
        for number, line in enumerate(block.removesuffix(b"\n").split(b"\n"), first):
            if self._open or any(sign in line for sign in _SIGNS):
                self._read_line(line[-_LONGEST_LINE:], number)

    def finish(self) -> ProcessFacts | None:
        for prefix in list(self._open):
            self._close(prefix)
        events = sorted(self._found.values(), key=lambda event: event.location.line)
        return ProcessFacts(Location(self._name, 1), tuple(events)) if events else None

    def _read_line(self, line: bytes, number: int) -> None:
        torch = last_torch_prefix(line)
        rest = line[torch.end() :] if torch else line
        tags = _TAGS.match(rest)
        prefix = (torch[0] if torch else b"") + (tags[0].rstrip() if tags else b"")
        text = rest[tags.end() if tags else 0 :].decode(errors="replace").rstrip()
        opened = next((kind for kind, opening in warnings.OPENINGS.items() if opening.search(text)), None)
        for key, warning in list(self._open.items()):
            is_over = not key and not prefix and text and not text.startswith(warnings.CONTINUATIONS)
            if is_over or number > warning.start + _LONGEST_WARNING or (opened and key == prefix):
                self._close(key)
        if opened and (found := warnings.OPENINGS[opened].search(text)) and b"__output_code" not in prefix:
            compile_id = sender_of(line[: len(line) - len(rest) + (tags.end() if tags else 0)]).compile_id
            self._open[prefix] = _OpenWarning(opened, number, compile_id, [text[found.start() :]])
        elif prefix in self._open:
            self._open[prefix].lines.append(text)

    def _close(self, prefix: bytes) -> None:
        warning = self._open.pop(prefix)
        event = _compiler_event(warning, Location(self._name, warning.start))
        if event and len(self._found) < _MOST_EVENTS:
            self._found.setdefault((event.kind, event.reason, event.line, event.compile_id), event)


def _compiler_event(warning: _OpenWarning, location: Location) -> CompilerEvent | None:
    from kernlint.probe.redaction import redact_all  # most logs have no warning, and its patterns take time

    kind, text = warning.kind, "\n".join(redact_all(warning.lines)) + "\n"
    opening = warnings.OPENINGS[kind].search(text)
    count = int(opening[1]) if opening and opening.lastindex else None
    frames = [(_line(path, number, code), name) for path, number, name, code in _FRAME.findall(text)]
    if kind == "recompile-limit":
        function = warnings.LIMITED_FUNCTION.search(text)
        frames = [(_line(function[2], function[3], ""), function[1])] if function else []
    said = warnings.wording(kind, text)
    if kind == "graph-break":
        is_inside = frames and _TORCHS.search(frames[-1][0].path)
        if warnings.SKIPS_AN_OPTIMIZER.search(text) or (is_inside and warnings.is_asked_for(said.reason)):
            return None  # torch does this around an optimizer's step and its own hooks
        kind = "eager-frame" if warnings.runs_eagerly(text) else kind

    def foreignness(frame: tuple[UserLine, str]) -> tuple[bool, bool]:
        return bool(_INSTALLED.search(frame[0].path)), bool(_TORCHS.search(frame[0].path))

    line, function_name = min(reversed(frames), key=foreignness, default=(None, None))
    return CompilerEvent(
        kind, location, said.reason, line, function_name, warning.compile_id, count, said.details
    )


def _line(path: str, number: str, code: str) -> UserLine:
    return UserLine(
        path.removeprefix(os.path.join(os.getcwd(), "")), max(int(number), 1), code.strip() or None
    )
