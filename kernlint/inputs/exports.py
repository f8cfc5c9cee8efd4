"""Logs as clusters export them, with each line inside a record: JSON, CSV, logfmt or a container's format.

A record becomes its message on the same line, so that line numbers hold wherever a line has one record.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kernlint.errors import KernlintError
from kernlint.inputs import limits
from kernlint.inputs.envelopes import JSON_STRING, json_string
from kernlint.inputs.prefixes import TORCH_PREFIX
from kernlint.inputs.streams import Chunks, as_file

_KEY = r"(?:@?message|Message|MESSAGE|msg|log|textPayload|line|body|_raw)"
_IN_JSON = re.compile(rf'"(?:{_KEY}|field": ?"@message",\s*"value)" ?: ?({JSON_STRING})')
_IN_LOGFMT = re.compile(rf'(?:[\w.@/-]+=(?:{JSON_STRING}|[^\s"]*) +)*?{_KEY}=({JSON_STRING}|\S*)')
_IN_CONTAINER = re.compile(r"\d{4}-\S+ std(?:out|err) ([PF]) (.*)")
_SIGNS_OF_A_RECORD = (b'":', b'" :', b'="', b"stderr P ", b"stdout P ")
_REST_OF_A_RECORD = re.compile(r'\s*(?:[\[\]{},]+|"[^"]+" ?: .*)\s*')
_NEXT_RECORD = re.compile(rb'(?<=\},) ?(?=\{"[\w@]+":)')
_HEADER_LINES = 8
_DOCKER_PIECE = 16384  # Docker cuts a longer line into records of this size


class CsvLayout(NamedTuple):
    separator: str
    column: int  # of the messages


def csv_layout(head: bytes) -> CsvLayout | None:
    """From a header among the first lines. A program may print a table too, among plain lines of a log."""
    first_logged = TORCH_PREFIX.search(head)
    is_plain = first_logged is not None and head[first_logged.start() - 1 : first_logged.start()] == b"\n"
    for line in head[:4096].decode(errors="ignore").splitlines()[:_HEADER_LINES]:
        separator = max(",;\t", key=line.count)
        titles = [title.strip(' "') for title in line.split(separator)]
        key = _KEY if titles[1:] else "@?message"
        column = next((at for at, title in enumerate(titles) if re.fullmatch(key, title)), None)
        if column is not None and all(re.fullmatch(r"[\w@. -]*", title) for title in titles):
            return None if is_plain and column else CsvLayout(separator, column)
    return None


def csv_messages(name: str, chunks: Chunks, layout: CsvLayout) -> Chunks:
    import csv
    import io

    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    text = io.TextIOWrapper(as_file(chunks), "utf-8", errors="ignore", newline="")
    rows = csv.reader(text, delimiter=layout.separator)
    try:
        while batch := list(islice(rows, 1000)):
            messages = (row[layout.column] if layout.column < len(row) else "" for row in batch)
            yield "".join(message.removesuffix("\n") + "\n" for message in messages).encode()
    except csv.Error as error:
        raise KernlintError(f"cannot read {name}: line {rows.line_num} is not valid CSV ({error})") from error


def has_json_records(head: bytes) -> bool:
    return _IN_JSON.search(head.decode(errors="ignore")) is not None


def is_one_line_of_json(head: bytes) -> bool:
    return b"\n" not in head.strip() and head.lstrip().startswith((b"[", b"{"))


def one_record_a_line(chunks: Chunks) -> Chunks:
    """A JSON array may have no line ends, and a line is held in memory."""
    return (_NEXT_RECORD.sub(b"\n", chunk) for chunk in chunks)


class Unwrapper:
    """Replaces the records of one file by their messages, a block of whole lines at a time."""

    def __init__(self) -> None:
        self.has_records = False
        self._begun = ""  # a line that the next record goes on with
        self._is_next_value = False

    def unwrap(self, block: bytes) -> bytes:
        if not (self.has_records or any(sign in block for sign in _SIGNS_OF_A_RECORD)):
            return block
        return "\n".join(map(self._line, block.decode(errors="ignore").split("\n"))).encode(errors="ignore")

    def _line(self, line: str) -> str:
        if self._is_next_value:  # CloudWatch's query results give a field's name and its value a line each
            line = line.replace('"value"', '"message"', 1)
        self._is_next_value = line.rstrip().endswith('"field": "@message",')
        pieces = list(_messages(line))
        if not pieces:
            return "" if self.has_records and _REST_OF_A_RECORD.fullmatch(line) else line
        self.has_records = True
        text = self._begun + "\n".join(text for text, _ in pieces)
        is_whole = pieces[-1][1] or len(text) > limits.LINE_BYTES
        self._begun = "" if is_whole else text
        return text if is_whole else ""


def _messages(line: str, depth: int = 0) -> Iterator[tuple[str, bool]]:
    """Each with whether it ends its line. A collector may put a container's record inside one of its own."""
    if piece := _IN_CONTAINER.match(line):
        found = [(piece[2], piece[1] == "F")]
    else:
        pair = _IN_LOGFMT.match(line)
        records = [pair] if pair else list(_IN_JSON.finditer(line))
        # After torch's prefix, what looks like a record is the text of a plain line.
        if not records or (not pair and TORCH_PREFIX.search(line[: records[0].start()].encode())):
            return
        texts = [json_string(record[1]) if record[1].startswith('"') else record[1] for record in records]
        texts = [text for text in texts if "__output_code" in text] or texts
        found = [(text.removesuffix("\n"), len(text) != _DOCKER_PIECE or text[-1] == "\n") for text in texts]
    for text, is_whole in found:
        inner = list(_messages(text, depth + 1)) if is_whole and depth < limits.NESTING else []
        yield from inner or [(text, is_whole)]
