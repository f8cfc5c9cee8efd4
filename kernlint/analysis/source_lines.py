"""Which of the user's lines stand behind each action: what a capture recorded, joined to the parsed graph."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from kernlint.model.graph import Buffer, Call, Graph, Launch
from kernlint.model.kernel import Kernel
from kernlint.model.run import BufferName, Origin, RunFacts, UserLine
from kernlint.model.source import Location

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis

_LINES_KEPT = 8
# Patterns for the names of operators, as ATen has them and as the user calls them.
_MOVES_ONLY = r"view|reshape|permute|expand|squeeze|slice|select|getitem|clone|convert_element|^t$|^to$"
_REDUCES = r"sum|mean|max|min|var|prod|scan|sort|argm|norm|entropy|^any|^all"
_SCATTERS = r"index_put|scatter|index_add|index_reduce|embedding.*backward|setitem"
_GATHERS = r"embedding|index|gather|upsample|interpolate|pool"
_TEMPLATES = r"mm|matmul|linear|conv|attention"
# What a value in a kernel's body can come from, where that is not an operator of the same name.
_BEHIND_OPCODE = {
    "exp": r"exp$|softmax|entropy|sigmoid|silu",
    "online_softmax_combine": r"softmax|entropy",
    "rand": r"rand|dropout",
    "randn": r"rand",
    "welford_reduce": r"var|norm",
    "associative_scan": r"cum|scan",
    "max2": r"max",
    "min2": r"min",
    "erf": r"erf|gelu",
    "tanh": r"tanh|gelu",
    "dot": _TEMPLATES,
}


def with_user_lines(graph: Graph) -> Graph:
    run = graph.run
    if run is None or not (run.nodes or run.noted):
        return graph
    actions = {a.location.line: a for a in graph.actions if isinstance(a, (Launch, Call))}
    numbers = sorted(actions)
    found = {number: _named(run, actions[number]) for number in numbers}
    for number, noted in run.noted.items():
        if (following := bisect.bisect_left(numbers, number)) < len(numbers):
            found[numbers[following]] += noted
    by_line = {number: _ranked(each, graph, actions[number]) for number, each in found.items() if each}
    for before, number in pairwise(numbers):
        action = actions[number]
        if isinstance(action, Call) and action.kind == "method" and before in by_line:
            by_line.setdefault(number, by_line[before])  # such as the sum that finishes a mix-order kernel
    by_kernel: dict[str, list[Origin]] = defaultdict(list)
    for number, action in actions.items():
        if isinstance(action, Launch) and number in by_line:
            by_kernel[action.kernel] += by_line[number]
    kernels = {name: _lines(each) for name, each in by_kernel.items()}
    statements = {number: _lines(each) for number, each in by_line.items()}
    return replace(graph, run=replace(run, user_lines=kernels, statement_lines=statements, origins=by_line))


def origins(graph: Graph, action: Launch | Call) -> tuple[Origin, ...]:
    """The operators behind an action, the most telling first. There are none without a capture."""
    return graph.run.origins.get(action.location.line, ()) if graph.run else ()


def every_line(analysis: GraphAnalysis, kernel: Kernel) -> tuple[UserLine, ...]:
    """All the lines of the user's that a kernel was made from."""
    graph = analysis.graph
    made = (origin.line for each in analysis.launches_of(kernel).values() for origin in origins(graph, each))
    named = (analysis.at(kernel).user_line, *(graph.run.user_lines.get(kernel.name, ()) if graph.run else ()))
    return tuple(dict.fromkeys(filter(None, (*named, *made))))


def lines_of(graph: Graph, kernel: Kernel, op: str) -> tuple[UserLine, ...]:
    """The lines from which one ATen operator comes into the launches of a kernel."""
    launches = (launch for launch in graph.launches if launch.kernel == kernel.name)
    name = op.rpartition(".")[2]
    return _lines(origin for launch in launches for origin in origins(graph, launch) if name in origin.ops)


def line_for(
    analysis: GraphAnalysis,
    kernel: Kernel | None,
    buffer: Buffer | None,
    location: Location | None,
    op: str | Collection[str] | None = None,
) -> UserLine | None:
    """The line of `op`, else of what the kernel's line at `location` computes, else of what made `buffer`."""
    if (run := analysis.graph.run) is None:
        return None
    at = location.line if location and location.line in run.statement_lines else None
    at = at or _action_line(analysis, kernel, buffer)
    candidates = run.origins.get(at or 0, ())
    names = [op] if isinstance(op, str) else op or ()
    patterns = ["^{}_?$".format(re.escape(name.rpartition(".")[2])) for name in names]
    if kernel and location and location.line in kernel.lines:
        patterns += _behind_line(kernel, kernel.lines.index(location.line))
    for pattern in patterns:
        if found := next((o for o in candidates if any(re.search(pattern, name) for name in o.ops)), None):
            return found.line
    made = run.buffer_origins.get(buffer.name) if buffer else None
    if made and (not candidates or made.line in _lines(candidates)):
        return made.line
    lines = run.statement_lines.get(at or 0) or (kernel and run.user_lines.get(kernel.name))
    return lines[0] if lines else run.compile_site


