"""The user's own line and name for a kernel, a buffer or an operator of a captured graph."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from kernlint.analysis.dataflow import Dataflow
from kernlint.model.graph import Buffer, Call, Graph, Launch
from kernlint.model.kernel import Kernel
from kernlint.model.run import BufferName, Origin, RunFacts, UserLine
from kernlint.model.source import Location

_LINES_KEPT = 8
# Patterns for the names of operators, as ATen has them and as the user calls them.
REDUCES = r"sum|mean|max|min|var|prod|scan|sort|argm|norm|entropy|^any|^all"
SCATTERS = r"index_put|scatter|index_add|index_reduce|embedding.*backward|setitem"
_GATHERS = r"embedding|index|gather|upsample|interpolate|pool"
TEMPLATES = r"mm|matmul|linear|conv|attention"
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
    "dot": TEMPLATES,
}


def origins(graph: Graph, action: Launch | Call) -> tuple[Origin, ...]:
    """The operators behind an action, the most telling first. There are none without a capture."""
    return graph.run.origins.get(action.location.line, ()) if graph.run else ()


def line_for(
    run: RunFacts,
    wrapper_line: int | None,
    kernel: Kernel | None,
    buffer: Buffer | None,
    location: Location | None,
    op: str | Collection[str] | None = None,
) -> UserLine | None:
    """The line of `op`, else of what the kernel's line at `location` computes, else of what made `buffer`."""
    at = location.line if location and location.line in run.statement_lines else wrapper_line
    candidates = run.origins.get(at or 0, ())
    names = [op] if isinstance(op, str) else op or ()
    patterns = ["^{}_?$".format(re.escape(name.rpartition(".")[2])) for name in names]
    if kernel and location and location.line in kernel.lines:
        patterns += _behind_line(kernel, kernel.lines.index(location.line))
    for pattern in patterns:
        if found := next((o for o in candidates if any(re.search(pattern, name) for name in o.ops)), None):
            return found.line
    made = run.buffer_origins.get(buffer.name) if buffer else None
    if made and (not candidates or made.line in first_lines(candidates)):
        return made.line
    lines = run.statement_lines.get(at or 0) or (kernel and run.user_lines.get(kernel.name))
    return lines[0] if lines else run.compile_site


def name_of(graph: Graph, dataflow: Dataflow, buffer: Buffer) -> BufferName | None:
    if (run := graph.run) is None:
        return None
    if buffer.origin == "input":
        given = zip(graph.inputs.values(), run.input_names, strict=False)
        if name := next((name for tensor, name in given if tensor and tensor.buffer == buffer.id), None):
            return name
    writers = (graph.actions[index] for index in dataflow.writers(buffer.id))
    written = (origin for a in writers if isinstance(a, (Launch, Call)) for origin in origins(graph, a))
    made = run.buffer_origins.get(buffer.name) or next((origin for origin in written if origin.ops), None)
    return BufferName(made.ops[-1].strip("_"), None, made.module, made.line) if made and made.ops else None


def _behind_line(kernel: Kernel, line: int) -> Iterator[str]:
    for access in kernel.accesses:
        if access.line == line and (access.indirect or access.kind == "atomic"):
            yield _GATHERS if access.kind == "load" else SCATTERS
        elif access.line == line and access.guarded:
            yield r"cat|pad|stack"
    for op in kernel.ops:
        if op.line == line:
            yield _BEHIND_OPCODE.get(op.opcode, f"^{re.escape(op.opcode)}$")


def first_lines(found: Iterable[Origin]) -> tuple[UserLine, ...]:
    own_first = sorted(found, key=lambda origin: origin.in_library)
    return tuple(dict.fromkeys(origin.line for origin in own_first))[:_LINES_KEPT]
