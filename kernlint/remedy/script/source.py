"""A user's Python file: what its names mean, and edits that leave every other byte as it is."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import libcst as cst
from libcst import metadata
from libcst.helpers import get_full_name_for_node

from kernlint.errors import KernlintError

Node = TypeVar("Node", bound=cst.CSTNode)
COMPUTED: Any = object()  # what `Script.value` gives for anything but a literal
_LINE_END = re.compile(r"\r\n?|\n")
_MOST_ALIASES = 8


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class Script:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        try:
            self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            self.text = data.decode(self._encoding)
            self.module = cst.parse_module(self.text)
            wrapper = metadata.MetadataWrapper(self.module, unsafe_skip_copy=True)
            self._positions = wrapper.resolve(metadata.PositionProvider)
            self._scopes = wrapper.resolve(metadata.ScopeProvider)
            self._parents = wrapper.resolve(metadata.ParentNodeProvider)
        except cst.ParserSyntaxError as error:
            raise KernlintError(f"{path} is not valid Python near line {error.raw_line}") from error
        except (SyntaxError, ValueError, LookupError, RecursionError, cst.CSTValidationError) as error:
            raise KernlintError(f"{path} cannot be read as Python: {error}") from error
        self._line_starts = [0, *(match.end() for match in _LINE_END.finditer(self.text))]
        # Positions are those of libcst's own rendering, which drops a few kinds of blank at a line's start.
        rendered = _LINE_END.split(self.module.code.rstrip())
        lines = _LINE_END.split(self.text.rstrip())
        faithful = [line.rstrip() for line in rendered] == [line.rstrip() for line in lines]
        if not faithful or self.text.encode(self._encoding) != data:
            raise KernlintError(f"{path} has white space or an encoding that could not be kept")
        self.imports = [node for node in self._parents if isinstance(node, (cst.Import, cst.ImportFrom))]
        quotes = [string.quote for string in self.nodes(cst.SimpleString)]
        self.quote = "'" if quotes.count("'") > quotes.count('"') else '"'

    def nodes(self, kind: type[Node]) -> list[Node]:
        return sorted((node for node in self._parents if isinstance(node, kind)), key=self.span)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def lines(self, node: cst.CSTNode) -> range:
        position = self._positions[node]
        return range(position.start.line, position.end.line + 1)

    def where(self, node: cst.CSTNode) -> str:
        return f"{self.path}:{self.lines(node).start}"

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Offsets into `text`. An expression's own parentheses are outside."""
        start, end = self._positions[node].start, self._positions[node].end
        return self.line_start(start.line) + start.column, self.line_start(end.line) + end.column

    def code(self, node: cst.CSTNode) -> str:
        return self.text[slice(*self.span(node))]

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1] if line <= len(self._line_starts) else len(self.text)

    def line_text(self, line: int) -> str:
        return self.text[self.line_start(line) : self.line_start(line + 1)]

    def newline(self, line: int) -> str:
        """The ending of this line, or else the file's."""
        match = _LINE_END.search(self.line_text(line))
        return match[0] if match else self.module.default_newline

    def value(self, node: cst.CSTNode) -> Any:
        try:
            return ast.literal_eval(f"({self.code(node)})")
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return COMPUTED

    def meaning(self, node: cst.CSTNode, depth: int = 0) -> str | None:
        """The imported thing that a name or attribute stands for under any alias: "torch.compile"."""
        if isinstance(node, cst.Attribute):
            owner = self.meaning(node.value, depth)
            return owner and f"{owner}.{node.attr.value}"
        if not isinstance(node, cst.Name) or depth > _MOST_ALIASES:
            return None
        return self.meaning_at(node.value, node, depth)

    def meaning_at(self, name: str, place: cst.CSTNode, depth: int = 0) -> str | None:
        bindings = self._bindings(name, place)
        if not bindings and name == "compile" and self._imports_all_of_torch():
            return "torch.compile"
        # An optional import is bound twice: `except ImportError: torch = None`.
        meanings = {self._bound_meaning(name, binding, depth) for binding in bindings} - {"None"}
        return meanings.pop() if len(meanings) == 1 else None

    def name_for(self, meaning: str, place: cst.CSTNode, before: int | None = None) -> str | None:
        """A name that stands for `meaning` at `place`; with `before`, one imported above that offset."""
        for statement in self.imports:
            if before is not None and not (self.is_top_level(statement) and self.span(statement)[0] < before):
                continue
            for name, target in _imported(statement):
                if target == meaning == self.meaning_at(name, place):
                    return name
        return None

    def sole_value(self, name: cst.Name) -> cst.BaseExpression | None:
        """What a variable is set to, if that happens in exactly one place."""
        values = self.values(name)
        return values[0] if len(values) == 1 else None

    def class_named(self, node: cst.CSTNode) -> cst.ClassDef | None:
        """The script's own class that `node` names, if that name is bound in exactly one place."""
        bindings = self._bindings(node.value, node) if isinstance(node, cst.Name) else []
        return bindings[0].node if len(bindings) == 1 and isinstance(bindings[0].node, cst.ClassDef) else None

    def values(self, name: cst.Name) -> list[cst.BaseExpression | None]:
        """All that a variable is set to. None stands for a binding that is no plain assignment."""
        return [self._assigned(binding.node) for binding in self._bindings(name.value, name)]

    def uses(self, name: cst.Name) -> list[cst.CSTNode]:
        """Every other mention of the same variable."""
        accesses = (access for binding in self._bindings(name.value, name) for access in binding.references)
        return [access.node for access in accesses if access.node is not name]

    def is_bound(self, name: str, place: cst.CSTNode) -> bool:
        return bool(self._bindings(name, place))

    def is_top_level(self, small_statement: cst.CSTNode) -> bool:
        return list(self.ancestors(small_statement))[1:] == [self.module]

    def replace(self, node: cst.CSTNode, text: str) -> Splice:
        return Splice(*self.span(node), text)

    def edited(self, edits: Sequence[Splice]) -> bytes:
        """The file with `edits` made. Insertions at one place keep their order."""
        parts, at = [], 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            if edit.start < at:
                raise KernlintError(f"{self.path} needs two changes to the same code; make them by hand")
            parts += [self.text[at : edit.start], edit.text]
            at = edit.end
        text = "".join([*parts, self.text[at:]])
        # libcst accepts the syntax of every release at once, so this Python judges whatever it could read.
        if not _parses(ast.parse if _parses(ast.parse, self.text) else cst.parse_module, text):
            raise KernlintError(f"{self.path} would not be valid Python after the change")
        return text.encode(self._encoding)

    def _bindings(self, name: str, place: cst.CSTNode) -> list[metadata.Assignment]:
        scope = self._scopes.get(place) or self._scopes[self.module]
        assert scope is not None
        return [binding for binding in scope[name] if isinstance(binding, metadata.Assignment)]

    def _bound_meaning(self, name: str, binding: metadata.Assignment, depth: int) -> str | None:
        if isinstance(binding.node, (cst.Import, cst.ImportFrom)):
            return dict(_imported(binding.node)).get(name)
        value = self._assigned(binding.node)
        if value is None:
            return None
        return "None" if self.value(value) is None else self.meaning(value, depth + 1)

    def _assigned(self, target: cst.CSTNode) -> cst.BaseExpression | None:
        parent = self.parent(target)
        if isinstance(parent, cst.AssignTarget) and isinstance(statement := self.parent(parent), cst.Assign):
            return statement.value if len(statement.targets) == 1 else None
        return parent.value if isinstance(parent, cst.AnnAssign) else None

    def _imports_all_of_torch(self) -> bool:
        return any(
            isinstance(node.names, cst.ImportStar) and node.module and self.code(node.module) == "torch"
            for node in self.nodes(cst.ImportFrom)
        )


def _parses(parse: Callable[[str], object], text: str) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            parse(text)
        except (cst.ParserSyntaxError, SyntaxError, ValueError, MemoryError, RecursionError):
            return False
    return True


def imported_packages(statement: cst.Import | cst.ImportFrom) -> set[str]:
    if isinstance(statement, cst.ImportFrom) and statement.module and not statement.relative:
        return {str(get_full_name_for_node(statement.module)).split(".")[0]}
    return {target.split(".")[0] for _, target in _imported(statement)}


def _imported(statement: cst.Import | cst.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that the statement binds, and what it binds it to."""
    for alias in () if isinstance(statement.names, cst.ImportStar) else statement.names:
        name, rename = alias.evaluated_name, alias.evaluated_alias
        if isinstance(statement, cst.Import):
            yield (rename, name) if rename else (name.split(".")[0],) * 2
        else:
            package = "." * len(statement.relative) + (get_full_name_for_node(statement.module or "") or "")
            yield rename or name, f"{package}.{name}"
