"""From collected lines to a module, with what it has lost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernlint.inputs import limits
from kernlint.inputs.cpp import uncomment_kernels
from kernlint.inputs.damage import without_damage
from kernlint.inputs.identity import code_key
from kernlint.inputs.mangled import put_in_order
from kernlint.inputs.message import LogMessage
from kernlint.inputs.sniff import is_generated_cpp, is_generated_python, is_wrapper
from kernlint.model.source import Location, Skipped, SourceModule


@dataclass(eq=False)
class FoundModule:
    module: SourceModule
    gaps: Sequence[Skipped] = ()
    incidental: bool = False  # kernels that a log printed for another reason, as in a traceback
    key: bytes | None = None  # its `code_key`, if already known
    pickled: bool = False  # it has no lines to point at
    order: tuple[int, int] = (0, 0)  # among all the inputs: the file, then the line

    @property
    def is_usable(self) -> bool:
        """False if the gaps have left no kernel and no call()."""
        signs = ("= async_compile.", "@triton.jit", "def call(")
        return not self.gaps or any(sign in self.module.text for sign in signs)

    @cached_property
    def aot_id(self) -> tuple[str, str] | None:
        """The number that a forward graph shares with its backward, and which of them this is."""
        match = re.search(r"# AOT ID: \['(\d+)_(\w+)'", self.module.text)
        return (match[1], match[2]) if match else None


def found_in(path: str, message: LogMessage, sound: set[bytes]) -> FoundModule | None:
    """None if these lines are not generated code. `sound` collects the keys of code that has lost nothing."""
    put_in_order(message)
    text, numbers = message.text(), message.numbers
    key = None
    limits.check_module_size(path, len(text))
    gaps: list[Skipped] = []
    if "#include" in text and _is_cpp_wrapper(text):
        if not (is_generated_cpp(text) or is_generated_python(text)):
            return None  # the file of CPU kernels that goes with an AOTInductor wrapper
        text = uncomment_kernels(text)
    elif text.lstrip().startswith("//") or not (message.announced or is_generated_python(text)):
        return None
    elif not text.strip():
        reason = "the log announces a graph here, but its code is missing"
        gaps = [Skipped(Location(path, message.start), reason, "code")]
    else:
        limits.check_line_size(path, max(map(len, message.lines)))
        key = code_key(text)
        if (key not in sound or message.broken_off) and not message.matches_checksum(text):
            text, numbers, gaps = without_damage(path, text, message)
        if len(numbers) != len(message.numbers) or gaps:
            key = None
        elif message.logged:
            sound.add(key)
    text, lines = _trimmed(text, numbers)
    ranks = () if message.rank is None else (message.rank,)
    module = SourceModule(text, path, lines or (message.start,), message.compile_id, ranks)
    return FoundModule(module, gaps, message.logged and not message.announced and not is_wrapper(text), key)


def _is_cpp_wrapper(text: str) -> bool:
    """A Python wrapper has C++ too, in the strings of its CPU kernels."""
    if "CppWrapperCodeCache" in text or "AOTInductorModel" in text:
        return True
    return re.match(r"\s*(?:#include|//|/\*)", text) is not None


def _trimmed(text: str, numbers: Sequence[int]) -> tuple[str, Sequence[int]]:
    """Forms differ in the blank lines at either end."""
    start = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
    if not (body := text[start:].rstrip()):
        return "", ()
    first = text.count("\n", 0, start)
    lines = numbers[first : first + body.count("\n") + 1]
    contiguous = range(lines[0], lines[-1] + 1)
    is_contiguous = len(contiguous) == len(lines) and list(contiguous) == lines
    return body + "\n", contiguous if is_contiguous else tuple(lines)
