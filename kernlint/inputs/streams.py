"""Any file as a stream of decompressed UTF-8 chunks."""

from __future__ import annotations

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from importlib import import_module
from itertools import chain
from typing import Any

from kernlint.errors import KernlintError
from kernlint.inputs import limits
from kernlint.text import format_bytes

CHUNK_BYTES = 1 << 20
Chunks = Iterator[bytes]

_COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd starts with a skippable frame
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECODERS = {"gzip": "gzip", "xz": "lzma", "bzip2": "bz2", "zstd": _ZSTD}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class DamagedError(KernlintError):
    """A compressed stream or an archive broke off. What came before is good."""

    def __init__(self, name: str, kind: str, error: Exception) -> None:
        self.problem = f"its {kind} data is " + (
            "cut off" if isinstance(error, EOFError) else f"damaged ({error})"
        )
        super().__init__(f"cannot read {name}: {self.problem}")


def read_text(path: str | os.PathLike[str]) -> str:
    return b"".join(text_chunks(path)).decode(errors="replace")


def text_chunks(path: str | os.PathLike[str]) -> Chunks:
    """A file as UTF-8, whatever its compression and byte-order mark. Line ends stay as they are."""
    name = os.fspath(path)
    limit = limits.UnpackLimit(name)
    chunks, _ = decompressed(name, file_chunks(name, limit), limit)
    return as_utf8(name, chunks)


def file_chunks(path: str, limit: limits.UnpackLimit) -> Chunks:
    """The stored bytes of a file, or of standard input for `-`."""
    if path == "-" and sys.stdin is None:
        return
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                limit.stored += len(chunk)
                yield chunk
    except (OSError, ValueError) as error:  # ValueError: a NUL in the path
        raise KernlintError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def peek(chunks: Chunks) -> tuple[bytes, Chunks]:
    """The first chunk, and the stream as it was."""
    head = next(chunks, b"")
    return head, chain([head], chunks)


def decompressed(name: str, chunks: Chunks, limit: limits.UnpackLimit, depth: int = 0) -> tuple[Chunks, int]:
    """The stream without its compression, known by content and not by name, and its new nesting depth."""
    while True:
        limits.check_nesting(name, depth)
        head, chunks = peek(chunks)
        kind = next((kind for magic, kind in _COMPRESSIONS.items() if head.startswith(magic)), None)
        if kind is None:
            return chunks, depth
        chunks = unpacked(name, kind, import_module(_DECODERS[kind]).open(as_file(chunks)).read1, limit)
        depth += 1


def unpacked(name: str, kind: str, read: Callable[[int], bytes], limit: limits.UnpackLimit) -> Chunks:
    """Full chunks from a decoder's `read`. If it breaks off, all that came before is yielded first."""
    pending = bytearray()
    while True:
        try:
            piece = read(CHUNK_BYTES)
        except Exception as error:  # each decoder has error types of its own
            if pending:
                yield bytes(pending)
            if isinstance(error, KernlintError):
                raise
            raise DamagedError(name, kind, error) from error
        limit.add(len(piece))
        pending += piece
        if pending and (not piece or len(pending) >= CHUNK_BYTES):
            yield bytes(pending)
            pending.clear()
        if not piece:
            return


def as_utf8(name: str, chunks: Chunks) -> Chunks:
    head, chunks = peek(chunks)
    encoding = next((known for mark, known in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    if re.match(rb"\0?(?:[\t-~]\0){16}", head):
        raise KernlintError(f"cannot read {name}: it is UTF-16 with no byte-order mark; save it as UTF-8")
    return map(str.encode, codecs.iterdecode(chunks, encoding, errors="ignore")) if encoding else chunks


def whole(name: str, kind: str, chunks: Iterable[bytes]) -> bytes:
    """All of a stream whose form cannot be read piece by piece."""
    data = io.BytesIO()
    for chunk in chunks:
        data.write(chunk)
        if data.tell() > limits.IN_MEMORY_BYTES:
            raise limits.LimitError(name, f"{kind} is limited to {format_bytes(limits.IN_MEMORY_BYTES)}")
    return data.getvalue()


def line_blocks(name: str, chunks: Chunks) -> Chunks:
    """Chunks that end at a line's end, but for the last. Of an overlong line, only the end is kept."""
    pending: list[bytes] = []
    size = 0
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join([*pending, chunk[:end]])
            pending, size = [], 0
        pending.append(chunk[end:])
        size += len(chunk) - end
        if size > limits.LINE_BYTES:
            if b"__output_code" in b"".join(piece[:1000] for piece in pending[:2]):
                limits.check_line_size(name, size)
            pending, size = [chunk], len(chunk)  # a progress bar can run for hours without a newline
    if size:
        yield b"".join(pending)


def as_file(chunks: Chunks) -> io.BufferedReader:
    return io.BufferedReader(_ChunkFile(chunks))


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size
