"""How torch 2.11 to 2.16 word a graph break, the recompile limit and what CUDA graphs gave up on."""

from __future__ import annotations

import re
from typing import NamedTuple

from kernlint.model.process import CompilerEventKind

# The first line of each warning. `cache_size_limit` is the limit's name up to torch 2.6.
OPENINGS: dict[CompilerEventKind, re.Pattern[str]] = {
    "recompile-limit": re.compile(
        r"torch\._dynamo hit config\.\w*(?:recompile|cache_size)_limit \((\d{1,9})\)"
    ),
    "cudagraph-skip": re.compile(r"skipping cudagraphs? (?:due to|for) "),
    "cudagraph-rerecord": re.compile(
        r"CUDAGraph supports dynamic shapes by recording.{0,200}? observed (\d{1,9}) distinct sizes"
    ),
    "graph-break": re.compile(r"Graph break from `Tensor\.item\(\)`|Graph break in user code at "),
}
# One of these is in every opening, and is quick to search for.
SIGNS = ("torch._dynamo hit config.", "skipping cudagraph", "CUDAGraph supports dynamic", "Graph break ")
# Where a log has no prefixes, the later lines of a warning start so.
CONTINUATIONS = (" ", "or:", "to include", "Graph break", "Graph Break", "User code")
SKIPS_AN_OPTIMIZER = re.compile(r"marked as skipped\n.*/torch/optim/")
LIMITED_FUNCTION = re.compile(r"function: '(.+?)' \((.+):(\d{1,9})\)")

_LAST_REASON = re.compile(r"last reason: (?:\d+/\d+: )?(.*)")
_SKIP_PREFIX = re.compile(r"^(?:skipping cudagraphs? (?:due to|for) )+")
_BREAK_PREFIXES = ("Graph break in user code", "Encountered graph break", "Failed to handle graph break")
_SECOND_BREAK = "another graph break occurred: ***"
_GAVE_UP = re.compile(r"cannot resume from|fall(?:ing)? back to eager", re.I)


class WarningText(NamedTuple):
    reason: str
    details: tuple[str, ...] = ()


def wording(kind: CompilerEventKind, text: str) -> WarningText:
    """The gist of what torch said."""
    if kind == "cudagraph-skip":
        reason = _SKIP_PREFIX.sub("", text.partition("\n")[0]).partition("Found from")[0]
        return WarningText(reason.strip(" .:[]'"))
    if kind == "recompile-limit":
        last = _LAST_REASON.search(text)
        return WarningText(last[1].partition("  # ")[0].strip() if last else "")
    return _break_wording(text) if kind in ("graph-break", "eager-frame") else WarningText("")


def runs_eagerly(text: str) -> bool:
    """Whether a logged graph break made Dynamo give up on the function."""
    return _GAVE_UP.search(text) is not None


def reads_a_value(reason: str) -> bool:
    """Whether a break is for a tensor's value, which the host has to wait for."""
    return re.search(r"\.item\(\)|tolist|Data.dependent|Dynamic shape operator", reason, re.I) is not None


def is_untraced(reason: str) -> bool:
    """Whether a function runs eagerly with no break: Dynamo never looked at it."""
    return reason.startswith("Module.compile()")


def is_asked_for(reason: str) -> bool:
    return re.search(r"graph_break\(\)|disable\(\)|disable`", reason) is not None


def _break_wording(text: str) -> WarningText:
    if text.startswith("Graph break from `Tensor.item()`"):
        return WarningText("Unsupported Tensor.item() call with capture_scalar_outputs=False")
    first, _, second = re.sub(r" at 0x[0-9a-f]+", "", text).partition(_SECOND_BREAK)
    lines = [line.strip().removeprefix("Graph Break Reason: ") for line in first.split("\n")]
    # A reason stands on the line before its explanation. Errors of other kinds have just the one line.
    explained = next((at for at, line in enumerate(lines) if at and line.startswith("Explanation: ")), None)
    if explained is None:
        reasons = (line for line in lines if line and not line.startswith(_BREAK_PREFIXES))
        return WarningText(next(reasons, ""))
    reason = lines[explained - 1]
    details = [] if "graph_break()" in reason else [lines[explained].removeprefix("Explanation: ")]
    if consequence := second.strip().partition("\n")[0]:
        details.append(f"Dynamo could not resume there: {consequence}")
    return WarningText(reason, tuple(details))
