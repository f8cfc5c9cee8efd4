"""Which lines of the user's program stand behind each kernel.

A compiled graph keeps two records of that, both of which survive in torch's caches: its FX graph as text,
with a source line above each node, and a stack trace for each launch. Neither is part of the cache key,
so after a hit they may describe an earlier version of the file, or another program. Each line is
therefore looked up among the stacks that Dynamo has just traced.
"""

from __future__ import annotations

import bisect
import functools
import linecache
import os
import re
import sys
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_LINES_KEPT = 8
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n(?:(?! *File ") *(.*))?')
_SUMMARY = re.compile(r"\s*#.*\bFile: (.+?):(\d+) in .*?, code: (.*)")
_FX_NODE = re.compile(r"\s+(\w+)(?:: .*?)? = ([\w.]+)[(\[]")
_FRAGMENT_NODE = re.compile(r"#\s+%(\w+) : .*?= call_function\[target=([\w.]+)")
_SOURCE_NODES = re.compile(r"\s*# .*Source Nodes: \[(.*?)\]")
_DEFINITION = re.compile(r"(\w+) = async_compile\.")
_STATEMENT = re.compile(r"\s+(?:\w+ = )?(?:(\w+)(?:\.run)?|(?:extern_kernels|torch\.ops|aten)\.[\w.]+)\(")
# A line that does the kernel's real work says more than one that reshapes its input.
_MOVES_ONLY = re.compile(r"view|reshape|permute|expand|squeeze|slice|select|getitem|clone|convert_element")
_REDUCES = re.compile(r"sum|mean|amax|amin|var|prod|softmax|scan|sort|argm|index_put|scatter")


class Line(NamedTuple):
    path: str
    line: int
    code: str


Stack = tuple[Line, ...]  # outermost first


def parse_stack(trace: str | None) -> Stack:
    frames = _FRAME.findall((trace or "") + "\n")
    return tuple(Line(path, int(line), code.strip()) for path, line, code in frames)


@functools.cache
def _owner(path: str) -> str:
    path = os.path.abspath(path) if not path.startswith("<") else path
    torch = sys.modules.get("torch")
    ours = [os.path.dirname(__file__), *([os.path.dirname(torch.__file__ or "")] if torch else [])]
    if path.startswith(("<frozen", "<eval_with_key", *(folder + os.sep for folder in ours))):
        return "machinery"
    if re.search(r"/(site|dist)-packages/", path):
        return "library"
    return "machinery" if path.startswith(sysconfig.get_path("stdlib") + os.sep) else "user"


def calling_line() -> Line | None:
    """The innermost line on the stack that is not torch's, Python's or the probe's."""
    frame = sys._getframe()
    while _owner(frame.f_code.co_filename) == "machinery":
        if frame.f_back is None:
            return None
        frame = frame.f_back
    path, line = frame.f_code.co_filename, frame.f_lineno
    return _absolute(Line(path, line, linecache.getline(path, line).strip()))


def most_telling(stack: Stack) -> Line | None:
    """The innermost line of the user's own, or failing that of a library other than torch."""
    for owner in ("user", "library"):
        for line in reversed(stack):
            if _owner(line.path) == owner:
                return _absolute(line)
    return None


def _absolute(line: Line) -> Line:
    return line if line.path.startswith("<") else line._replace(path=os.path.abspath(line.path))


class Traced:
    """The stacks of one Dynamo graph, by node name."""

    def __init__(self, traces: Mapping[str, str | None]) -> None:
        self.by_name = {name: parse_stack(trace) for name, trace in traces.items() if trace}
        self._by_code: dict[str, dict[Line, Stack]] = defaultdict(dict)
        for stack in self.by_name.values():
            for depth, line in enumerate(stack):
                self._by_code[line.code].setdefault(line, stack[: depth + 1])

    def current(self, recorded: Stack) -> Stack:
        """The stack of this process that `recorded` stands for; empty if there is none."""
        if not recorded:
            return ()
        last = recorded[-1]
        if not self.by_name:
            return recorded if linecache.getline(last.path, last.line).strip() == last.code else ()
        same_code = self._by_code.get(last.code, {})
        if all(line in self._by_code.get(line.code, ()) for line in recorded):
            return recorded if len(recorded) > 1 else same_code[last]
        moved = min(same_code, key=lambda at: (at.path != last.path, abs(at.line - last.line)), default=None)
        return same_code[moved] if moved else ()


def locate(
    source: str, fx_text: str, linemap: Iterable[tuple[int, str | None]], traced: Traced
) -> tuple[dict[str, list[Line]], dict[int, list[Line]]]:
    """The user's lines, best first: for each kernel, and for each line of the wrapper that runs something."""
    lines = source.split("\n")
    scopes = _fx_scopes(fx_text)
    kernels: dict[str, Counter[Stack]] = {}
    fallback: dict[str, list[str]] = {}
    for name, nodes, source_nodes in _definitions(lines):
        kernels[name], fallback[name] = Counter(), source_nodes
        scope = max(scopes, key=lambda scope: sum(node in scope for node in nodes))
        for node in nodes:
            if node in scope:
                kernels[name][traced.current((scope[node],))] += _weight(node[1])
    statements: dict[int, list[Line]] = {}
    launches: dict[str, list[int]] = defaultdict(list)
    for number, kernel, recorded, source_nodes in _statements(lines, linemap, kernels):
        stacks = Counter(map(traced.current, recorded))
        if kernel:
            kernels[kernel].update(dict.fromkeys(stacks, 1))
            launches[kernel].append(number)
        statements[number] = _ranked(stacks) or _named(source_nodes, traced)
    by_kernel = {name: _ranked(stacks) or _named(fallback[name], traced) for name, stacks in kernels.items()}
    for kernel, numbers in launches.items():
        # A definition describes its first launch in full. Others that share it may come from elsewhere.
        first = statements[numbers[0]]
        statements.update({n: by_kernel[kernel] for n in numbers if statements[n] in ([], first)})
    return {k: v for k, v in by_kernel.items() if v}, {k: v for k, v in statements.items() if v}


def _weight(target: str) -> int:
    return 1 if _MOVES_ONLY.search(target) else 12 if _REDUCES.search(target) else 4


def _ranked(stacks: Counter[Stack]) -> list[Line]:
    weights: Counter[Line] = Counter()
    for stack, weight in stacks.items():
        for line in dict.fromkeys((most_telling(stack), most_telling(stack[-1:]))):
            if line:
                weights[line] += weight
    return sorted(weights, key=lambda line: (_owner(line.path) != "user", -weights[line]))[:_LINES_KEPT]


def _named(source_nodes: list[str], traced: Traced) -> list[Line]:
    return _ranked(Counter(traced.by_name.get(name, ()) for name in source_nodes))


def _fx_scopes(fx_text: str) -> list[dict[tuple[str, str], Line]]:
    """For the graph and each of its subgraphs, the line of every (node, operator)."""
    scopes: list[dict[tuple[str, str], Line]] = [{}]
    current = None
    for text in fx_text.split("\n"):
        if summary := _SUMMARY.match(text):
            current = Line(summary[1], int(summary[2]), summary[3].strip())
        elif text.lstrip().startswith("class "):
            scopes.append({})
        elif "No stacktrace found" in text:
            current = None
        elif current and (node := _FX_NODE.match(text)):
            scopes[-1][node[1], node[2]] = current
    return scopes


def _definitions(lines: list[str]) -> Iterator[tuple[str, list[tuple[str, str]], list[str]]]:
    """Each kernel's name, with the FX nodes and the Dynamo nodes that the comment above it lists."""
    nodes: list[tuple[str, str]] = []
    source_nodes: list[str] = []
    for text in lines:
        if names := _SOURCE_NODES.match(text):
            nodes, source_nodes = [], names[1].split(", ")
        elif node := _FRAGMENT_NODE.match(text):
            nodes.append((node[1], node[2]))
        elif definition := _DEFINITION.match(text):
            yield definition[1], nodes, source_nodes
            nodes, source_nodes = [], []


def _statements(
    lines: list[str], linemap: Iterable[tuple[int, str | None]], kernels: Mapping[str, object]
) -> Iterator[tuple[int, str | None, list[Stack], list[str]]]:
    """Each launch or call: its line, its kernel, the stacks noted since the last one, its Dynamo nodes."""
    # Inductor counts lines before it puts this block in front.
    tuned = len(lines) > 1 and lines[1].startswith("Compile-time auto-tuning block")
    offset = lines.index('"""', 2) + 1 if tuned and '"""' in lines[2:] else 0
    notes = sorted((number + offset, trace or "") for number, trace in linemap)
    numbers = [number for number, _ in notes]
    taken = 0
    source_nodes: list[str] = []
    for number, text in enumerate(lines[offset:], offset + 1):
        if names := _SOURCE_NODES.match(text):
            source_nodes = names[1].split(", ")
        elif (statement := _STATEMENT.match(text)) and (statement[1] is None or statement[1] in kernels):
            until = bisect.bisect_right(numbers, number)
            yield number, statement[1], [parse_stack(trace) for _, trace in notes[taken:until]], source_nodes
            taken, source_nodes = until, []
