"""The data of views that are drawn on demand. static/packs.js reads it."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from kernlint.text import printable

# Up to here the data stays plain, where any text tool can search it.
MOST_PLAIN_BYTES = 1_500_000


class Pack(NamedTuple):
    """All that the views at its addresses need, so that showing one reads one pack."""

    addresses: str
    type: str
    content: Markup


def packs(groups: Iterable[Mapping[str, Any]]) -> list[Pack]:
    """Each group maps addresses to their data."""
    texts = [(" ".join(group), json.dumps(_printable(group), separators=(",", ":"))) for group in groups]
    if sum(len(text) for _, text in texts) <= MOST_PLAIN_BYTES:
        # With no `<` in it, nothing can end the block or open a comment.
        return [Pack(held, "application/json", Markup(text.replace("<", "\\u003c"))) for held, text in texts]
    return [
        Pack(held, "application/zlib", Markup(base64.b64encode(zlib.compress(text.encode())).decode()))
        for held, text in texts
    ]


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, (list, tuple)):
        return list(map(_printable, value))
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items() if item is not None}
    return value
