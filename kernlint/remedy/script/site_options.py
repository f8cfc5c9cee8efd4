"""Give one compile site Inductor options, however it passes those that it has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst

from kernlint.inductor.settings import MODES
from kernlint.remedy.script.literals import literal
from kernlint.remedy.script.sites import Site
from kernlint.remedy.script.source import COMPUTED, Script, Splice
from kernlint.remedy.script.tables import Display, Item

_HARMLESS_METHODS = frozenset({"get", "items", "keys", "values", "setdefault"})
_PRIMARIES = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


class CannotTakeOptions(Exception):
    """Adding `options=` could break the call. The message says why."""


def set_options(script: Script, site: Site, options: Mapping[str, Any]) -> list[Splice]:
    if not isinstance(site.node, cst.Call):
        end = script.span(site.node)[1]
        return [Splice(end, end, f"(options={literal(options, script.quote)})")]
    if script.meaning(site.node.func) == "functools.partial" and not _is_complete(script, site.node):
        raise CannotTakeOptions("whoever calls this partial may pass mode, options or a back end")
    keywords = _keywords(script, site.node)
    given, mode, backend = (keywords.get(name) for name in ("options", "mode", "backend"))
    if given is None and backend is not None and script.value(backend.value) is COMPUTED:
        raise CannotTakeOptions("its back end is chosen at run time, and only Inductor takes these options")
    if mode is not None and (given is None or script.value(mode.value) is not None):
        return _replace_mode(script, mode, given, options)
    if given is not None:
        return _extend(script, given.value, options)
    if None in keywords:
        raise CannotTakeOptions("it passes ** arguments, which may hold mode or options")
    return Display(script, site.node).add({"options": literal(options, script.quote)})


def names_option(script: Script, site: Site, name: str) -> bool:
    """Whether the site's own options may decide the setting, which would override the global config."""
    keywords = _keywords(script, site.node) if isinstance(site.node, cst.Call) else {}
    if "options" in keywords and script.value(keywords["options"].value) is not None:
        value = keywords["options"].value
        table = Display.of(script, value) or _variable_table(script, value, {name})
        return table is None or any(entry.name in (name, None) for entry in table.entries())
    mode = script.value(keywords["mode"].value) if "mode" in keywords else None
    return isinstance(mode, str) and name in MODES.get(mode, {})


def _is_complete(script: Script, partial: cst.Call) -> bool:
    """Whether every use of a partial is in sight, and adds nothing that could clash with `options=`."""
    target = script.parent(partial)
    uses: list[cst.CSTNode] = [partial]
    if isinstance(target, cst.Assign) and isinstance(name := target.targets[0].target, cst.Name):
        uses = script.uses(name) if len(target.targets) == 1 else []
    return bool(uses) and all(_adds_nothing(script, use) for use in uses)


def _adds_nothing(script: Script, use: cst.CSTNode) -> bool:
    user = script.parent(use)
    if isinstance(user, cst.Call) and user.func is use:
        return _keywords(script, user).keys().isdisjoint({"mode", "options", "backend", None})
    return isinstance(user, cst.Decorator)


def _keywords(script: Script, call: cst.Call) -> dict[str | None, Item]:
    """With those of a `**variable` that is a plain dict. The key None means that there may be more."""
    entries: list[Item] = []
    for entry in Display(script, call).entries():
        table = None if entry.name else _variable_table(script, entry.value, {"mode", "options", "backend"})
        entries += table.entries() if table else [entry]
    return {entry.name: entry for entry in entries}


def _replace_mode(script: Script, mode: Item, given: Item | None, options: Mapping[str, Any]) -> list[Splice]:
    name = script.value(mode.value)
    if given is not None and script.value(given.value) is not None:
        raise CannotTakeOptions("it passes both mode and options")
    assert mode.key is not None
    key = "options" if isinstance(mode.key, cst.Name) else literal("options", script.quote)
    rename = script.replace(mode.key, key)
    if isinstance(name, (str, type(None))) and name in MODES:
        merged = literal({**MODES[name], **options}, script.quote)
        if given is None:
            return [rename, script.replace(mode.value, merged)]
        return [script.replace(mode.value, "None"), script.replace(given.value, merged)]
    torch = script.name_for("torch", mode.value)
    if given is not None or torch is None:
        raise CannotTakeOptions("its mode is chosen at run time, and torch refuses mode beside options")
    # Given no mode, list_mode_options returns a table of all modes.
    fallback = "" if isinstance(name, str) else f" or {literal('default', script.quote)}"
    before, after = f"{torch}._inductor.list_mode_options(", f"{fallback})"
    return [rename, *_spread(script, mode.value, before, after, options)]


def _extend(script: Script, value: cst.BaseExpression, options: Mapping[str, Any]) -> list[Splice]:
    if table := Display.of(script, value) or _variable_table(script, value, set(options)):
        return table.update(options)
    if script.value(value) is None:
        return [script.replace(value, literal(options, script.quote))]
    is_dict = isinstance(value, cst.Name) and Display.of(script, script.sole_value(value))
    return _spread(script, value, *(("", "") if is_dict else ("(", " or {})")), options)


def _spread(
    script: Script, value: cst.BaseExpression, before: str, after: str, options: Mapping[str, Any]
) -> list[Splice]:
    """Turn `value` into `{**<before>value<after>, options...}`."""
    start, end = script.span(value)
    if not isinstance(value, (*_PRIMARIES, cst.SimpleString)):
        before, after = f"{before}(", f"){after}"
    entries = literal(options, script.quote).removeprefix("{")
    return [Splice(start, start, f"{{**{before}"), Splice(end, end, f"{after}, {entries}")]


def _variable_table(script: Script, value: cst.BaseExpression, names: set[str]) -> Display | None:
    """The dict that a variable holds, if editing it decides `names` here and affects no other call."""
    if not isinstance(value, cst.Name):
        return None
    table = Display.of(script, script.sole_value(value))
    return table if table and all(_is_harmless(script, use, names) for use in script.uses(value)) else None


def _is_harmless(script: Script, use: cst.CSTNode, names: set[str]) -> bool:
    parent = script.parent(use)
    if isinstance(parent, cst.Attribute):
        return parent.attr.value in _HARMLESS_METHODS
    if isinstance(parent, cst.Subscript):
        key = script.value(parent.slice[0].slice)
        return isinstance(key, str) and key.replace("-", "_") not in names
    if isinstance(parent, cst.Arg) and isinstance(call := script.parent(parent), cst.Call):
        return script.code(call.func).rpartition(".")[2] in ("print", "info", "debug", "dumps", "len")
    return isinstance(parent, cst.FormattedStringExpression)
