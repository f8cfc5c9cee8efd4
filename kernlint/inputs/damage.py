"""Finds what a module has lost, and takes out the parts that would give wrong numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from kernlint.inputs.mangled import first_shortened
from kernlint.inputs.message import LogMessage
from kernlint.inputs.sniff import DECORATOR, has_head, has_tail, is_wrapper
from kernlint.model.source import Location, Skipped

_KERNEL_START = re.compile(rf"(?:\w+ = async_compile\.\w+\(|{DECORATOR})")
_KERNEL_END = re.compile(r"# kernel path: |async_compile\.wait\(|class Runner|def \w+\(args\)")
_RESUME = re.compile(rf"{_KERNEL_START.pattern}|{_KERNEL_END.pattern}|    def call\(")
_CALL = re.compile(r"( *)def call\((?:self, )?args\)")
_KERNEL_NAME = re.compile(r"(\w+) = async_compile|'kernel_name': '(\w+)'|def (triton_\w+)\(")
_VALUE = re.compile(r"tmp\d+\b")
_BUFFER = re.compile(r"\bbuf\d+\b")
_SHORTENED = (
    "this line and other long ones were wrapped or cut, as terminals and log collectors do;"
    " write the log straight to a file"
)


class _DamagedModule:
    """A module's lines with the user's number for each, and what was found missing."""

    def __init__(self, text: str, numbers: Sequence[int]) -> None:
        self.lines = text.split("\n")
        self.numbers = list(numbers)
        self.gaps: list[tuple[int, str]] = []

    def remove(self, start: int, end: int | None = None) -> None:
        del self.lines[start:end], self.numbers[start:end]

    def lose(self, index: int, what: str) -> None:
        self.gaps.append((self.numbers[min(index, len(self.numbers) - 1)], what))


def without_damage(path: str, text: str, message: LogMessage) -> tuple[str, list[int], list[Skipped]]:
    """What is left of the text, the user's number for each of its lines, and what was lost."""
    module = _DamagedModule(text, message.numbers)
    cut = first_shortened(module.lines)
    gaps = [] if cut is None else [Skipped(Location(path, module.numbers[cut]), _SHORTENED, "lines")]
    is_kernel_file = text.lstrip().startswith("import triton") and not message.broken_off
    if is_wrapper(text) or (message.announced and not is_kernel_file):
        _mark_gaps(module, text, message)
    gaps += (Skipped(Location(path, line), reason, "code") for line, reason in sorted(module.gaps))
    return "\n".join(module.lines), module.numbers, gaps


def _mark_gaps(module: _DamagedModule, text: str, message: LogMessage) -> None:
    head = has_head(text) or message.start < message.numbers[0]
    # Someone may have pasted or saved only the part that they care about. That is no gap.
    from_the_middle = "async_compile.wait(" in text if message.logged else text.lstrip("\n").startswith(" ")
    lost_head = not head and (message.announced or from_the_middle)
    lost_tail = not has_tail(text) and (head or lost_head)
    if lost_tail and message.broken_off and len(module.lines) > 1 and not _ends_a_part(module.lines[-1]):
        module.remove(-1)
    if lost_head:
        module.lose(0, "the start of this graph is cut off: any kernels before this line are lost")
        module.remove(0, next((i for i, line in enumerate(module.lines) if _RESUME.match(line)), None))
    if lost_tail and module.lines:
        _mark_lost_tail(module)
    if message.logged:
        _mark_missing_lines(module, head)
    if message.dropped_at is not None and not module.gaps:
        reason = "the log dropped lines of this graph here, so it may be incomplete"
        module.gaps.append((message.dropped_at, reason))


def _ends_a_part(line: str) -> bool:
    """Whether a last line without a newline is plainly whole."""
    return line.lstrip().startswith(("return (", "''', ")) and line.count("(") == line.count(")") > 0


