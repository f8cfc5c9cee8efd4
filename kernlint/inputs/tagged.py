"""Modules logged with torch's `[__output_code]` tag on every line, by any number of processes at once."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from kernlint.inputs.mangled import is_backwards
from kernlint.inputs.message import CLOSING, OPENING, LogMessage
from kernlint.inputs.prefixes import TORCH_PREFIX, Sender, last_torch_prefix, sender_of, without_leading_time
from kernlint.inputs.untagged import UntaggedReader

TAG = b"[__output_code]"
_OLD_TAGS = (b"__output_code: [DEBUG]", b"__output_code: [INFO]")  # torch 2.1 and 2.2
_OTHER_OPENING = (
    rb"(?:Output graph module|Serialized Extern Kernel Nodes|Generated \w+ Code|JIT wrapper .*): *$"
)
_CONTROL = re.compile(rb"(?P<opening>%b)|%b|(?P<other>%b)" % (OPENING, CLOSING, _OTHER_OPENING))
_DROPPED = re.compile(
    rb"(?i)(?:lines?|messages?|bytes?) (?:truncated|omitted|suppressed|dropped)|^\W*\.\.\.\W*$"
)
_CAPITALS = frozenset(bytes([letter]) for letter in range(ord("A"), ord("Z") + 1))


@dataclass(slots=True, eq=False)
class _TaggedModule:
    """A message that its sender has not ended yet."""

    sender: Sender
    message: LogMessage
    wanted: bool = True
    prefixes: list[bytes] = field(default_factory=list)
    interrupted: set[int] = field(default_factory=set)  # lines that another process wrote into
    strays: dict[int, bytes] = field(default_factory=dict)  # the untagged line just before a line of ours


class TaggedReader:
    """Sorts tagged lines by sender, and hands all other lines to `untagged`."""

    def __init__(self, emit: Callable[[LogMessage], None], untagged: UntaggedReader) -> None:
        self._emit = emit
        self._untagged = untagged
        self._open: dict[object, list[_TaggedModule]] = {}
        self._by_prefix: dict[bytes, _TaggedModule] = {}
        self._stray: bytes | None = None
        self._half_prefixes: deque[bytes] = deque(maxlen=8)

    def messages(self) -> list[LogMessage]:
        return [entry.message for entries in self._open.values() for entry in entries]

    def read(self, block: bytes, first_number: int) -> None:
        if b"__output_code: [" in block:
            for old in _OLD_TAGS:
                block = block.replace(old, TAG)
        known = self._by_prefix.get
        for number, line in enumerate(block.removesuffix(b"\n").split(b"\n"), first_number):
            parts = line.split(TAG)
            # Nearly every line is one more line of code after a prefix that was seen before.
            if len(parts) == 2 and self._stray is None and parts[1][1:2] not in _CAPITALS:
                entry = known(parts[0]) or known(without_leading_time(parts[0]))
                if entry is not None:
                    message = entry.message
                    message.lines.append(parts[1][1:])
                    message.numbers.append(number)
                    continue
            self._read_unusual(line, number)

    def finish(self) -> None:
        for entries in list(self._open.values()):
            for entry in list(entries):
                self._close(entry)

    def _read_unusual(self, line: bytes, number: int) -> None:
        if self._half_prefixes:
            line = self._with_first_half(line)
        prefix, tag, rest = line.partition(TAG)
        if not tag:
            self._stray = line
            self._untagged.read(line, number)
            return
        # Another process may have written into the middle of this line, and a third into that.
        *interrupted, last = rest.split(TAG)
        for piece in interrupted:
            intruder = last_torch_prefix(piece)
            end = intruder.start() if intruder else len(piece)
            if entry := self._read_tagged(prefix, piece[1:end], number):
                entry.interrupted.add(len(entry.message.lines) - 1)
            prefix = piece[end:]
        self._read_tagged(prefix, last[1:], number)

    def _with_first_half(self, line: bytes) -> bytes:
        """Rejoin a line that was interrupted inside its prefix."""
        for half in self._half_prefixes:
            prefix, tag, _ = (half + line).partition(TAG)
            if tag and prefix in self._by_prefix:
                self._half_prefixes.remove(half)
                return half + line
        return line

    def _read_tagged(self, prefix: bytes, text: bytes, number: int) -> _TaggedModule | None:
        stray, self._stray = self._stray, None
        torch = last_torch_prefix(prefix)
        if torch and torch.start() and self._is_half_prefix(prefix[: torch.start()]):
            self._half_prefixes.append(prefix[: torch.start()])
            prefix = prefix[torch.start() :]
        sender = sender_of(prefix)
        entry = self._by_prefix.get(prefix) or self._find(sender)
        if control := _CONTROL.match(text.partition(b"\r")[0]):
            self._read_control(control, entry, sender, number)
            return None
        if entry is None:
            if number == 1 and torch is None:
                return None  # the log starts inside this line's prefix
            entry = self._start(sender, number)
        key = prefix if TORCH_PREFIX.match(prefix) else without_leading_time(prefix)
        if key not in self._by_prefix and len(entry.prefixes) < 16:
            self._by_prefix[key] = entry
            entry.prefixes.append(key)
        if not entry.message.lines:
            self._untagged.withdraw(entry.sender)
        elif stray is not None:
            entry.strays[len(entry.message.lines)] = stray
        entry.message.add(text, number)
        return entry

    def _is_half_prefix(self, front: bytes) -> bool:
        """Launchers copy whole lines, so only a process that writes straight to the log is interrupted."""
        return any((known + TAG).startswith(front) and TORCH_PREFIX.match(known) for known in self._by_prefix)

    def _read_control(
        self, control: re.Match[bytes], entry: _TaggedModule | None, sender: Sender, number: int
    ) -> None:
        if entry and control["opening"] and is_backwards(entry.message):
            self._close(entry)  # it announces what came before it
            return
        if entry and (control["path"] is not None or entry.sender.front == sender.front):
            entry.message.checksum = control["checksum"]
            self._close(entry)
        if control["opening"]:
            self._start(sender, number)
            self._untagged.announce(sender, number)  # early releases tag only a message's first line
        elif control["other"]:
            self._start(sender, number).wanted = False
        else:
            self._untagged.conclude(sender, control["checksum"])

    def _find(self, sender: Sender) -> _TaggedModule | None:
        entries = self._open.get((sender.launcher, sender.process))
        if not entries:
            return None
        for entry in reversed(entries):
            if entry.sender.front == sender.front:
                return entry
        return max(reversed(entries), key=lambda entry: entry.sender.front in sender.front)

    def _start(self, sender: Sender, number: int) -> _TaggedModule:
        entry = _TaggedModule(sender, LogMessage(number, sender.rank, sender.compile_id, announced=True))
        self._open.setdefault((sender.launcher, sender.process), []).append(entry)
        return entry

    def _close(self, entry: _TaggedModule) -> None:
        key = (entry.sender.launcher, entry.sender.process)
        self._open[key].remove(entry)
        if not self._open[key]:
            del self._open[key]
        for prefix in entry.prefixes:
            del self._by_prefix[prefix]
        if entry.wanted and entry.message.lines:
            _mend(entry)
            self._emit(entry.message)


def _mend(entry: _TaggedModule) -> None:
    """A writer that was interrupted goes on with the rest of its line, untagged, and then its next line."""
    lines = entry.message.lines
    for index, stray in entry.strays.items():
        if _DROPPED.search(stray[:200]):
            entry.message.dropped_at = entry.message.numbers[index]
        elif index - 1 in entry.interrupted:
            lines[index - 1] += stray
        elif intruder := TORCH_PREFIX.search(lines[index - 1]):
            lines[index - 1] = lines[index - 1][: intruder.start()] + stray
