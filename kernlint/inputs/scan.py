"""One pass over a log of any size."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from kernlint.inputs import limits
from kernlint.inputs.message import Message
from kernlint.inputs.streams import Chunks, line_blocks
from kernlint.inputs.tagged import TaggedReader
from kernlint.inputs.untagged import UntaggedReader

# A module cannot start or go on in a block that has none of these. Most of a long log is such blocks.
_SIGNS = (b"utput_code", b"utput code", b"inductor", b"import ", b"triton", b"AOT ")
_ESCAPE = rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])"


def scan_log(name: str, chunks: Chunks) -> Iterator[Message]:
    """Each module in the log, as soon as it has ended."""
    ended: list[Message] = []
    untagged = UntaggedReader(ended.append)
    tagged = TaggedReader(ended.append, untagged)
    number = 1
    block = b""
    for block in line_blocks(name, chunks):
        if untagged.messages() or any(sign in block for sign in _SIGNS):
            tagged.read(without_terminal_codes(block), number)
            for message in (*tagged.messages(), *untagged.messages()):
                _check_size(name, message, number)
        number += block.count(b"\n")
        untagged.close_idle(number)
        if block.endswith(b"\n"):
            yield from ended
            ended.clear()
    tagged.finish()
    untagged.finish()
    for message in ended:
        message.broken_off = not block.endswith(b"\n") and message.numbers[-1:] == [number]
        yield message


def without_terminal_codes(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = re.sub(_ESCAPE, b"", block)
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")  # a terminal in a terminal doubles it
    return block


def _check_size(name: str, message: Message, block_start: int) -> None:
    message.size += sum(map(len, message.lines[bisect_left(message.numbers, block_start) :]))
    # Each line costs memory beyond its text.
    limits.check_module_size(name, max(message.size, 32 * len(message.lines)))