def _mark_lost_tail(module: _DamagedModule) -> None:
    """Say what an early end cost. After call() it costs only example values, which show as unknown."""
    last = len(module.lines) - 1
    kernels = list(_kernels(module.lines))
    call = _call_start(module.lines, kernels[-1][1] if kernels else 0)
    if call is not None:
        if not _returns(module.lines, call):
            module.lose(last, "this graph is cut off inside call(): its later launches and buffers are lost")
    elif kernels and kernels[-1][1] > last and not module.lines[last].startswith("'''"):
        name = _name(module.lines[kernels[-1][0] :])
        module.lose(
            last, f"this graph is cut off inside kernel {name}: it, any later kernels and call() are lost"
        )
        module.remove(kernels[-1][0])
    else:
        module.lose(last, "this graph is cut off before call(): any later kernels and call() are lost")


def _mark_missing_lines(module: _DamagedModule, head_is_whole: bool) -> None:
    """Lines lost in the middle show as names that are used but never defined."""
    kernels = list(_kernels(module.lines))
    names = {_name(module.lines[start:end]) for start, end in kernels}
    wrapper = kernels[-1][1] if kernels else 0
    call = _call_start(module.lines, wrapper)
    if head_is_whole and call is not None:
        _mark_wrapper_gaps(module, wrapper, call, names)
    for start, end in reversed(kernels):
        if sign := _kernel_gap(module.lines[start:end]):
            name = _name(module.lines[start:end])
            module.lose(start, f"kernel {name} was not analysed: lines of it are missing ({sign})")
            module.remove(start, end)


def _mark_wrapper_gaps(module: _DamagedModule, start: int, call: int, kernels: set[str]) -> None:
    code = _code(module.lines[start:])
    launched = set(re.findall(r"\b(triton_\w+)\.run\(", code))
    if missing := _undefined(_BUFFER, code):
        consequence = "so buffers, launches and memory were not analysed"
        module.lose(start, f"lines of this graph are missing ({missing} is never defined), {consequence}")
        module.remove(start + 1)
    elif lost := sorted(launched - kernels):
        module.lose(start, f"lines of this graph are missing: kernel {lost[0]} is launched but never defined")
    elif "multi_kernel" not in code and _returns(module.lines, call):
        idle = sorted(name for name in kernels - launched if name.startswith("triton_") and name not in code)
        if idle:
            module.lose(start, f"lines of this graph are missing: kernel {idle[0]} is never launched")


def _kernel_gap(lines: list[str]) -> str | None:
    code = _code(lines)
    if "async_compile" in lines[0] and ".triton(" not in lines[0]:
        return None
    signature = re.search(r"\ndef triton_\w*\((.*)\):\n", code)
    if signature is None:
        return None  # a user's kernel follows no pattern, and the parser reports one without a function
    if missing := _undefined(_VALUE, code):
        return f"{missing} is never defined"
    body = code[signature.end() :]
    if "triton_heuristics.template" not in code:
        for pointer in re.findall(r"\bout_ptr\d+", signature[1]):
            if not re.search(rf"\b{pointer}\b", body):
                return f"{pointer} is never written"
    return None


def _code(lines: list[str]) -> str:
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def _undefined(pattern: re.Pattern[str], code: str) -> str | None:
    targets = "\n".join(
        line.rpartition(" = ")[0] if "def " not in line and "for " not in line else line
        for line in re.split(r"[\n;]", code)
    )
    defined = set(pattern.findall(targets))
    return next((name for name in pattern.findall(code) if name not in defined), None)


def _kernels(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The first line of each kernel, and the line after its last."""
    start: int | None = None
    quoted = False
    for index, line in enumerate(lines):
        if line[:1] in " ":
            continue
        begins = _KERNEL_START.match(line) is not None and not (quoted and line[0] == "@")
        if start is not None and (begins or _KERNEL_END.match(line) and not (quoted and line[0] == "d")):
            yield start, index
            start, quoted = None, False
        if begins:
            start, quoted = index, line[0] != "@"
        elif start is not None and quoted and line.startswith("'''"):
            yield start, index + 1
            start, quoted = None, False
    if start is not None:
        yield start, len(lines)


def _call_start(lines: list[str], after: int) -> int | None:
    return next((i for i in range(after, len(lines)) if _CALL.match(lines[i])), None)


def _returns(lines: list[str], call: int) -> bool:
    return any(line.lstrip().startswith("return ") for line in lines[call:])


def _name(lines: list[str]) -> str:
    match = _KERNEL_NAME.search("\n".join(lines[:40]))
    return (match[1] or match[2] or match[3]) if match else "(unnamed)"
