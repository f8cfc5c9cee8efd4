"""Modules whose lines carry no tag: TORCH_LOGS_FORMAT, torch 2.0, Markdown, and TORCH_TRACE payloads."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from kernlint.inputs.message import CLOSING, LAST_LINE, OPENING, LogMessage
from kernlint.inputs.prefixes import TORCH_PREFIX, Sender, pattern_for, sender_of
from kernlint.inputs.sniff import DECORATOR
from kernlint.inputs.trace import payload_message

_MODULE_START = rb"# AOT ID: \[|from ctypes import c_void_p, c_long"
_START = re.compile(
    rb"%b|# kernel path: |import triton$|@triton\.jit$|%b|\b\w{1,300} = async_compile\.\w+\("
    % (_MODULE_START, DECORATOR.encode())
)
_ANNOUNCED_START = re.compile(rb'r?"""$|#include [<"]|import torch$|' + _START.pattern)
_HINTS = re.compile(rb'import |# |@|async_compile|code:|code written|"""|#include')
_CODE = re.compile(
    rb"$|[ \t]+(?![ \t]|\d+%\|)|[#@)\]}]|r?'''|r?\"\"\"|Compile-time auto-tuning"
    rb"|(?:import|from|def|class|del|if|with|for|else|try|except|assert)\b"
    rb"|[A-Za-z_][\w.]*(?:\(|(?:, \w+)*(?:: [\w.]+)? = |=.*,$)"
)
_LAST_LINE = re.compile(LAST_LINE)
_NEW_MODULE = re.compile(_MODULE_START)
_CONTROL = re.compile(rb"(?P<opening>%b)|(?=Output code|Wrapper code|AOT wrapper)%b" % (OPENING, CLOSING))
_LONGEST_FRONT = 600
_MOST_OPEN = 2048
_PATIENCE_LINES = 20_000  # a module that gets no line for this long has ended


@dataclass(slots=True, eq=False)
class _UntaggedModule:
    message: LogMessage
    front: re.Pattern[bytes]
    launcher: bytes
    payload: bool = False
    in_cpp: bool = False


class UntaggedReader:
    """A module starts at a line that only generated code has. What precedes that line marks the rest."""

    def __init__(self, emit: Callable[[LogMessage], None]) -> None:
        self._emit = emit
        self._open: list[_UntaggedModule] = []  # the latest first
        self._announced: dict[bytes, LogMessage] = {}  # by launcher
        self._in_trace = False

    def messages(self) -> list[LogMessage]:
        return [entry.message for entry in self._open]

    def is_busy(self) -> bool:
        return bool(self._open or self._announced)

    def announce(self, sender: Sender, number: int) -> None:
        self.conclude(sender, None)
        self._announced[sender.launcher] = LogMessage(number, sender.rank, sender.compile_id, announced=True)

    def withdraw(self, sender: Sender) -> None:
        self._announced.pop(sender.launcher, None)

    def conclude(self, sender: Sender, checksum: bytes | None) -> None:
        for entry in [entry for entry in self._open if entry.launcher == sender.launcher]:
            # Without a launcher's label, this may be another process that has finished compiling.
            if checksum is None or entry.in_cpp:
                self._close(entry)

    def close_idle(self, number: int) -> None:
        for launcher, message in list(self._announced.items()):
            if number - message.start > _PATIENCE_LINES:
                self._emit(self._announced.pop(launcher))
        for entry in list(self._open):
            if number - (entry.message.numbers or [entry.message.start])[-1] > _PATIENCE_LINES:
                self._close(entry)

    def finish(self) -> None:
        for entry in self._open[::-1]:
            self._close(entry)
        for message in self._announced.values():
            self._emit(message)

    def read(self, line: bytes, number: int) -> None:
        for entry in self._open:
            front = entry.front.match(line)
            if front and self._continue(entry, line[front.end() :], number):
                return
            if entry.payload and TORCH_PREFIX.search(line):
                self._close(entry)
                break
        if self._in_trace and line.startswith(b"\t"):
            return
        if b'"has_payload"' in line:
            self._read_trace_record(line, number)
        elif _HINTS.search(line):
            self._look_for_start(line, number)

    def _continue(self, entry: _UntaggedModule, code: bytes, number: int) -> bool:
        """Add the line to this module if it belongs there."""
        if not entry.payload:
            if code.startswith((b"```", b"~~~")):
                self._close(entry)
                return True
            if b"\r" in code:
                code = _without_progress_bar(code)
            if entry.in_cpp:
                if TORCH_PREFIX.match(code) or _CONTROL.search(code):
                    return False
                entry.in_cpp = not code.startswith((b"'''", b'"""'))
            elif not _CODE.match(code) or _is_other_output(code):
                return False
            elif _NEW_MODULE.match(code) and _holds_code(entry):
                self._close(entry)
                return False
            else:
                entry.in_cpp = code.startswith((b"#include", b'extern "C"'))
        entry.message.add(code, number)
        if not entry.payload and _LAST_LINE.match(code):
            self._close(entry)
        return True

    def _read_trace_record(self, line: bytes, number: int) -> None:
        prefix = TORCH_PREFIX.search(line)
        if prefix is None or prefix.start() > _LONGEST_FRONT:
            return
        self._in_trace = True
        if message := payload_message(line[prefix.end() :], number):
            front = pattern_for(line[: prefix.start()] + b"\t")
            self._add(_UntaggedModule(message, front, b"trace", payload=True))

    def _look_for_start(self, line: bytes, number: int) -> None:
        line = line.rpartition(b"\r")[2]
        if control := _CONTROL.search(line):
            sender = sender_of(line[: control.start()])
            if control["opening"]:
                self.announce(sender, number)
            else:
                self.conclude(sender, control["checksum"])
            return
        start = (_ANNOUNCED_START if self._announced else _START).search(line, 0, 2 * _LONGEST_FRONT)
        if start is None or start.start() > _LONGEST_FRONT:
            return
        front = line[: start.start()]
        sender = sender_of(front)
        message = self._announced.pop(sender.launcher, None)
        if message is None and not _START.match(line, start.start()):
            return
        message = message or LogMessage(number, sender.rank, sender.compile_id)
        message.add(line[start.start() :], number)
        in_cpp = start[0].startswith(b"#include")
        self._add(_UntaggedModule(message, pattern_for(front), sender.launcher, in_cpp=in_cpp))

    def _add(self, entry: _UntaggedModule) -> None:
        self._open.insert(0, entry)
        if len(self._open) > _MOST_OPEN:
            self._close(self._open[-1])

    def _close(self, entry: _UntaggedModule) -> None:
        self._open.remove(entry)
        self._emit(entry.message)


def _holds_code(entry: _UntaggedModule) -> bool:
    """Whether a module's first line, met now, must start another. A docstring of kernels may precede it."""
    lines = entry.message.lines
    if lines[0].endswith(b'"""'):
        return any(_NEW_MODULE.match(line) for line in lines[:-2])
    return not (len(set(lines[:9])) <= 2 and lines[0].startswith(b"# AOT ID"))


def _is_other_output(code: bytes) -> bool:
    """Training output that could pass for an assignment, such as `loss = 0.31, lr = 1e-4`."""
    return re.match(rb"(?:loss|step|epoch|iter|lr)\w* = ", code) is not None


def _without_progress_bar(code: bytes) -> bytes:
    return re.sub(rb"^.*\r(?:.*?(?:it/s|s/it)[^\]]*\])?", b"", code.rstrip(b"\r"))
