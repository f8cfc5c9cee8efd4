"""Cuts a generated module into its kernels and wrapper functions, so that each is parsed alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_HEURISTICS = "pointwise|reduction|persistent_reduction|split_scan|template|foreach|user_autotune"
_KERNEL_DECORATOR = re.compile(rf"@(?:triton_heuristics\.\w+|{_HEURISTICS})\(")
_DEFINITION = re.compile(r"(\w+) = async_compile\.(\w+)\(")
_MULTI_KERNEL = re.compile(
    r"(\w+) = async_compile\.(?:size_hint_)?multi_kernel\([^\[{]*[\[{]\s*(?:[^:\]]*: )?(\w+)"
)
_EMBEDDED = re.compile(r"^(\w+) = async_compile\.(\w+)\((?:[^\n]*?|\n[^\n]*\n *r?)('''|\"\"\")", re.M)
_TOP_LEVEL = re.compile(
    r"^(?:@\w|def |class |import |from \S+ import |if __name__|del |# kernel path|[\w.]+(?:: [\w.]+)? = "
    r"|# (?:Topologically Sorted )?Source Nodes|async_compile\.|triton_helpers\.|r?\"\"\"$|''')",
    re.M,
)
_FUNCTION = re.compile(r"^def (\w+)\(", re.M)
# What a user's kernel takes from its own module: a constant, a type, another name for a function, an import.
_GLOBAL = re.compile(
    r"""(\w+)(?:: [\w.]+)? = (?:tl\.|[-\d'"]|(?!None)\w+$)"""
    r"|(?:from triton[\w.]* import |import triton)[\w.]* as (\w+)"
)
_CALL_METHOD = re.compile(r"^    def call\(", re.M)
_ORIGINS = re.compile(r"^\s*# (?:.*Source Nodes: \[(.*?)\], )?Original ATen: \[?([^\]\n]*)", re.M)
_TRAILING_COMMENTS = re.compile(r"^(?:#.*)?\Z")


class Excerpt(NamedTuple):
    text: str
    first: int  # its first line in the module, from 0


@dataclass(frozen=True)
class KernelText:
    name: str | None  # None where only the kernel's own metadata says
    language: str  # the `async_compile` method: triton, cpp_pybinding, cuda
    line: int
    pieces: tuple[Excerpt, ...] = ()  # helpers, then the kernel
    comments: str = ""
    problem: str | None = None

    @property
    def source(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def module_lines(self) -> Iterator[int]:
        for text, first in self.pieces:
            yield from range(first, first + text.count("\n"))


@dataclass
class Outline:
    kernels: list[KernelText] = field(default_factory=list)
    functions: dict[str, Excerpt] = field(default_factory=dict)  # `call`, subgraphs, the example inputs
    partitions: tuple[str, ...] = ()
    tuned_configs: str = ""  # the statement that lists what autotuning chose at compile time
    # A multi-kernel is timed against its twins on first use. The first of them stands for it here.
    stand_ins: dict[str, str] = field(default_factory=dict)


def origins(comments: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The source nodes and ATen ops that the last provenance comment names."""
    nodes, ops = (_ORIGINS.findall(comments) or [("", "")])[-1]
    return tuple(re.findall(r"[^,\s]+", nodes)), tuple(re.findall(r"[^,\s]+", ops))


def outline(text: str) -> Outline:
    found = Outline()
    position = line = 0
    match = _EMBEDDED.search(text)
    while match:
        before = Excerpt(text[position : match.start()], line)
        _read_top_level(before, found)
        line += before.text.count("\n")
        following = _EMBEDDED.search(text, match.end())
        limit = following.start() if following else len(text)
        end = text.find(match[3], match.end(), limit)
        source = text[match.end() : end] if end >= 0 else None
        found.kernels.append(_embedded_kernel(match, source, line, before))
        position = end if end >= 0 else _resume_after_cut(text, match.end(), limit)
        line += text.count("\n", match.start(), position)
        match = following
    _read_top_level(Excerpt(text[position:], line), found)
    if "AsyncCompile()" in text and "async_compile.wait(" not in text:
        _mark_last_kernel_cut(found, text)
    # The block that autotunes at compile time defines every kernel a second time.
    found.kernels = list({kernel.name or kernel.line: kernel for kernel in found.kernels}.values())
    return found


def _resume_after_cut(text: str, start: int, limit: int) -> int:
    resumes = (text.find(marker, start, limit) for marker in ("\n# kernel path", "\nasync_compile.wait("))
    return min((at + 1 for at in resumes if at >= 0), default=limit)


def _mark_last_kernel_cut(found: Outline, text: str) -> None:
    """A top-level kernel has no closing quote, so one that ends a cut-off module may not be whole."""
    last = found.kernels[-1] if found.kernels else None
    if last and last.name is None and last.pieces:
        piece = last.pieces[-1]
        if piece.first + piece.text.count("\n") >= text.rstrip().count("\n"):
            found.kernels[-1] = replace(last, problem="its text is cut off")


def _embedded_kernel(match: re.Match[str], source: str | None, line: int, before: Excerpt) -> KernelText:
    name, language = match[1], match[2]
    if source is None:
        return KernelText(name, language, line, problem="its text is cut off")
    if language != "triton":
        return KernelText(name, language, line, (Excerpt(source + "\n", line),), before.text)
    source = source.replace(r"\'\'\'", "'''").replace(r"\"\"\"", '"""')
    pieces = list(_definitions(Excerpt(source, line)))
    functions = [piece for piece in pieces if piece.text.startswith("@")]
    if not functions:
        return KernelText(name, language, line, problem="it holds no Triton function")
    main = next((piece for piece in functions if _KERNEL_DECORATOR.match(piece.text)), functions[0])
    return KernelText(name, language, line, _with_helpers(main, _helpers(pieces)), before.text)


def _read_top_level(region: Excerpt, found: Outline) -> None:
    pieces = list(_definitions(region))
    helpers = _helpers(pieces)
    comments = ""
    for piece in pieces:
        text = piece.text
        function = _FUNCTION.search(text) if text.startswith(("@", "def ")) else None
        if _KERNEL_DECORATOR.match(text):
            line = piece.first + (text.count("\n", 0, function.start()) if function else 0)
            found.kernels.append(KernelText(None, "triton", line, _with_helpers(piece, helpers), comments))
            comments = ""
        elif text.startswith("#"):
            comments += text
        elif text.startswith("def ") and function:
            found.functions[function[1]] = piece
        elif text.startswith("class ") and (method := _CALL_METHOD.search(text)):
            first = piece.first + text.count("\n", 0, method.start())
            found.functions["call"] = Excerpt(text[method.start() :], first)
        elif text.startswith("KERNEL_CONFIGS = "):
            found.tuned_configs = text
        elif text.startswith("runner = "):
            found.partitions = tuple(re.findall(r"\w+", text.partition("[")[2].partition("]")[0]))
        elif choice := _MULTI_KERNEL.match(text):
            found.stand_ins[choice[1]] = choice[2]
        elif definition := _DEFINITION.match(text):
            found.kernels.append(KernelText(definition[1], definition[2], piece.first, (), comments))


def _definitions(region: Excerpt) -> Iterator[Excerpt]:
    """Top-level statements. Decorators stay with their function."""
    text, line = region
    starts = [match.start() for match in _TOP_LEVEL.finditer(text)]
    begin = 0
    for start in [*starts, len(text)]:
        chunk = text[begin:start]
        continues = text.startswith(("@triton.jit", "def "), start)
        if chunk.startswith("@") and continues and not _FUNCTION.search(chunk):
            continue
        if chunk.strip():
            yield Excerpt(chunk if chunk[0] == "#" else _trimmed(chunk), line)
        begin, line = start, line + chunk.count("\n")


def _trimmed(chunk: str) -> str:
    lines = chunk.split("\n")
    while len(lines) > 1 and _TRAILING_COMMENTS.match(lines[-1].rstrip()):
        lines.pop()
    return "\n".join(lines) + "\n"


def _helpers(pieces: list[Excerpt]) -> dict[str, Excerpt]:
    """What a kernel may name besides Triton itself."""
    named = {}
    for piece in pieces:
        is_function = piece.text.startswith("@") and not _KERNEL_DECORATOR.match(piece.text)
        if match := _FUNCTION.search(piece.text) if is_function else _GLOBAL.match(piece.text):
            named[match[match.lastindex or 0]] = piece
    named.pop("tl", None)
    return named


def _with_helpers(main: Excerpt, functions: dict[str, Excerpt]) -> tuple[Excerpt, ...]:
    used, pending = {main}, [main]
    while pending and functions:
        for name in functions.keys() & set(re.findall(r"\w+", pending.pop().text)):
            if functions[name] not in used:
                used.add(functions[name])
                pending.append(functions[name])
    return (*sorted(used - {main}, key=lambda piece: piece.first), main)
