"""Where the program is: its line, its module, and the function around it that Dynamo gave up on."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import NamedTuple

from ..capture.stacks import Line, line_at, owner
from .tensor_scan import tensor_scan

eager_functions: set[str] = set()
eager_calls: set[tuple[str, int]] = set()  # lines that call torch's own code, in which the graph breaks
# The files and lines that lead to the outermost module, from the outside in. They tell phases apart.
stacks: dict[tuple[tuple[str, int], ...], int] = {(): 0}


class Position(NamedTuple):
    line: Line | None = None
    module: str | None = None
    eager_function: str | None = None
    in_optimizer: bool = False  # a compiled `step` fires no hook, even where it then runs eagerly
    callers: int = 0  # in `stacks`
    no_grad: bool = False


def function_key(code: CodeType) -> str:
    return f"{code.co_filename}:{code.co_firstlineno}:{code.co_name}"


def here() -> Position:
    lines: dict[str, tuple[str, int]] = {}
    module = function = None
    in_optimizer = False
    callers: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        # Code that Dynamo has rewritten calls its graph from the function's first line.
        if frame.f_lineno != code.co_firstlineno or code.co_name.startswith("<"):
            whose, at = owner(code.co_filename), (code.co_filename, frame.f_lineno)
            lines.setdefault(whose, at)
            if whose != "machinery":
                callers.append(at)
        if code.co_name == "_wrapped_call_impl":
            module = module or tensor_scan.module(id(frame.f_locals.get("self")))
            callers.clear()
        if function is None and eager_functions and function_key(code) in eager_functions:
            function = function_key(code)
        if function is None and eager_calls and (code.co_filename, frame.f_lineno) in eager_calls:
            function = f"{code.co_filename}:{frame.f_lineno}"
        in_optimizer |= code.co_name == "step" and "/torch/optim/" in code.co_filename
        frame = frame.f_back
    line = lines.get("user") or lines.get("library")
    stack = stacks.setdefault(tuple(reversed(callers)), len(stacks))
    no_grad = not sys.modules["torch"].is_grad_enabled()
    return Position(line and line_at(*line), module, function, in_optimizer, stack, no_grad)
