"""Records as JSON."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import msgspec

from kernlint.engine.result import Report
from kernlint.model.run import UserLine
from kernlint.model.source import Location
from kernlint.project.review import Review
from kernlint.report.document import document_of
from kernlint.report.records import Digits, Record

Json = dict[str, Any]


class JsonField(NamedTuple):
    type: Any
    description: str
    digits: Digits | None = None


@functools.cache
def json_fields(record: type[Record]) -> dict[str, JsonField]:
    described = (field for field in msgspec.structs.fields(record) if get_origin(field.type) is Annotated)
    return {field.name: JsonField(*get_args(field.type)) for field in described}


def render_json(report: Report | Review) -> str:
    return json_text(document_of(report))


def json_text(document: Record | Json) -> str:
    """Not by msgspec's encoder, which cannot leave a field out, and fails on a path that is not UTF-8."""
    return json.dumps(document, indent=1, default=_plain) + "\n"


def _plain(value: Any) -> Json | str:
    if isinstance(value, Record):
        described = json_fields(type(value)).items()
        return {name: _rounded(getattr(value, name), field.digits) for name, field in described}
    if isinstance(value, (Location, UserLine)):
        return {"path": value.path, "line": value.line}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, Mapping) else str(value)


def _rounded(value: Any, digits: Digits | None) -> Any:
    if value is None or digits is None:
        return value
    if isinstance(value, Mapping):
        return {key: _rounded(item, digits) for key, item in value.items()}
    return round(value, digits.decimals)
