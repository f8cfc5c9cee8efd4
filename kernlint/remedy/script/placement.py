"""Where statements that import torch can go without changing what a script means.

torch and Inductor read the environment when they are first imported. So the place is after the script has
set it and has imported torch itself, and before the script compiles.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import libcst as cst

from kernlint.errors import KernlintError
from kernlint.remedy.script.environment import may_set_environment, sets_environment, sets_the_scene
from kernlint.remedy.script.sites import compile_sites, hidden_compile
from kernlint.remedy.script.source import Script, imported_packages


class InsertionPoint(NamedTuple):
    after_line: int  # 0 is the top of the file
    block: cst.Module | cst.IndentedBlock
    indent: str


def find_place(script: Script) -> InsertionPoint:
    return _Placer(script).place_in(script.module, has_torch=False, entered=())


class _Placer:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.sites = {site.node for site in compile_sites(script) if site.certain}
        self.unsure = hidden_compile(script)
        self._sets_environment = partial(sets_environment, script)
        self.functions: dict[str, list[cst.FunctionDef]] = {}
        for function in script.nodes(cst.FunctionDef):
            owner = list(script.ancestors(function))[1:2]
            named = owner[0] if function.name.value == "__init__" and owner else function
            if isinstance(named, (cst.FunctionDef, cst.ClassDef)):
                self.functions.setdefault(named.name.value, []).append(function)

    def place_in(
        self, block: cst.Module | cst.IndentedBlock, has_torch: bool, entered: tuple[cst.CSTNode, ...]
    ) -> InsertionPoint:
        body: list[cst.CSTNode] = list(block.body)
        # A function that nothing here calls is an entry point, and runs last.
        order = [*body, *(self._entry_points() if block is self.script.module else ())]
        compiling = self._first(order, self.sites.__contains__)
        importing = self._first(order, _imports_torch)
        unsure = self._first(order, lambda node: node is self.unsure)
        required = [
            at for at, node in enumerate(order[: compiling + 1]) if self._does(node, self._sets_environment)
        ]
        last = max([*required, min(importing, compiling) if not has_torch and importing < len(order) else -1])
        last = max(last, self._last_likely(order, min(compiling, unsure), len(body), is_nested=bool(entered)))
        if last >= 0 and (last in (compiling, unsure, len(order) - 1) or last >= len(body)):
            inner = self._inner_block(order[last])
            if inner is not None and inner not in entered:
                return self.place_in(inner, has_torch or importing < last, (*entered, inner))
            if last in (compiling, unsure) and last not in required and last < len(body):
                last -= 1  # nothing in it surely has to come first
            elif last == compiling or last >= len(body):
                raise self._no_place(order[last], "both prepares torch's environment and compiles")
        if unsure <= last:
            raise self._no_place(order[unsure], "may compile before torch's environment is ready")
        return self._below(block, self._past_the_imports(body[:compiling], last + 1))

    def _first(self, order: Sequence[cst.CSTNode], test: Callable[[cst.CSTNode], bool]) -> int:
        return next((at for at, node in enumerate(order) if self._does(node, test)), len(order))

    def _last_likely(self, order: Sequence[cst.CSTNode], compiling: int, length: int, is_nested: bool) -> int:
        """The last statement that had better come first. With no compile in sight, earlier is safer."""
        if compiling >= length:
            return -1
        # A function that is handed over, as to `spawn`, may run in a process that skips this block.
        handed = (
            node for node in _run_now(order[compiling]) if isinstance(self.script.parent(node), cst.Arg)
        )
        if is_nested and any(map(self._named, handed)):
            return compiling
        test = partial(may_set_environment, self.script)
        return max((at for at in range(compiling + 1) if self._does(order[at], test)), default=-1)

    def _no_place(self, node: cst.CSTNode, reason: str) -> KernlintError:
        advice = "so the fix has no safe place; paste what `kernlint fix` prints by hand"
        return KernlintError(f"{self.script.where(node)} {reason}, {advice}")

    def _past_the_imports(self, body: Sequence[cst.CSTNode], start: int) -> int:
        """Any import may set the environment too, so pass those that come before the first real work."""
        end = start
        for at in range(start, len(body)):
            if sets_the_scene(self.script, body[at]) or (at == 0 and _is_docstring(body[at])):
                end = at + 1
            elif self._does(body[at], lambda node: isinstance(node, cst.Call)):
                break
        return max(end, int(bool(body) and _is_docstring(body[0])))

    def _below(self, block: cst.Module | cst.IndentedBlock, count: int) -> InsertionPoint:
        script = self.script
        if isinstance(block, cst.Module):
            # A shebang and an encoding declaration must stay on top, and other comments stay with them.
            line, indent = len(block.header), ""
        else:
            first = block.body[0]
            line = script.lines(next(iter(getattr(first, "decorators", ())), first)).start - 1
            indent = re.split(r"\S", script.line_text(line + 1))[0]
        if count:
            line = script.lines(block.body[count - 1])[-1]
            while re.match(rf"{indent}[ \t]+#", script.line_text(line + 1)):
                line += 1
        return InsertionPoint(line, block, indent)

    def _inner_block(self, statement: cst.CSTNode) -> cst.IndentedBlock | None:
        """The block that does this statement's work, if there is exactly one."""
        if isinstance(statement, cst.IndentedBlock):
            return statement
        is_main = isinstance(statement, cst.If) and "__main__" in self.script.code(statement.test)
        holder = statement if is_main or isinstance(statement, (cst.With, cst.Try)) else None
        if isinstance(statement, cst.SimpleStatementLine):
            named = {function for node in _run_now(statement) for function in self._named(node)}
            busy = [f for f in named if self._does(f.body, self._matters)]
            holder = busy[0] if len(busy) == 1 and not any(map(self._matters, _run_now(statement))) else None
        body = getattr(holder, "body", None)
        return body if isinstance(body, cst.IndentedBlock) else None

    def _entry_points(self) -> list[cst.CSTNode]:
        mentioned = [name.value for name in self.script.nodes(cst.Name)]
        functions = (node for node in self.script.module.body if isinstance(node, cst.FunctionDef))
        unused = (function.body for function in functions if mentioned.count(function.name.value) == 1)
        return [body for body in unused if self._does(body, self.sites.__contains__)]

    def _does(self, start: cst.CSTNode, test: Callable[[cst.CSTNode], bool]) -> bool:
        """Whether running `start` may reach such a node, through any function here that it names."""
        seen, pending = {start}, [start]
        while pending:
            for node in _run_now(pending.pop()):
                if test(node):
                    return True
                bodies = {function.body for function in self._named(node)} - seen
                seen |= bodies
                pending += bodies
        return False

    def _named(self, node: cst.CSTNode) -> list[cst.FunctionDef]:
        is_definition = isinstance(self.script.parent(node), (cst.FunctionDef, cst.ClassDef))
        return self.functions.get(node.value, []) if isinstance(node, cst.Name) and not is_definition else []

    def _matters(self, node: cst.CSTNode) -> bool:
        compiles = node in self.sites or node is self.unsure
        return compiles or _imports_torch(node) or self._sets_environment(node)


def _run_now(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """The node and all within it, but for the bodies of the functions that it defines."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        body = current.body if isinstance(current, cst.FunctionDef) else None
        pending += (child for child in current.children if child is not body)


def _imports_torch(node: cst.CSTNode) -> bool:
    return isinstance(node, (cst.Import, cst.ImportFrom)) and "torch" in imported_packages(node)


def _is_docstring(node: cst.CSTNode) -> bool:
    first = node.body[0] if isinstance(node, cst.SimpleStatementLine) else None
    return isinstance(first, cst.Expr) and isinstance(first.value, (cst.SimpleString, cst.ConcatenatedString))
