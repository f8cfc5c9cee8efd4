"""One file that is no archive: works out its form from its content, and reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from kernlint.inputs import exports, limits
from kernlint.inputs.envelopes import is_notebook, is_page, notebook_text, page_text
from kernlint.inputs.found import FoundModule, found_in
from kernlint.inputs.message import LAST_LINE, LogMessage
from kernlint.inputs.scan import as_plain_text, scan_log
from kernlint.inputs.sniff import is_generated_python, is_saved_log, is_wrapper
from kernlint.inputs.streams import Chunks, peek, whole
from kernlint.inputs.torch_warnings import WarningReader

_SOURCE_NAME = r"\.(?:pyi?|cpp)(?:\.(?:gz|xz|zst|bz2))*$"
_SOURCE_START = (
    rb'\s*(?:# AOT ID|# kernel path|from (?:ctypes|torch)|import (?:triton|torch)|r?"""|#include|@\w)'
)
_LARGEST_UNNAMED_SOURCE = 16 << 20  # beyond this it may be a log that starts with code, and is streamed
_SAMPLE_BYTES = 1 << 16


def read_document(name: str, chunks: Chunks, warnings: WarningReader) -> Iterator[FoundModule]:
    """`chunks` are UTF-8. If they are a log, `warnings` reads it too."""
    incidental: list[FoundModule] = []
    sound: set[bytes] = set()
    has_wrapper = False
    for message in _messages(name, chunks, warnings):
        found = found_in(name, message, sound)
        if found and found.incidental:
            incidental.append(found)
        elif found:
            has_wrapper = has_wrapper or (message.announced and is_wrapper(found.module.text))
            yield found
    if not has_wrapper:
        yield from incidental


def _messages(name: str, chunks: Chunks, warnings: WarningReader) -> Iterator[LogMessage]:
    head, chunks = peek(chunks)
    if is_notebook(head):
        return _notebook_messages(name, chunks, warnings)
    if is_page(head):
        return _text_messages(name, iter([page_text(whole(name, "an HTML page", chunks))]), warnings)
    if layout := exports.csv_layout(head):
        return scan_log(name, exports.csv_messages(name, chunks, layout), warnings)
    if exports.is_one_line_of_json(head):
        return scan_log(name, exports.one_record_a_line(chunks), warnings)
    if b"\n" not in head and head.count(b"\r") > 10 and b"import t" in head:
        chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)  # lines that end in a bare CR
    return _text_messages(name, chunks, warnings)


def _notebook_messages(name: str, chunks: Chunks, warnings: WarningReader) -> Iterator[LogMessage]:
    text, numbers = notebook_text(whole(name, "a notebook", chunks))
    for message in scan_log(name, iter([text]), warnings):
        message.start = numbers[message.start - 1]
        message.dropped_at = message.dropped_at and numbers[message.dropped_at - 1]
        message.numbers = [numbers[number - 1] for number in message.numbers]
        yield message


def _text_messages(name: str, chunks: Chunks, warnings: WarningReader) -> Iterator[LogMessage]:
    head, chunks = peek(chunks)
    named = re.search(_SOURCE_NAME, name) is not None
    if not named and not re.match(_SOURCE_START, as_plain_text(head[:4096])):
        return scan_log(name, chunks, warnings)
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk)
        size += len(chunk)
        if size > (limits.MODULE_BYTES if named else _LARGEST_UNNAMED_SOURCE):
            sample = head.decode(errors="ignore")
            if named and not is_saved_log(sample) and is_generated_python(sample):
                limits.check_module_size(name, size)
            return scan_log(name, chain(pieces, chunks), warnings)
    data = as_plain_text(b"".join(pieces))
    may_hold_more = not named and (b"\n```" in data or data.count(b"\nfrom ctypes import c_void_p") > 1)
    if may_hold_more or is_saved_log(data.decode(errors="ignore")):
        return scan_log(name, iter(pieces), warnings)
    return _source_messages(name, data)


def _source_messages(name: str, data: bytes) -> Iterator[LogMessage]:
    """A source file is taken as it stands. It may be several wrappers, one after another."""
    ends = [match.end() for match in re.finditer(rb"\n%b.*\n" % LAST_LINE, data)]
    number = 1
    for start, end in zip([0, *ends], [*ends, len(data)], strict=True):
        if is_generated_python(data[start : start + _SAMPLE_BYTES].decode(errors="ignore")):
            limits.check_module_size(name, end - start, data.count(b"\n", start, end))
        lines = data[start:end].split(b"\n")
        numbers = list(range(number, number + len(lines)))
        yield LogMessage(number, logged=False, broken_off=lines[-1] != b"", lines=lines, numbers=numbers)
        number += len(lines) - 1
