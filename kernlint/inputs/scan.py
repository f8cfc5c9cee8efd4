"""One pass over a log of any size."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from kernlint.inputs import limits
from kernlint.inputs.exports import Unwrapper
from kernlint.inputs.mangled import Rejoiner
from kernlint.inputs.message import LogMessage
from kernlint.inputs.streams import Chunks, line_blocks
from kernlint.inputs.tagged import TaggedReader
from kernlint.inputs.torch_warnings import WarningReader
from kernlint.inputs.untagged import UntaggedReader

# A module cannot start or go on in a block that has none of these. Most of a long log is such blocks.
_SIGNS = (
    *(b"output_code", b" code:", b"inductor_aot", b"# AOT ID", b"from ctypes"),
    *(b"import triton", b"@triton", b"# kernel path", b"async_compile."),
)
_BLOCK_BYTES = 1 << 16
_ESCAPE = rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])"


def scan_log(name: str, chunks: Chunks, warnings: WarningReader) -> Iterator[LogMessage]:
    """Each module in the log, as soon as it has ended."""
    ended: list[LogMessage] = []
    untagged = UntaggedReader(ended.append)
    tagged = TaggedReader(ended.append, untagged)
    number = 1
    block = b""
    for block in _as_logged(line_blocks(name, _small(chunks))):
        if warnings.wants(block):
            warnings.read(as_plain_text(block), number)
        if untagged.is_busy() or any(sign in block for sign in _SIGNS):
            tagged.read(as_plain_text(block), number)
            for message in (*tagged.messages(), *untagged.messages()):
                _check_size(name, message, number)
        elif tagged.messages():
            # The block's last line may be the rest of an interrupted line of code.
            last = block.rfind(b"\n", 0, -1) + 1
            tagged.read(as_plain_text(block[last:]), number + block.count(b"\n", 0, last))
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


def _as_logged(blocks: Chunks) -> Chunks:
    """Undo what an export or a terminal did to the lines, from the first block that torch wrote in."""
    unwrapper, rejoiner = Unwrapper(), Rejoiner()
    for block in blocks:
        is_torchs = b"output_code" in block or b"_inductor" in block or b"_dynamo" in block
        if is_torchs or unwrapper.has_records or rejoiner.width:
            block = rejoiner.rejoin(as_plain_text(unwrapper.unwrap(block)))
        if block:
            yield block
    if rest := rejoiner.release():
        yield rest


def _small(chunks: Chunks) -> Chunks:
    """Small blocks, so that one warning that mentions Triton does not get a megabyte read line by line."""
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK_BYTES):
            yield chunk[start : start + _BLOCK_BYTES]


def as_plain_text(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = re.sub(_ESCAPE, b"", block)
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")  # a terminal in a terminal doubles it
    if b"\xa0" in block:
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # copied from a web page
    return block


def _check_size(name: str, message: LogMessage, block_start: int) -> None:
    message.size += sum(map(len, message.lines[bisect_left(message.numbers, block_start) :]))
    limits.check_module_size(name, message.size, len(message.lines))
