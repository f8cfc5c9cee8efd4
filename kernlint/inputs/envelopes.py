"""Text inside another format: notebooks and tlparse's pages."""

from __future__ import annotations

import html
import json
import re

JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NOTEBOOK_TOKEN = re.compile(rf"({JSON_STRING})(\s*:)?")
_NOTEBOOK_TEXT_KEYS = ('"text"', '"source"', '"text/plain"')


def is_notebook(head: bytes) -> bool:
    return re.match(rb'\s*\{\s*"(?:cells|nbformat)"|\s*\{\s*"metadata"(?s:.*)"cells":', head) is not None


def is_page(head: bytes) -> bool:
    return re.match(rb"(?i)\s*<(?:!doctype html|html|pre)\b", head) is not None


def notebook_text(data: bytes) -> tuple[bytes, list[int]]:
    """The cells and their outputs as one log, and the notebook's line for each line of that."""
    document = data.decode(errors="ignore")
    pieces: list[str] = []
    numbers: list[int] = []
    number, position, key = 1, 0, ""
    for token in _NOTEBOOK_TOKEN.finditer(document):
        text = ""
        if token[2]:
            # Output arrives in pieces that can end inside a line; a cell's source ends with its cell.
            text = "\n```\n" if '"source"' in (key, token[1]) else ""
            key = token[1]
        elif key in _NOTEBOOK_TEXT_KEYS:
            text = json_string(token[1])
        if text:
            number += document.count("\n", position, token.start())
            position = token.start()
            started = bool(pieces) and not pieces[-1].endswith("\n")
            numbers += [number] * (text.count("\n") + (not text.endswith("\n")) - started)
            pieces.append(text)
    return "".join(pieces).encode(errors="ignore"), numbers


def page_text(data: bytes) -> bytes:
    """The text of a page, each line where it was."""
    text = re.sub(r"<[A-Za-z/!][^<>]*>", lambda tag: "\n" * tag[0].count("\n"), data.decode(errors="ignore"))
    return re.sub(r"&#?\w{1,8};", lambda code: html.unescape(code[0]).replace("\n", " "), text).encode()


def json_string(literal: str) -> str:
    try:
        return str(json.loads(literal, strict=False))
    except ValueError:
        return ""
