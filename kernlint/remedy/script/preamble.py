"""Statements that a fix adds to a script: config assignments and `kernlint.apply`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import libcst as cst

from kernlint.errors import KernlintError
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.edit import Edit
from kernlint.remedy.script.literals import apply_call, assignments, config_modules, thread_defaults
from kernlint.remedy.script.placement import InsertionPoint
from kernlint.remedy.script.source import Script, Splice
from kernlint.remedy.script.tables import Display


def existing_apply(script: Script, place: InsertionPoint, change: Change) -> cst.Call | None:
    """The last `kernlint.apply(...)` that runs when `place` does, and that `change` can be added to."""

    def can_extend(node: cst.BaseExpression, value: Any) -> bool:
        if isinstance(value, list):
            return _ops(script, node) is not None
        return isinstance(node, cst.Dict) or not isinstance(value, Mapping)

    for call in reversed(script.nodes(cst.Call)):
        holders = list(script.ancestors(call))[2:3]
        if script.meaning(call.func) == "kernlint.apply" and holders in ([script.module], [place.block]):
            given = {entry.name: entry.value for entry in Display(script, call).entries()}
            shared = ((given[name], value) for name, value in change.apply_keywords.items() if name in given)
            if None not in given and all(can_extend(*pair) for pair in shared):
                return call
    return None


def update_apply(script: Script, call: cst.Call, change: Change) -> list[Splice]:
    keywords, values, edits = Display(script, call), change.apply_keywords, []
    for name, value in change.apply_keywords.items():
        if (present := keywords.get(name)) and isinstance(value, list):
            ops = _ops(script, present.value) or []
            known = {_identity(script, op) for op in ops}
            values[name] = [*ops, *(op for op in value if _identity(script, op) not in known)]
        elif present and isinstance(present.value, cst.Dict):
            edits += Display(script, present.value).update(values.pop(name))
    return edits + keywords.update(values)


def with_moved_lines(script: Script, change: Change, splices: Sequence[Splice]) -> Change:
    """A scope that names a line of this script follows that line to where the splices push it."""

    def moved(edit: Edit) -> Edit:
        if (place := _identity(script, edit.target)) == edit.target:
            return edit
        line = int(edit.target.rpartition(":")[2])
        added = sum(splice.text.count("\n") for splice in splices if splice.end <= script.line_start(line))
        return replace(edit, target=f"{place}:{line + added}")

    return Change(edits=map(moved, change))


def _identity(script: Script, op: object) -> str:
    """The op without its line number, if that is in this script: an earlier edit will have moved it."""
    place = str(op).rpartition(":")[0]
    return place if PurePath(place.partition("@")[2]).name == PurePath(script.path).name else str(op)


def add_statements(
    script: Script, place: InsertionPoint, new: Mapping[str, Any], defaults: Mapping[str, Any], change: Change
) -> Splice:
    """Assign `new`, carry `defaults` to every thread, and call `kernlint.apply` if `change` needs it."""
    line, at = place.after_line, script.line_start(place.after_line + 1)
    imports, statements = [], []
    for module, own in config_modules({**new, **defaults}).items():
        name, statement = _importing(script, place, module)
        imports += statement
        statements += assignments({key: new[key] for key in own if key in new}, name, script.quote)
        for_threads = {key: defaults[key] for key in own if key in defaults}
        statements += thread_defaults(for_threads, name, script.quote, script.module.default_indent)
    if change.needs_apply:
        name, statement = _importing(script, place, "kernlint")
        imports += statement
        statements += apply_call(change, f"{name}.apply", script.quote)
    lines = [*imports, "", *statements] if line or imports else statements
    if script.line_text(line + 1).strip():
        lines.append("")
    newline = script.newline(max(line, 1))
    unfinished = at > 0 and script.text[at - 1] not in "\r\n"
    text = "".join((place.indent + text if text else "") + newline for text in lines)
    return Splice(at, at, (newline if unfinished else "") + text)


def _importing(script: Script, place: InsertionPoint, module: str) -> tuple[str, list[str]]:
    """A name for `module` at `place`, and the import that it still needs, if any."""
    at, scope = script.line_start(place.after_line + 1), (*place.block.body, script.module)[0]
    if name := script.name_for(module, scope, before=at):
        return name, []
    package, *inner = module.split(".")
    if inner and place.block is not script.module:
        # In a function, `import torch._inductor.config` would make `torch` a local name in all of it.
        name = f"{inner[0].lstrip('_')}_config"
        statement, bound, meaning = f"import {module} as {name}", name, module
    else:
        name, statement, bound, meaning = module, f"import {module}", package, package
    if script.is_bound(bound, scope) and script.meaning_at(bound, scope) != meaning:
        raise KernlintError(f"{script.path} uses the name {bound} for something else")
    has_it = re.search(rf"^{re.escape(statement)}\s*$", script.text[:at], re.MULTILINE)
    return name, [] if has_it else [statement]


def _ops(script: Script, node: cst.BaseExpression) -> list[Any] | None:
    """None if they are computed."""
    value = script.value(node)
    return [value] if isinstance(value, str) else list(value) if isinstance(value, (list, tuple)) else None
