"""Which of the user's lines stand behind each action: what a capture recorded, joined to the parsed graph."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.origins import REDUCES, SCATTERS, TEMPLATES, first_lines, origins
from kernlint.model.graph import Call, Graph, Launch
from kernlint.model.kernel import Kernel
from kernlint.model.run import Origin, RunFacts, UserLine

_MOVES_ONLY = r"view|reshape|permute|expand|squeeze|slice|select|getitem|clone|convert_element|^t$|^to$"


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
    kernels = {name: first_lines(each) for name, each in by_kernel.items()}
    statements = {number: first_lines(each) for number, each in by_line.items()}
    return replace(graph, run=replace(run, user_lines=kernels, statement_lines=statements, origins=by_line))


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
    return first_lines(
        origin for launch in launches for origin in origins(graph, launch) if name in origin.ops
    )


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
    last = None
    if isinstance(action, Call):
        # Its comment also lists all that was inlined into its arguments, with its own node last.
        last = next((origin for origin in reversed(found) if origin.ops), found[-1])
        totals[last.line] += 500
    return tuple(sorted(own, key=lambda o: (o.in_library, -totals[o.line], o != last, -own[o])))


def _weights(kernel: Kernel | None) -> Iterator[tuple[str, int]]:
    if kernel and any(access.kind == "atomic" for access in kernel.accesses):
        yield SCATTERS, 1000
    if kernel and kernel.kind == "template":
        yield TEMPLATES, 1000
    if kernel is None or kernel.reductions or kernel.opaque:
        yield REDUCES, 12
