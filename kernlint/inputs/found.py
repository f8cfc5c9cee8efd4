"""From collected lines to a module, with what it has lost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernlint.inputs import limits
from kernlint.inputs.identity import code_key
from kernlint.inputs.mangled import first_shortened, put_in_order
from kernlint.inputs.message import Message
from kernlint.inputs.sniff import is_generated_cpp, is_generated_python
from kernlint.model.source import Location, Skipped, SourceModule


@dataclass(frozen=True, slots=True)
class Found:
    module: SourceModule
    losses: tuple[Skipped, ...] = ()
    incidental: bool = False  # kernels that a log printed for another reason, as in a traceback
    key: bytes | None = None  # its `code_key`, if already known
    pickled: bool = False  # it has no lines to point at

    @property
    def is_usable(self) -> bool:
        """False if the losses have left no kernel and no call()."""
        text = self.module.text
        return not self.losses or any(
            sign in text for sign in ("= async_compile.", "@triton.jit", "def call(")
        )


def is_wrapper(text: str) -> bool:
    return "async_compile" in text or "AOTInductorModel" in text or "# AOT ID" in text[:100]


def _has_head(text: str) -> bool:
    return "async_compile = AsyncCompile()" in text or text.lstrip().startswith(("# AOT ID", "from ctypes"))


def has_tail(text: str) -> bool:
    return "compiled_module_main(" in text[-1000:] or "print_performance(lambda: call(" in text[-100_000:]


def found_in(path: str, message: Message, sound: set[bytes]) -> Found | None:
    """None if these lines are not generated code. `sound` collects the keys of code that has lost nothing."""
    put_in_order(message)
    text, numbers = message.text(), message.numbers
    key = None
    limits.check_module_size(path, len(text))
    losses: list[tuple[int, str]] = []
    shortened: tuple[Skipped, ...] = ()
    if "#include" in text and _is_cpp_wrapper(text):
        from kernlint.inputs.cpp import uncomment_kernels

        if not (is_generated_cpp(text) or is_generated_python(text)):
            return None  # the file of CPU kernels that goes with an AOTInductor wrapper
        text = uncomment_kernels(text)
    elif text.lstrip().startswith("//") or not (message.announced or is_generated_python(text)):
        return None
    elif not text.strip():
        losses.append((message.start, "the log announces a graph here, but its code is missing"))
    else:
        limits.check_line_size(path, max(map(len, message.lines)))
        key = code_key(text)
        if (key not in sound or message.broken_off) and not message.matches_checksum(text):
            shortened = _shortened(path, text, numbers)
            text, numbers, losses = _without_damage(text, message)
        if len(numbers) != len(message.numbers) or losses or shortened:
            key = None
        elif message.logged:
            sound.add(key)
    text, lines = _trimmed(text, numbers)
    ranks = () if message.rank is None else (message.rank,)
    return Found(
        SourceModule(text, path, lines or (message.start,), message.compile_id, ranks),
        (*shortened, *(Skipped(Location(path, line), reason, "code") for line, reason in sorted(losses))),
        incidental=message.logged and not message.announced and not is_wrapper(text),
        key=key,
    )


def _is_cpp_wrapper(text: str) -> bool:
    """A Python wrapper has C++ too, in the strings of its CPU kernels."""
    if "CppWrapperCodeCache" in text or "AOTInductorModel" in text:
        return True
    return re.match(r"\s*(?:#include|//|/\*)", text) is not None


def _shortened(path: str, text: str, numbers: Sequence[int]) -> tuple[Skipped, ...]:
    index = first_shortened(text.split("\n"))
    if index is None:
        return ()
    reason = (
        "this line and other long ones were wrapped or cut, as terminals and log collectors do;"
        " write the log straight to a file"
    )
    return (Skipped(Location(path, numbers[index]), reason, "lines"),)


def _without_damage(text: str, message: Message) -> tuple[str, list[int], list[tuple[int, str]]]:
    from kernlint.inputs import damage

    is_kernel_file = text.lstrip().startswith("import triton") and not message.broken_off
    if not is_wrapper(text) and (is_kernel_file or not message.announced):
        return text, message.numbers, []
    head, tail = _has_head(text) or message.start < message.numbers[0], has_tail(text)
    # Someone may have pasted or saved only the part that they care about. That is no loss.
    from_the_middle = "async_compile.wait(" in text if message.logged else text.lstrip("\n").startswith(" ")
    lost_head = not head and (message.announced or from_the_middle)
    lost_tail = not tail and (head or lost_head)
    draft = damage.Draft(text, message.numbers)
    if lost_tail and message.broken_off and len(draft.lines) > 1 and not _ends_a_part(draft.lines[-1]):
        draft.remove(-1)
    if lost_head:
        damage.mark_lost_head(draft)
    if lost_tail and draft.lines:
        damage.mark_lost_tail(draft)
    if message.logged:
        damage.mark_gaps(draft, head)
    if message.gap is not None and not draft.losses:
        draft.losses.append(
            (message.gap, "the log dropped lines of this graph here, so it may be incomplete")
        )
    return "\n".join(draft.lines), draft.numbers, draft.losses


def _ends_a_part(line: str) -> bool:
    """Whether a last line without a newline is plainly whole."""
    return line.lstrip().startswith(("return (", "''', ")) and line.count("(") == line.count(")") > 0


def _trimmed(text: str, numbers: Sequence[int]) -> tuple[str, Sequence[int]]:
    """Forms differ in the blank lines at either end."""
    body = text.rstrip()
    if not body:
        return "", ()
    body = body[body.rfind("\n", 0, len(body) - len(body.lstrip())) + 1 :]
    first = text.count("\n", 0, len(text) - len(text.lstrip()))
    lines = numbers[first : first + body.count("\n") + 1]
    contiguous = range(lines[0], lines[-1] + 1)
    return body + "\n", contiguous if len(contiguous) == len(lines) and list(contiguous) == lines else tuple(
        lines
    )
