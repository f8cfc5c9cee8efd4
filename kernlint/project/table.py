"""Reads one TOML table, with errors that name the file and the key."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from kernlint.errors import KernlintError
from kernlint.text import did_you_mean

_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_UNITS |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}


class Table:
    def __init__(self, content: object, file: str, name: str, keys: Collection[str] | None) -> None:
        """`keys` are those that it may have; None allows any."""
        self._file, self._name = file, name
        if not isinstance(content, dict):
            raise KernlintError(f"{file}: {name} must be a table, not {content!r}")
        self.content: dict[str, Any] = content
        for key in content:
            if keys is not None and key not in keys:
                hint = did_you_mean(key, keys)
                raise KernlintError(
                    f"{file}: unknown key {self._path(key)!r}{hint}. Known: {', '.join(keys)}"
                )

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

    def text(self, key: str) -> str | None:
        value = self.content.get(key)
        if value is not None and not (isinstance(value, str) and value and "\0" not in value):
            self.refuse(key, "a string in quotes")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.text(key)
        if value is not None and value not in choices:
            self.refuse(key, f"one of {', '.join(choices)}")
        return value

    def flag(self, key: str) -> bool:
        value = self.content.get(key, False)
        return value if isinstance(value, bool) else self.refuse(key, "true or false")

    def count(self, key: str) -> int | None:
        value = self.content.get(key)
        if value is not None and not (type(value) is int and value > 0):
            self.refuse(key, "a whole number above 0")
        return value

    def size(self, key: str) -> int | None:
        value = self.content.get(key)
        if value is None or type(value) is int:
            return self.count(key)
        parts = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([a-z]+)", str(value).strip().lower())
        if not parts or parts[2] not in _UNITS:
            self.refuse(key, 'a number of bytes, or a size such as "40 GiB"')
        return round(float(parts[1]) * _UNITS[parts[2]])

    def entries(self, key: str) -> list[Any]:
        value = self.content.get(key, [])
        return value if isinstance(value, list) else self.refuse(key, "a list in [brackets]")

    def texts(self, key: str) -> tuple[str, ...]:
        values = self.entries(key)
        if not all(isinstance(value, str) and value and "\0" not in value for value in values):
            self.refuse(key, "a list of strings")
        return tuple(values)

    def table(self, key: str, keys: Collection[str] | None) -> Table:
        return Table(self.content.get(key, {}), self._file, self._path(key), keys)

    def tables(self, key: str, keys: tuple[str, ...]) -> list[Table]:
        """A list of tables, in which a bare string stands for a table with only the first of `keys`."""
        return [
            Table({keys[0]: entry} if isinstance(entry, str) else entry, self._file, self._path(key), keys)
            for entry in self.entries(key)
        ]
