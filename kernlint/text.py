"""Figures and input text, as people read them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Control characters other than tab and newline, and those that reorder or hide text.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """`text` with everything that a terminal would act on written as an escape."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def format_bytes(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit, size in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= size:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_parts(sizes: Mapping[Any, int]) -> str:
    return ", ".join(f"{part} {format_bytes(size)}" for part, size in sizes.items() if size)


def format_time(microseconds: float | None) -> str:
    if microseconds is None:
        return "unknown"
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{_three_digits(microseconds / size)} {unit}"
    return f"{_three_digits(microseconds)} us"


def format_flops(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit, size in (("PFLOP", 1e15), ("TFLOP", 1e12), ("GFLOP", 1e9), ("MFLOP", 1e6)):
        if count >= size:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} FLOP"


def format_shape(shape: tuple[int | None, ...] | None) -> str:
    if shape is None:
        return "unknown shape"
    return " x ".join("?" if size is None else str(size) for size in shape) or "scalar"


def short_name(name: str, most: int = 72, tail: int = 20) -> str:
    """A kernel's name lists its ops and can fill several lines; both ends tell it apart."""
    return name if len(name) <= most else f"{name[: most - tail - 3]}...{name[-tail:]}"


def wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    """Printable lines with these indents. A path or a flag is never broken."""
    from textwrap import TextWrapper

    wrapper = TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count} {noun if count == 1 else many or noun + 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """` (did you mean 'x'?)` for the nearest choice, or nothing if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
