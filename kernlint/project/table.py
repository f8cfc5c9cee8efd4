"""Reads one TOML table, with errors that name the file and the key."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, NoReturn, get_args

import msgspec

from kernlint.errors import KernlintError
from kernlint.text import did_you_mean

# What a value may be, and how an error says so. msgspec's own message speaks of JSON, and omits the value.
_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\0]+\Z")]
_FailOn = Literal["note", "warning", "error", "never"]
_KINDS: dict[str, tuple[Any, str]] = {
    "text": (_Text, "a string in quotes"),
    "texts": (tuple[_Text, ...], "a list of strings in [brackets]"),
    "list": (list, "a list in [brackets]"),
    "flag": (bool, "true or false"),
    "count": (Annotated[int, msgspec.Meta(gt=0)], "a whole number above 0"),
    "severity": (_FailOn, f"one of {', '.join(get_args(_FailOn))}"),
}
_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_UNITS |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_TIME_UNITS = {"us": 1, "\u00b5s": 1, "\u03bcs": 1, "ms": 10**3, "s": 10**6}


class TomlTable:
    def __init__(self, content: object, file: str, name: str, keys: Collection[str] | None) -> None:
        """`keys` are those that it may have; None allows any."""
        self._file, self._name = file, name
        if not isinstance(content, dict):
            raise KernlintError(f"{file}: {name} must be a table, not {content!r}")
        self.content: dict[str, Any] = content
        for key in content:
            if keys is not None and key not in keys:
                hint = f"{did_you_mean(key, keys)}. Known: {', '.join(keys)}"
                raise KernlintError(f"{file}: unknown key {self._path(key)!r}{hint}")

    def _path(self, key: str) -> str:
        return f"{self._name}.{key}" if self._name else key

    def refuse(self, key: str, expected: str) -> NoReturn:
        given = f"not {self.content[key]!r}" if key in self.content else "and is missing"
        raise KernlintError(f"{self._file}: {self._path(key)} must be {expected}, {given}")

    @contextmanager
    def checking(self, key: str) -> Iterator[None]:
        """Say where the value stands that an error is about."""
        try:
            yield
        except KernlintError as error:
            raise KernlintError(f"{self._file}: {self._path(key)}: {error}") from error

    def value(self, key: str, kind: str, default: Any = None) -> Any:
        allowed, expected = _KINDS[kind]
        try:
            return msgspec.convert(self.content[key], allowed) if key in self.content else default
        except msgspec.ValidationError:
            self.refuse(key, expected)

    def size(self, key: str) -> int | None:
        """In bytes."""
        size = self._quantity(key, _UNITS, 'a number of bytes, or a size such as "40 GiB"')
        return None if size is None else round(size)

    def duration(self, key: str) -> float | None:
        """In microseconds."""
        return self._quantity(key, _TIME_UNITS, 'a number of microseconds, or a time such as "250 ms"')

    def _quantity(self, key: str, units: Mapping[str, int], expected: str) -> float | None:
        value = self.content.get(key)
        if value is None or type(value) is int:
            count: int | None = self.value(key, "count")
            return count
        parts = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *(\w+)", str(value).strip().lower())
        if not parts or parts[2] not in units:
            self.refuse(key, expected)
        return float(parts[1]) * units[parts[2]]

    def table(self, key: str, keys: Collection[str] | None) -> TomlTable:
        return TomlTable(self.content.get(key, {}), self._file, self._path(key), keys)

    def tables(self, key: str, keys: tuple[str, ...]) -> list[TomlTable]:
        """A list of tables, in which a bare string stands for a table with only the first of `keys`."""
        entries = ({keys[0]: each} if isinstance(each, str) else each for each in self.value(key, "list", []))
        return [TomlTable(entry, self._file, self._path(key), keys) for entry in entries]
