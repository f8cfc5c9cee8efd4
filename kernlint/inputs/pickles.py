"""Generated code inside the pickles of Inductor's and vLLM's caches. Nothing is unpickled."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernlint.inputs.message import LogMessage
from kernlint.inputs.sniff import has_tail, is_wrapper

# A long string is the opcode X, its length in four bytes, and its text in one piece.
_MODULE = re.compile(rb'(?s)X(...\0)(?=\n*(?:# AOT ID|from ctypes|r?"""))')


def is_pickled(head: bytes) -> bool:
    """A pickle, or an artifact that holds some. Most of its bytes may be text."""
    return b"\0" in head[:16] and re.search(rb"\x80[\x02-\x05]", head[:4096]) is not None


def pickled_modules(data: bytes) -> Iterator[LogMessage]:
    for found in _MODULE.finditer(data):
        code = data[found.end() : found.end() + int.from_bytes(found[1], "little")]
        if is_wrapper(text := code.decode(errors="ignore")) and has_tail(text):
            lines = code.split(b"\n")
            yield LogMessage(1, logged=False, lines=lines, numbers=[1] * len(lines))