def name_of(analysis: GraphAnalysis, buffer: Buffer) -> BufferName | None:
    graph = analysis.graph
    if (run := graph.run) is None:
        return None
    if buffer.origin == "input":
        given = zip(graph.inputs.values(), run.input_names, strict=False)
        if name := next((name for tensor, name in given if tensor and tensor.buffer == buffer.id), None):
            return name
    writers = (graph.actions[index] for index in analysis.dataflow.writers(buffer.id))
    written = (origin for a in writers if isinstance(a, (Launch, Call)) for origin in origins(graph, a))
    made = run.buffer_origins.get(buffer.name) or next((origin for origin in written if origin.ops), None)
    return BufferName(made.ops[-1].strip("_"), None, made.module, made.line) if made and made.ops else None


def _action_line(analysis: GraphAnalysis, kernel: Kernel | None, buffer: Buffer | None) -> int | None:
    """Where the wrapper runs the kernel on the buffer, or failing that uses either."""
    flow = analysis.dataflow
    users = (*flow.writers(buffer.id), *flow.readers(buffer.id)) if buffer else ()
    launches = analysis.launches_of(kernel) if kernel else {}
    index = next((index for index in users if index in launches), next(iter(launches or users), None))
    return None if index is None else analysis.graph.actions[index].location.line


def _behind_line(kernel: Kernel, line: int) -> Iterator[str]:
    for access in kernel.accesses:
        if access.line == line and (access.indirect or access.kind == "atomic"):
            yield _GATHERS if access.kind == "load" else _SCATTERS
        elif access.line == line and access.guarded:
            yield r"cat|pad|stack"
    for op in kernel.ops:
        if op.line == line:
            yield _BEHIND_OPCODE.get(op.opcode, f"^{re.escape(op.opcode)}$")


def _named(run: RunFacts, action: Launch | Call) -> list[Origin]:
    """The nodes that the comment above the action lists. Their names repeat between subgraphs."""

    def fit(scope: str) -> tuple[int, int]:
        is_its_scope = (action.scope or "").endswith(scope.replace(".", "_"))
        return sum(name in run.nodes[scope] for name in action.source_nodes), is_its_scope * (1 + len(scope))

    nodes = run.nodes[max(run.nodes, key=fit)] if run.nodes else {}
    listed = {op.rpartition(".")[2] for op in action.source_ops}
    found: list[Origin] = []
    for name in action.source_nodes:
        # In a backward graph, a recomputed node may have the name of one of the graph's own.
        namesakes = nodes.get(name, ())
        found += [origin for origin in namesakes if listed.intersection(origin.ops)] or namesakes
    return found


def _ranked(found: list[Origin], graph: Graph, action: Launch | Call) -> tuple[Origin, ...]:
    """The user's own lines first, and of those the one that does most of the action's work."""
    weights = list(_weights(graph.kernel(action.kernel)) if isinstance(action, Launch) else ())
    if isinstance(action, Call):
        weights.append((f"^{re.escape(action.target.rpartition('.')[2])}$", 1000))

    def weight(origin: Origin) -> int:
        name = origin.ops[0] if origin.ops else "view"
        special = (points for pattern, points in weights if re.search(pattern, name))
        return next(special, 1 if re.search(_MOVES_ONLY, name) else 4)

    own = {origin: weight(origin) for origin in found}
    totals: dict[UserLine, int] = defaultdict(int)
    for origin in found:
        totals[origin.line] += own[origin]
    if isinstance(action, Call):
        # Its comment also lists all that was inlined into its arguments, with its own node last.
        last = next((origin for origin in reversed(found) if origin.ops), found[-1])
        totals[last.line] += 500
    return tuple(sorted(own, key=lambda o: (o.in_library, -totals[o.line], -own[o])))


def _weights(kernel: Kernel | None) -> Iterator[tuple[str, int]]:
    if kernel and any(access.kind == "atomic" for access in kernel.accesses):
        yield _SCATTERS, 1000
    if kernel and kernel.kind == "template":
        yield _TEMPLATES, 1000
    if kernel is None or kernel.reductions or kernel.opaque:
        yield _REDUCES, 12


def _lines(found: Iterable[Origin]) -> tuple[UserLine, ...]:
    own_first = sorted(found, key=lambda origin: origin.in_library)
    return tuple(dict.fromkeys(origin.line for origin in own_first))[:_LINES_KEPT]
