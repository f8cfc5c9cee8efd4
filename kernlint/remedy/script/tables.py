"""Reading and extending a call's keywords or a dict display, in the layout that it has."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import libcst as cst

from kernlint.errors import KernlintError
from kernlint.remedy.script.literals import literal
from kernlint.remedy.script.source import COMPUTED, Script, Splice


class Item(NamedTuple):
    name: str | None  # None: `**other`, or a computed key, which could be any name
    key: cst.BaseExpression | None
    value: cst.BaseExpression


class Display(NamedTuple):
    script: Script
    node: cst.Call | cst.Dict

    @staticmethod
    def of(script: Script, node: cst.CSTNode | None) -> Display | None:
        """`node` as a table, if it is `{...}` or `dict(...)` with keywords alone."""
        if isinstance(node, cst.Call) and script.code(node.func) == "dict":
            is_plain = all(arg.keyword or arg.star == "**" for arg in node.args)
            return Display(script, node) if is_plain else None
        return Display(script, node) if isinstance(node, cst.Dict) else None

    def entries(self) -> list[Item]:
        entries: list[Item] = []
        for item in self._items():
            if isinstance(item, cst.DictElement):
                key = self.script.value(item.key)
                # torch reads a hyphen in an option's name as an underscore.
                name = key.replace("-", "_") if isinstance(key, str) else None
                entries.append(Item(name, item.key, item.value))
            elif isinstance(item, cst.Arg) and item.keyword:
                entries.append(Item(item.keyword.value, item.keyword, item.value))
            elif not isinstance(item, cst.Arg) or item.star == "**":
                inner = Display.of(self.script, item.value)
                entries += inner.entries() if inner else [Item(None, None, item.value)]
        return entries

    def get(self, name: str) -> Item | None:
        """The entry that decides `name`: in a display, none that a later `**other` could override."""
        for entry in reversed(self.entries()):
            if entry.name == name:
                return entry
            if entry.name is None and isinstance(self.node, cst.Dict):
                break
        return None

    def update(self, values: Mapping[str, Any]) -> list[Splice]:
        edits, missing = [], {}
        for name, value in values.items():
            if entry := self.get(name):
                edits += set_value(self.script, entry.value, name, value)
            else:
                missing[name] = literal(value, self.script.quote)
        return edits + self.add(missing)

    def add(self, sources: Mapping[str, str]) -> list[Splice]:
        """Append entries, given the source of each value."""
        items = [self._item(name, source) for name, source in sources.items()]
        script, existing = self.script, self._items()
        if not items:
            return []
        if not existing:
            closer = script.span(self.node)[1] - 1
            return [Splice(closer, closer, ", ".join(items))]
        last = existing[-1]
        (start, end), lines = script.span(last), script.lines(last)
        indent = script.text[script.line_start(lines.start) : start]
        next_line = script.line_start(lines.stop)
        comma = isinstance(last.comma, cst.Comma)
        rest = re.fullmatch(rf"[ \t]*{',' if comma else ''}[ \t]*(#.*)?\s*", script.text[end:next_line])
        if indent.strip() or not rest:
            return [Splice(end, end, "".join(f", {item}" for item in items))]
        newline = script.newline(lines[-1])
        added = f",{newline}".join(indent + item for item in items) + ("," if comma else "") + newline
        return [*([] if comma else [Splice(end, end, ",")]), Splice(next_line, next_line, added)]

    def _items(self) -> Sequence[Any]:
        return self.node.args if isinstance(self.node, cst.Call) else self.node.elements

    def _item(self, name: str, source: str) -> str:
        pair = f"{literal(name, self.script.quote)}: {source}"
        if isinstance(self.node, cst.Dict):
            return pair
        return f"{name}={source}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{{{pair}}}"


def set_value(script: Script, node: cst.BaseExpression, name: str, value: Any) -> list[Splice]:
    """Replace a literal. A computed value is the user's own logic, and is never overwritten."""
    present = script.value(node)
    if present is COMPUTED:
        raise KernlintError(
            f"{script.where(node)} computes the value of {name}; set it to {literal(value)} there by hand"
        )
    if present == value and type(present) is type(value):
        return []
    if isinstance(present, dict) and isinstance(value, Mapping) and present.keys() <= value.keys():
        return Display(script, cst.ensure_type(node, cst.Dict)).update(value)  # which keeps its comments
    return [script.replace(node, literal(value, script.quote))]
