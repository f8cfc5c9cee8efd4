"""The lines of one module, as a reader collects them from a file."""

from __future__ import annotations

import base64
import hashlib
import re
from dataclasses import dataclass, field

# What torch logs before a module, in JIT and AOT compiles, and the other messages of the same logger.
OPENING = rb"(?:Output|AOT) (?:wrapper |kernel )?code: *$"
CLOSING = rb"[A-Z][\w -]{0,40} written to:? (?P<path>(?:.*?\b(?P<checksum>c[a-z2-7]{51})\.py)?.*)"
LAST_LINE = rb"    (?:compiled_module_main\(|print_performance\(lambda: call\()"  # the second is torch 2.0's

_RAY_REPEATS = b"x across cluster]"  # Ray prints one line for many that differ only in their numbers
_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127])


@dataclass(slots=True)
class LogMessage:
    start: int  # the line that announces it, or else its first
    rank: int | None = None
    compile_id: str | None = None
    announced: bool = False  # the log said that generated code follows
    logged: bool = True  # it came through a log, which can lose lines
    checksum: bytes | None = None  # torch's name for the file, or the MD5 of a trace's payload
    broken_off: bool = False  # the file ends inside its last line
    dropped_at: int | None = None  # where the log itself says that it dropped lines
    size: int = 0
    lines: list[bytes] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    def add(self, line: bytes, number: int) -> None:
        self.lines.append(line)
        self.numbers.append(number)

    def text(self) -> str:
        """The lines without stray bytes, or the progress bars that were drawn over them."""
        data = b"\n".join(self.lines)
        if b"\r" in data:
            data = re.sub(rb"\r.*", b"", data)
        if _RAY_REPEATS in data:
            self.dropped_at = self.numbers[data.count(b"\n", 0, data.index(_RAY_REPEATS))]
            data = re.sub(rb" \[repeated \d+%b.*" % re.escape(_RAY_REPEATS), b"", data)
        return data.translate(None, _CONTROLS).decode(errors="ignore").replace("\ufeff", "")

    def matches_checksum(self, text: str) -> bool:
        """True proves the text whole. False proves nothing: people edit paths out of their logs."""
        if self.checksum is None:
            return False
        if len(self.checksum) == 32:
            return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest().encode() == self.checksum
        digest = base64.b32encode(hashlib.sha256(text.strip().encode()).digest())
        return digest[:51].lower() == self.checksum[1:]
