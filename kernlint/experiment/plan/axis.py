"""`--vary`: the name that a plan fills in, and the values that it may take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernlint.errors import KernlintError

_USAGE = "write NAME=LOW..HIGH or NAME=A,B,C"
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]{1,15})?")
_BITS = 10  # so a range has every value up to 1,024, and round ones that are 0.2% apart above that
_FEW = 6


class AxisValue(NamedTuple):
    size: float  # the number, or for a word its place in the list
    word: str  # as the command gets it


class Axis(NamedTuple):
    name: str
    values: Sequence[AxisValue]  # the smallest first
    is_numeric: bool

    @property
    def is_searched(self) -> bool:
        """If not, every value is captured."""
        return self.is_numeric and len(self.values) > _FEW

    def filled(self, command: Sequence[str], value: AxisValue) -> list[str]:
        return [word.replace(f"{{{self.name}}}", value.word) for word in command]

    def shown(self, value: AxisValue) -> int | float | str:
        return value.size if self.is_numeric else value.word


def parse_axis(text: str, command: Sequence[str]) -> Axis:
    name, _, values = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not values:
        raise KernlintError(f"--vary {text} is not understood: {_USAGE}")
    if not any(f"{{{name}}}" in word for word in command):
        raise KernlintError(
            f"the command has no {{{name}}} to fill in. For a variable, start it with: env {name}={{{name}}}"
        )
    if "," in values or ".." not in values:
        return _listed(name, [word.strip() for word in values.split(",")])
    ends = re.fullmatch(r"([0-9]{1,15}) *\.\. *([0-9]{1,15})", values)
    if not ends or int(ends[1]) > int(ends[2]):
        raise KernlintError(f"--vary {text} is no range: give two whole numbers, the smaller first")
    low, high = int(ends[1]), int(ends[2])
    grid = {digits << shift for shift in range(high.bit_length()) for digits in range(1 << _BITS)}
    sizes = sorted({low, high, *(size for size in grid if low < size < high)})
    return Axis(name, [AxisValue(size, str(size)) for size in sizes], True)


def _listed(name: str, words: Sequence[str]) -> Axis:
    if not all(words):
        raise KernlintError(f"--vary {name} has an empty value: {_USAGE}")
    if any(re.fullmatch(r"[0-9]+\.\.[0-9]+", word) for word in words):
        raise KernlintError(f"--vary {name} mixes a range and commas: {_USAGE}")
    if not all(map(_NUMBER.fullmatch, words)):
        return Axis(name, [AxisValue(at, word) for at, word in enumerate(dict.fromkeys(words))], False)
    by_size = {float(word) if "." in word else int(word): word for word in words}
    return Axis(name, sorted(map(AxisValue._make, by_size.items())), True)
